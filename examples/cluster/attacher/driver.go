package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// driver makes the attacher's CSI calls.
type driver struct{ *sidecar.Driver }

func (d driver) preparePublish(ctx context.Context, _ *storagev1.VolumeAttachment, volume *corev1.PersistentVolumeSpec, nodeID string) (attach.PublishFunc, error) {
	capability, err := d.Capability(volume)
	if err != nil {
		return nil, err
	}
	secrets, err := d.Secrets(ctx, volume.CSI.ControllerPublishSecretRef)
	if err != nil {
		return nil, err
	}
	request := &csi.ControllerPublishVolumeRequest{
		VolumeId:         volume.CSI.VolumeHandle,
		NodeId:           nodeID,
		VolumeCapability: capability,
		VolumeContext:    volume.CSI.VolumeAttributes,
		Readonly:         volume.CSI.ReadOnly && d.Can[csi.ControllerServiceCapability_RPC_PUBLISH_READONLY],
		Secrets:          secrets,
	}
	return func(ctx context.Context) (map[string]string, error) {
		reply, err := d.ControllerPublishVolume(ctx, request)
		return reply.GetPublishContext(), err
	}, nil
}

func (d driver) prepareUnpublish(ctx context.Context, _ *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, nodeID string) (attach.UnpublishFunc, error) {
	secrets, err := d.Secrets(ctx, volume.ControllerPublishSecretRef)
	if err != nil {
		return nil, err
	}
	request := &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.VolumeHandle, NodeId: nodeID, Secrets: secrets}
	return func(ctx context.Context) error {
		_, err := d.ControllerUnpublishVolume(ctx, request)
		return err
	}, nil
}

// published returns the node IDs of each of the backend's volumes. Pages keep the peak memory down:
// csi-lib-utils turns each whole response into JSON for its log, at any verbosity.
func (d driver) published(ctx context.Context) (map[string][]string, error) {
	nodeIDs := map[string][]string{}
	request := &csi.ListVolumesRequest{MaxEntries: int32(*maxEntries)}
	for {
		page, err := d.ListVolumes(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, entry := range page.GetEntries() {
			nodeIDs[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if page.GetNextToken() == "" {
			return nodeIDs, nil
		}
		request.StartingToken = page.GetNextToken()
	}
}
