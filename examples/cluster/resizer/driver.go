package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

// driver makes the resizer's CSI calls.
type driver struct{ *sidecar.Driver }

func (d driver) prepareExpand(ctx context.Context, _ *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (resize.ExpandFunc, error) {
	capability, err := d.Capability(&pv.Spec)
	if err != nil {
		return nil, err
	}
	secrets, err := d.Secrets(ctx, pv.Spec.CSI.ControllerExpandSecretRef)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, attempt resize.Attempt) (resource.Quantity, bool, error) {
		reply, err := d.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
			VolumeId:         pv.Spec.CSI.VolumeHandle,
			CapacityRange:    &csi.CapacityRange{RequiredBytes: attempt.Size.Value()},
			VolumeCapability: capability,
			Secrets:          secrets,
		})
		capacity := resource.NewQuantity(reply.GetCapacityBytes(), resource.BinarySI)
		return *capacity, reply.GetNodeExpansionRequired(), err
	}, nil
}

func (d driver) prepareModify(ctx context.Context, _ *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (resize.ModifyFunc, error) {
	secrets, err := d.Secrets(ctx, modifySecret(pv))
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, _ resize.Attempt, parameters map[string]string) error {
		_, err := d.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{
			VolumeId:          pv.Spec.CSI.VolumeHandle,
			MutableParameters: parameters,
			Secrets:           secrets,
		})
		return err
	}, nil
}

// modifySecret returns the Secret that external-provisioner has named for ControllerModifyVolume, or else
// the one for ControllerExpandVolume, as the upstream resizer does.
func modifySecret(pv *corev1.PersistentVolume) *corev1.SecretReference {
	const prefix = "volume.kubernetes.io/controller-modify-secret-"
	name := pv.Annotations[prefix+"name"]
	namespace := pv.Annotations[prefix+"namespace"]
	if name == "" || namespace == "" {
		return pv.Spec.CSI.ControllerExpandSecretRef
	}
	return &corev1.SecretReference{Namespace: namespace, Name: name}
}
