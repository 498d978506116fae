package main

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

// The reasons of the warning Events.
const expandFailed, modifyFailed = "VolumeResizeFailed", "VolumeModifyFailed"

// driver makes the resizer's CSI calls, and puts an event on the claim for each.
type driver struct {
	*sidecar.Driver
	events record.EventRecorder
}

func (d driver) prepareExpand(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (resize.ExpandFunc, error) {
	capability, modeErr := d.Capability(&pv.Spec)
	secrets, err := d.Secrets(ctx, pv.Spec.CSI.ControllerExpandSecretRef)
	if err := errors.Join(modeErr, err); err != nil {
		d.events.Event(pvc, corev1.EventTypeWarning, expandFailed, err.Error())
		return nil, err
	}
	return func(ctx context.Context, attempt resize.Attempt) (resource.Quantity, bool, error) {
		d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "Resizing", "Expanding to %v", &attempt.Size)
		reply, err := d.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
			VolumeId:         pv.Spec.CSI.VolumeHandle,
			CapacityRange:    &csi.CapacityRange{RequiredBytes: attempt.Size.Value()},
			VolumeCapability: capability,
			Secrets:          secrets,
		})
		if reply.GetNodeExpansionRequired() {
			d.events.Event(attempt.Claim, corev1.EventTypeNormal, "FileSystemResizeRequired", "The node must expand the file system")
		}
		return *resource.NewQuantity(reply.GetCapacityBytes(), resource.BinarySI), reply.GetNodeExpansionRequired(), err
	}, nil
}

func (d driver) prepareModify(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (resize.ModifyFunc, error) {
	secrets, err := d.Secrets(ctx, pv.Spec.CSI.ControllerExpandSecretRef)
	if err != nil {
		d.events.Event(pvc, corev1.EventTypeWarning, modifyFailed, err.Error())
		return nil, err
	}
	return func(ctx context.Context, attempt resize.Attempt, parameters map[string]string) error {
		d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "VolumeModify", "Applying the class %s", attempt.Class)
		_, err := d.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{
			VolumeId:          pv.Spec.CSI.VolumeHandle,
			MutableParameters: parameters,
			Secrets:           secrets,
		})
		if err == nil {
			d.events.Eventf(attempt.Claim, corev1.EventTypeNormal, "VolumeModifySuccessful", "Applied the class %s", attempt.Class)
		}
		return err
	}, nil
}
