package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
)

type doFunc func(context.Context, backend.Call) (map[string]backend.Volume, error)

// plugin turns CSI calls into calls to the array.
type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	do     doFunc
	ledger *ledger // may be nil
}

func (*plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{}, nil
}

func (*plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: driverName, VendorVersion: "example"}, nil
}

func (*plugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	return &csi.GetPluginCapabilitiesResponse{Capabilities: []*csi.PluginCapability{
		{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: csi.PluginCapability_Service_CONTROLLER_SERVICE}}},
		{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}}},
	}}, nil
}

func (*plugin) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME, csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_MODIFY_VOLUME, csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return reply, nil
}

func (p *plugin) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (_ *csi.ControllerPublishVolumeResponse, err error) {
	if r.GetVolumeId() == "" || r.GetNodeId() == "" || r.GetVolumeCapability() == nil {
		return nil, status.Error(codes.InvalidArgument, "a publish needs a volume ID, a node ID and a capability")
	}
	call := backend.Call{Op: backend.Publish, Volume: r.GetVolumeId(), NodeID: r.GetNodeId(), Secrets: r.GetSecrets()}
	if p.ledger != nil {
		err = p.ledger.publish(ctx, call, r.GetVolumeCapability().GetAccessMode().GetMode())
	} else {
		_, err = p.do(ctx, call)
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"device": "/dev/disk/" + call.Volume}}, err
}

func (p *plugin) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (_ *csi.ControllerUnpublishVolumeResponse, err error) {
	if r.GetVolumeId() == "" || r.GetNodeId() == "" {
		return nil, status.Error(codes.InvalidArgument, "an unpublish needs a volume ID and a node ID")
	}
	if p.ledger != nil {
		err = p.ledger.unpublish(ctx, r.GetVolumeId(), r.GetNodeId())
	} else {
		_, err = p.do(ctx, backend.Call{Op: backend.Unpublish, Volume: r.GetVolumeId(), NodeID: r.GetNodeId(), Secrets: r.GetSecrets()})
	}
	return &csi.ControllerUnpublishVolumeResponse{}, err
}

func (p *plugin) ControllerExpandVolume(ctx context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	const largest = 1 << 40
	size := r.GetCapacityRange().GetRequiredBytes()
	if size > largest {
		return nil, status.Error(codes.OutOfRange, "a volume holds at most 1Ti")
	}
	volumes, err := p.do(ctx, backend.Call{Op: backend.Expand, Volume: r.GetVolumeId(), Size: size, Secrets: r.GetSecrets()})
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: volumes[r.GetVolumeId()].Size, NodeExpansionRequired: *nodeExpansion}, err
}

func (p *plugin) ControllerModifyVolume(ctx context.Context, r *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	_, err := p.do(ctx, backend.Call{Op: backend.Modify, Volume: r.GetVolumeId(), Parameters: r.GetMutableParameters(), Secrets: r.GetSecrets()})
	return &csi.ControllerModifyVolumeResponse{}, err
}

func (p *plugin) ListVolumes(ctx context.Context, _ *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, err := p.do(ctx, backend.Call{Op: backend.List})
	reply := &csi.ListVolumesResponse{}
	for id, v := range volumes {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: id, CapacityBytes: v.Size},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: v.NodeIDs},
		})
	}
	return reply, err
}
