package resize

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// preResizeAnnotation holds the size that the file system had when a node step became owed.
const preResizeAnnotation = "volume.alpha.kubernetes.io/pre-resize-capacity"

// resizeVolume records a new size, and a node step if one is pending, in one write. The capacity falls
// only when a driver that expands only on the node recovers at a lower size.
func resizeVolume(ctx context.Context, pvcs ClaimClient, pvs VolumeClient, attempt Attempt, size resource.Quantity, nodeStep bool) (*corev1.PersistentVolume, error) {
	return preconditions.Reapply(ctx, pvs, attempt.Volume, func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
		if why := unbound(attempt.Claim, pv); why != "" {
			return nil, superseded(attempt.Claim, why)
		}
		capacity := pv.Spec.Capacity[storage]
		if attempt.nodeOnly && pv != attempt.Volume && !capacity.Equal(size) { // only the current attempt may set it
			pvc, err := preconditions.Refresh(ctx, pvcs, attempt.Claim)
			if err != nil {
				return nil, err
			}
			if !attempt.sameExpansion(pvc) {
				return nil, superseded(pvc, "it has moved on from this attempt")
			}
		}
		updated := *pv
		if less(capacity, size) || attempt.nodeOnly && (attempt.recovers || nodeStepOwed(attempt.Claim, pv)) {
			updated.Spec.Capacity = with(pv.Spec.Capacity, storage, size)
		}
		if nodeStep && !nodeStepOwed(attempt.Claim, pv) {
			updated.Annotations = with(pv.Annotations, preResizeAnnotation, attempt.Claim.Status.Capacity.Storage().String())
		}
		return preconditions.Patch(ctx, pvs, pv, &updated)
	})
}

// nodeStepOwed reports whether pv records a node step that pvc has not grown past.
func nodeStepOwed(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	before, err := resource.ParseQuantity(pv.Annotations[preResizeAnnotation])
	return err == nil && !less(before, pvc.Status.Capacity[storage])
}

// recordIsSpent reports whether pv records a node step that pvc has been through.
func recordIsSpent(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	return unbound(pvc, pv) == "" && metav1.HasAnnotation(pv.ObjectMeta, preResizeAnnotation) && !nodeStepOwed(pvc, pv)
}

// DropPreResizeCapacity removes pv's record of a node step once pvc shows that the step is done, and
// returns the volume. If there is nothing to remove it makes no request. It reapplies after an
// unrelated edit, and leaves the record of a later expansion.
//
// RBAC: get and patch on persistentvolumes.
func DropPreResizeCapacity(ctx context.Context, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if err := object.Check(pvc, pv); err != nil {
		return nil, err
	}
	return preconditions.Reapply(ctx, pvs, pv, func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
		if !recordIsSpent(pvc, pv) {
			return pv, nil
		}
		updated := *pv
		updated.Annotations = without(pv.Annotations, preResizeAnnotation)
		return preconditions.Patch(ctx, pvs, pv, &updated)
	})
}
