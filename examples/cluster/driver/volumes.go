package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
)

const defaultSize, largestSize = 1 << 30, 1 << 40

var (
	errNoVolumeID = status.Error(codes.InvalidArgument, "the volume ID is empty")
	errTooLarge   = status.Error(codes.OutOfRange, "a volume holds at most 1Ti")
)

func (p *plugin) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	id, wanted := r.GetName(), r.GetCapacityRange()
	size := cmp.Or(wanted.GetRequiredBytes(), wanted.GetLimitBytes(), defaultSize)
	switch {
	case id == "" || len(r.GetVolumeCapabilities()) == 0:
		return nil, status.Error(codes.InvalidArgument, "a volume needs a name and capabilities")
	case size > largestSize:
		return nil, errTooLarge
	}
	if err := checkParameters(r.GetMutableParameters()); err != nil {
		return nil, err
	}
	call := backend.Call{Op: backend.Create, Volume: id, Size: size, Parameters: r.GetMutableParameters()}
	volumes, err := p.do(ctx, call)
	size = volumes[id].Size
	if err == nil && (size < wanted.GetRequiredBytes() || size > cmp.Or(wanted.GetLimitBytes(), size)) {
		err = status.Errorf(codes.AlreadyExists, "the volume exists, with %d bytes", size)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: id, CapacityBytes: size}}, err
}

func (p *plugin) DeleteVolume(ctx context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, errNoVolumeID
	}
	return &csi.DeleteVolumeResponse{}, p.send(ctx, backend.Call{Op: backend.Delete, Volume: r.GetVolumeId()})
}

func (p *plugin) ValidateVolumeCapabilities(ctx context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if r.GetVolumeId() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a validation needs a volume ID and capabilities")
	}
	all := &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()}
	err := p.send(ctx, backend.Call{Op: backend.Get, Volume: r.GetVolumeId()})
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: all}, err
}

func (p *plugin) ControllerExpandVolume(ctx context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	size := r.GetCapacityRange().GetRequiredBytes()
	switch {
	case r.GetVolumeId() == "" || r.GetCapacityRange() == nil:
		return nil, status.Error(codes.InvalidArgument, "an expansion needs a volume ID and a capacity range")
	case size > largestSize:
		return nil, errTooLarge
	}
	call := backend.Call{Op: backend.Expand, Volume: r.GetVolumeId(), Size: size, Secrets: r.GetSecrets()}
	volumes, err := p.do(ctx, call)
	size = volumes[r.GetVolumeId()].Size
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: *nodeExpansion}, err
}

func (p *plugin) ControllerModifyVolume(ctx context.Context, r *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, errNoVolumeID
	}
	if err := checkParameters(r.GetMutableParameters()); err != nil {
		return nil, err
	}
	call := backend.Call{
		Op:         backend.Modify,
		Volume:     r.GetVolumeId(),
		Parameters: r.GetMutableParameters(),
		Secrets:    r.GetSecrets(),
	}
	return &csi.ControllerModifyVolumeResponse{}, p.send(ctx, call)
}

func checkParameters(parameters map[string]string) error {
	for name := range parameters {
		if name != "tier" {
			return status.Errorf(codes.InvalidArgument, `the only mutable parameter is "tier", not %q`, name)
		}
	}
	return nil
}

// ListVolumes lists in order of ID. A token is the number of volumes to skip.
func (p *plugin) ListVolumes(ctx context.Context, r *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, err := p.do(ctx, backend.Call{Op: backend.List})
	if err != nil {
		return nil, err
	}
	skip, err := strconv.Atoi(cmp.Or(r.GetStartingToken(), "0"))
	if err != nil || skip < 0 || skip > len(volumes) {
		return nil, status.Errorf(codes.Aborted, "the starting token %q is not valid", r.GetStartingToken())
	}
	ids := slices.Sorted(maps.Keys(volumes))[skip:]
	reply := &csi.ListVolumesResponse{}
	if limit := int(r.GetMaxEntries()); limit > 0 && limit < len(ids) {
		ids = ids[:limit]
		reply.NextToken = strconv.Itoa(skip + limit)
	}
	for _, id := range ids {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: id, CapacityBytes: volumes[id].Size},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: nodeIDsOf(volumes[id].NodeIDs)},
		})
	}
	return reply, nil
}
