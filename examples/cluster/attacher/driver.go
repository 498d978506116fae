package main

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/klog/v2"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// driver makes the attacher's CSI calls.
type driver struct{ *sidecar.Driver }

func (d driver) publish(ctx context.Context, volume *corev1.PersistentVolumeSpec, nodeID string) (map[string]string, error) {
	capability, err := d.Capability(volume)
	if err != nil {
		return nil, err
	}
	secrets, err := d.Secrets(ctx, volume.CSI.ControllerPublishSecretRef)
	if err != nil {
		return nil, err
	}
	reply, err := d.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: volume.CSI.VolumeHandle, NodeId: nodeID, VolumeCapability: capability, VolumeContext: volume.CSI.VolumeAttributes,
		Readonly: volume.CSI.ReadOnly && d.Can[csi.ControllerServiceCapability_RPC_PUBLISH_READONLY], Secrets: secrets,
	})
	return reply.GetPublishContext(), err
}

func (d driver) unpublish(ctx context.Context, volume *corev1.CSIPersistentVolumeSource, nodeID string) error {
	secrets, err := d.Secrets(ctx, volume.ControllerPublishSecretRef)
	if err == nil {
		_, err = d.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.VolumeHandle, NodeId: nodeID, Secrets: secrets})
	}
	return err
}

// missing returns those of vas that are attached, but not in the backend under their node's present ID.
func (d driver) missing(ctx context.Context, a *attach.Attacher, vas []*storagev1.VolumeAttachment) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, a.Timeout)
	defer cancel()
	handlesOn := map[string][]string{}
	for token, more := "", true; more; more = token != "" {
		page, err := d.ListVolumes(ctx, &csi.ListVolumesRequest{StartingToken: token})
		if err != nil {
			klog.ErrorS(err, "Cannot list the backend's volumes")
			return nil
		}
		for _, entry := range page.GetEntries() {
			for _, nodeID := range entry.GetStatus().GetPublishedNodeIds() {
				handlesOn[nodeID] = append(handlesOn[nodeID], entry.GetVolume().GetVolumeId())
			}
		}
		token = page.GetNextToken()
	}
	inBackend := map[string]bool{} // by the name of the VolumeAttachment
	checked := map[string]bool{}   // by node
	for _, va := range vas {
		node := va.Spec.NodeName
		if csiNode, err := a.CachedCSINode(node); err == nil && !checked[node] {
			if i := slices.IndexFunc(csiNode.Spec.Drivers, func(e storagev1.CSINodeDriver) bool { return e.Name == d.Name }); i >= 0 {
				checked[node] = true
				for _, handle := range handlesOn[csiNode.Spec.Drivers[i].NodeID] {
					inBackend[attach.Name(d.Name, handle, node)] = true
				}
			}
		}
		if va.Spec.Attacher == d.Name && attach.StateOf(va) == attach.Attached && checked[node] && !inBackend[va.Name] {
			names = append(names, va.Name)
		}
	}
	return names
}
