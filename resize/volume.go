package resize

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// preResizeAnnotation, on a PV, says that NodeExpandVolume is required. It holds the PVC's capacity from before.
const preResizeAnnotation = "volume.alpha.kubernetes.io/pre-resize-capacity"

// resizeVolume records on the PV, in one write, its new size and whether NodeExpandVolume is required.
// The capacity falls only when a driver that expands only on the node recovers at a lower size.
func resizeVolume(ctx context.Context, pvcs PVCClient, pvs VolumeClient, attempt Attempt, size resource.Quantity, nodeExpansionRequired bool) (*corev1.PersistentVolume, error) {
	write := func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
		if why := unbound(attempt.PVC, pv); why != "" {
			return nil, superseded(attempt.PVC, why)
		}
		capacity := pv.Spec.Capacity[storage]
		afterConflict := pv != attempt.Volume
		if attempt.nodeOnly && afterConflict && !capacity.Equal(size) {
			// No disk has this size yet, so only the current attempt may set it.
			pvc, err := preconditions.Refresh(ctx, pvcs, attempt.PVC)
			if err != nil {
				return nil, err
			}
			if !attempt.sameExpansion(pvc) {
				return nil, superseded(pvc, reasonMovedOn)
			}
		}
		updated := *pv
		pending := nodeExpansionPending(attempt.PVC, pv)
		if less(capacity, size) || attempt.nodeOnly && (attempt.recovers || pending) {
			updated.Spec.Capacity = with(pv.Spec.Capacity, storage, size)
		}
		if nodeExpansionRequired && !pending {
			before := attempt.PVC.Status.Capacity.Storage()
			updated.Annotations = with(pv.Annotations, preResizeAnnotation, before.String())
		}
		return preconditions.Patch(ctx, pvs, pv, &updated)
	}
	return preconditions.Reapply(ctx, pvs, attempt.Volume, write)
}

// nodeExpansionPending reports whether pv requires NodeExpandVolume, and pvc has not grown since.
func nodeExpansionPending(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	before, err := resource.ParseQuantity(pv.Annotations[preResizeAnnotation])
	return err == nil && !less(before, pvc.Status.Capacity[storage])
}

// preResizeIsObsolete reports whether pv still has preResizeAnnotation, though pvc has grown since.
func preResizeIsObsolete(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	if unbound(pvc, pv) != "" {
		return false
	}
	return metav1.HasAnnotation(pv.ObjectMeta, preResizeAnnotation) && !nodeExpansionPending(pvc, pv)
}

// DropPreResizeCapacity removes the annotation volume.alpha.kubernetes.io/pre-resize-capacity from pv once
// pvc shows that NodeExpandVolume has succeeded, and returns the PV. If there is nothing to remove it makes no
// request. It reapplies after an unrelated edit, and keeps the annotation of a later expansion.
//
// RBAC: get and patch on persistentvolumes.
func DropPreResizeCapacity(ctx context.Context, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if err := object.Check(pvc, pv); err != nil {
		return nil, err
	}
	return preconditions.Reapply(ctx, pvs, pv, func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
		if !preResizeIsObsolete(pvc, pv) {
			return pv, nil
		}
		updated := *pv
		updated.Annotations = without(pv.Annotations, preResizeAnnotation)
		return preconditions.Patch(ctx, pvs, pv, &updated)
	})
}
