package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

// driver makes the resizer's CSI calls, and puts an event on the claim for each.
type driver struct {
	*sidecar.Driver
	events record.EventRecorder
}

func (d driver) expand(ctx context.Context, attempt resize.Attempt) (size resource.Quantity, nodeStep bool, err error) {
	volume := &attempt.Volume.Spec
	capability, err := d.Capability(volume)
	if err != nil {
		return size, false, err
	}
	secrets, err := d.Secrets(ctx, volume.CSI.ControllerExpandSecretRef)
	if err != nil {
		return size, false, err
	}
	d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "Resizing", "Expanding to %v", &attempt.Size)
	reply, err := d.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: volume.CSI.VolumeHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: attempt.Size.Value()},
		VolumeCapability: capability, Secrets: secrets,
	})
	if reply.GetNodeExpansionRequired() {
		d.events.Event(attempt.Claim, corev1.EventTypeNormal, "FileSystemResizeRequired", "The node must expand the file system")
	}
	return *resource.NewQuantity(reply.GetCapacityBytes(), resource.BinarySI), reply.GetNodeExpansionRequired(), err
}

func (d driver) modify(ctx context.Context, attempt resize.Attempt, parameters map[string]string) error {
	source := attempt.Volume.Spec.CSI
	secrets, err := d.Secrets(ctx, source.ControllerExpandSecretRef)
	if err != nil {
		return err
	}
	d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "VolumeModify", "Applying the class %s", attempt.Class)
	_, err = d.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{VolumeId: source.VolumeHandle, MutableParameters: parameters, Secrets: secrets})
	if err == nil {
		d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "VolumeModifySuccessful", "Applied the class %s", attempt.Class)
	}
	return err
}
