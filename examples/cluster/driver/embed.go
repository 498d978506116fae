package main

import (
	"context"
	"flag"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/informers"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

var (
	embed     = flag.Bool("embed", false, "Do the work of both sidecars in this process, with their RBAC permissions.")
	reconcile = flag.Duration("reconcile-sync", time.Minute, "With --embed, time between comparisons with the array.")
)

// runControllers runs both controllers on shared informers, under the ledger's Lease.
func (p *plugin) runControllers(ctx context.Context, o *sidecar.Options) error {
	client, err := o.Client()
	if err != nil {
		return err
	}
	shared := informers.NewSharedInformerFactory(client, 10*time.Minute)
	attacher := attach.Controller{
		Driver:        driverName,
		Client:        client,
		Term:          p.term,
		SingleReplica: p.term == nil,
		Informers:     shared,
		Publish:       p.publish,
		Unpublish:     p.unpublish,
		ListVolumes:   p.listNodeIDs,
		ListInterval:  *reconcile,
		Timeout:       o.Timeout,
		RetryStart:    o.RetryStart,
		RetryMax:      o.RetryMax,
	}
	resizer := resize.Controller{
		Driver:        driverName,
		Client:        client,
		Term:          p.term,
		SingleReplica: p.term == nil,
		Informers:     shared,
		Expand:        p.expand,
		Modify:        p.modify,
		Timeout:       o.Timeout,
		RetryStart:    o.RetryStart,
		RetryMax:      o.RetryMax,
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return attacher.Run(ctx) })
	group.Go(func() error { return resizer.Run(ctx) })
	return group.Wait()
}

func (p *plugin) publish(ctx context.Context, r attach.Request) (map[string]string, error) {
	capability, err := new(sidecar.Driver).Capability(r.Volume, "")
	if err != nil {
		return nil, err
	}
	reply, err := p.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId:         r.Volume.CSI.VolumeHandle,
		NodeId:           r.NodeID,
		VolumeCapability: capability,
		Readonly:         r.Volume.CSI.ReadOnly,
		Secrets:          r.Secrets,
	})
	return reply.GetPublishContext(), err
}

func (p *plugin) unpublish(ctx context.Context, r attach.Request) error {
	_, err := p.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
		VolumeId: r.Volume.CSI.VolumeHandle,
		NodeId:   r.NodeID,
		Secrets:  r.Secrets,
	})
	return err
}

func (p *plugin) listNodeIDs(ctx context.Context) (map[string][]string, error) {
	volumes, err := p.do(ctx, backend.Call{Op: backend.List})
	nodeIDs := map[string][]string{}
	for id, volume := range volumes {
		nodeIDs[id] = nodeIDsOf(volume.NodeIDs)
	}
	return nodeIDs, err
}

func (p *plugin) expand(ctx context.Context, r resize.Request) (capacityBytes int64, nodeExpansionRequired bool, _ error) {
	reply, err := p.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId:      r.Volume.CSI.VolumeHandle,
		CapacityRange: &csi.CapacityRange{RequiredBytes: r.RequiredBytes},
		Secrets:       r.Secrets,
	})
	return reply.GetCapacityBytes(), reply.GetNodeExpansionRequired(), err
}

func (p *plugin) modify(ctx context.Context, r resize.Request) error {
	_, err := p.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{
		VolumeId:          r.Volume.CSI.VolumeHandle,
		MutableParameters: r.Parameters,
		Secrets:           r.Secrets,
	})
	return err
}
