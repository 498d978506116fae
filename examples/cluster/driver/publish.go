package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
)

func (p *plugin) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetNodeId() == "" || r.GetVolumeCapability() == nil {
		return nil, status.Error(codes.InvalidArgument, "a publish needs a volume ID, a node ID and a capability")
	}
	reply := &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"device": "/dev/disk/" + r.GetVolumeId()}}
	publish := func(ctx context.Context) error {
		return p.send(ctx, backend.Call{Op: backend.Publish, Volume: r.GetVolumeId(), NodeID: r.GetNodeId(), Secrets: r.GetSecrets()})
	}
	if p.ledger == nil {
		return reply, publish(ctx)
	}
	mode := claims.AccessMode(r.GetVolumeCapability().GetAccessMode().GetMode())
	pub := claims.Publication{Volume: r.GetVolumeId(), NodeID: r.GetNodeId(), AccessMode: mode, ReadOnly: r.GetReadonly()}
	pub.Node, _, _ = strings.Cut(pub.NodeID, "/")
	va, err := p.client.StorageV1().VolumeAttachments().Get(ctx, attach.Name(driverName, pub.Volume, pub.Node), metav1.GetOptions{})
	if err == nil { // without a holder, only an unpublish ends the claim
		pub.Holder = claims.Holder{Kind: "VolumeAttachment", Name: va.Name, UID: va.UID}
	}
	err = p.ledger.Publish(ctx, pub, publish)
	return reply, status.Error(codes.Code(claims.Code(err)), fmt.Sprint(err))
}

func (p *plugin) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, status.Error(codes.InvalidArgument, "an unpublish needs a volume ID")
	}
	reply := &csi.ControllerUnpublishVolumeResponse{}
	unpublish := func(ctx context.Context, nodeID string) error {
		return p.send(ctx, backend.Call{Op: backend.Unpublish, Volume: r.GetVolumeId(), NodeID: nodeID, Secrets: r.GetSecrets()})
	}
	if p.ledger == nil {
		return reply, unpublish(ctx, r.GetNodeId())
	}
	err := p.ledger.Unpublish(ctx, r.GetVolumeId(), r.GetNodeId(), unpublish)
	return reply, status.Error(codes.Code(claims.Code(err)), fmt.Sprint(err))
}
