package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
)

func (p *plugin) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	volume, machine := r.GetVolumeId(), machineOf(r.GetNodeId())
	if volume == "" || machine == "" || r.GetVolumeCapability() == nil {
		return nil, status.Error(codes.InvalidArgument, "a publish needs a volume ID, a node ID and a capability")
	}
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"device": "/dev/disk/" + volume}}
	call := backend.Call{Op: backend.Publish, Volume: volume, NodeID: machine, Secrets: r.GetSecrets()}
	if p.ledger == nil {
		return reply, p.send(ctx, call)
	}

	publication := claims.Publication{
		Volume:     volume,
		NodeID:     machine,
		AccessMode: claims.AccessMode(r.GetVolumeCapability().GetAccessMode().GetMode()),
		ReadOnly:   r.GetReadonly(),
		Block:      ptr.To(r.GetVolumeCapability().GetBlock() != nil),
	}
	err := p.ledger.Publish(ctx, publication, func(ctx context.Context) error {
		call.Sent = time.Now()
		if !strings.HasPrefix(r.GetVolumeCapability().GetAccessMode().GetMode().String(), "MULTI_NODE") {
			if err := p.checkFree(ctx, call); err != nil {
				return err
			}
		}
		return p.send(ctx, call)
	})
	return reply, status.Error(codes.Code(claims.Code(err)), fmt.Sprint(err))
}

// checkFree refuses a publish of a volume that the array has on another machine. A restore of etcd can erase
// a publish from the ledger. The ledger still keeps other calls from running between this check and the publish.
func (p *plugin) checkFree(ctx context.Context, call backend.Call) error {
	call.Op = backend.Get
	volumes, err := p.do(ctx, call)
	if on := volumes[call.Volume].NodeIDs; err == nil && len(on) > 0 && !slices.Contains(on, call.NodeID) {
		return status.Errorf(codes.FailedPrecondition, "the volume is published to %q", on)
	}
	return err
}

func (p *plugin) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	volume, machine := r.GetVolumeId(), machineOf(r.GetNodeId())
	switch {
	case volume == "":
		return nil, errNoVolumeID
	case machine == "" && r.GetNodeId() != "": // or it would stand for every node
		return nil, status.Errorf(codes.InvalidArgument, "the node ID %q names no machine", r.GetNodeId())
	}
	reply := &csi.ControllerUnpublishVolumeResponse{}
	unpublish := func(ctx context.Context, machine string) error {
		call := backend.Call{Op: backend.Unpublish, Volume: volume, NodeID: machine, Secrets: r.GetSecrets()}
		return p.send(ctx, call)
	}
	if p.ledger == nil {
		return reply, unpublish(ctx, machine)
	}
	err := p.ledger.Unpublish(ctx, volume, machine, unpublish)
	return reply, status.Error(codes.Code(claims.Code(err)), fmt.Sprint(err))
}
