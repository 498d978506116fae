package resize

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// NeedsSync reports whether an informer's update from old to updated should queue the PVC at once.
// It is true:
//
//  1. If [PlanExpansion] or [PlanModification] asks for something new, with any PV, driver and classes.
//  2. For a resync, a binding, a change to the size, class or resizer that is asked for, and the end
//     of an operation.
//
// It is false for the progress and error writes of a retry, which would defeat the queue's backoff.
func NeedsSync(old, updated *corev1.PersistentVolumeClaim) bool {
	if old == nil || updated == nil || old.UID != updated.UID {
		return true
	}
	isResync := old.ResourceVersion == updated.ResourceVersion
	if isResync || hasRelevantChange(old, updated) {
		return true
	}
	// The plans compare a PV's capacity only with these sizes, so they stand for every PV.
	capacities := []resource.Quantity{
		{},
		updated.Spec.Resources.Requests[storage],
		old.Status.AllocatedResources[storage],
		updated.Status.AllocatedResources[storage],
	}
	for _, capacity := range capacities {
		pv := volumeBoundTo(updated, capacity)
		if plansChange(old, pv, updated, pv) {
			return true
		}
	}
	return false
}

// volumeBoundTo returns a PV that stands in for the real one in a plan.
func volumeBoundTo(pvc *corev1.PersistentVolumeClaim, capacity resource.Quantity) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: pvc.Spec.VolumeName},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{UID: pvc.UID},
			Capacity: corev1.ResourceList{storage: capacity},
		},
	}
}

// hasRelevantChange reports whether a PVC was bound, asks for something else, or has finished an operation.
func hasRelevantChange(old, updated *corev1.PersistentVolumeClaim) bool {
	return old.Status.Phase != updated.Status.Phase ||
		!old.Spec.Resources.Requests[storage].Equal(updated.Spec.Resources.Requests[storage]) ||
		!ptr.Equal(old.Spec.VolumeAttributesClassName, updated.Spec.VolumeAttributesClassName) ||
		old.Annotations[resizerAnnotation] != updated.Annotations[resizerAnnotation] ||
		!old.Status.Capacity[storage].Equal(updated.Status.Capacity[storage]) ||
		old.Status.ModifyVolumeStatus != nil && updated.Status.ModifyVolumeStatus == nil
}

// VolumeNeedsSync reports whether an informer's update of a PV should queue pvc, the cached PVC that its
// claimRef names. The two come from separate caches, so the PVC's last reconcile may have read an older PV.
// It is true if the plans ask for something new, the PV was just bound or migrated, or
// [DropPreResizeCapacity] has work. Any argument may be nil.
func VolumeNeedsSync(pvc *corev1.PersistentVolumeClaim, old, updated *corev1.PersistentVolume) bool {
	if old == nil || unbound(pvc, updated) != "" {
		return preResizeIsObsolete(pvc, updated)
	}
	justBound := unbound(pvc, old) != ""
	justMigrated := old.Annotations[migratedToAnnotation] != updated.Annotations[migratedToAnnotation]
	return justBound || justMigrated || plansChange(pvc, old, pvc, updated) || preResizeIsObsolete(pvc, updated)
}

// plansChange reports whether the second pair of objects has a plan to act that the first has not.
func plansChange(oldPVC *corev1.PersistentVolumeClaim, oldPV *corev1.PersistentVolume, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	isNew := func(before, after Plan) bool {
		same := after.Action == before.Action && after.Class == before.Class && after.Size.Equal(before.Size)
		return after.Action != Nothing && !same
	}
	return isNew(PlanExpansion(oldPVC, oldPV, false), PlanExpansion(pvc, pv, false)) ||
		isNew(PlanExpansion(oldPVC, oldPV, true), PlanExpansion(pvc, pv, true)) ||
		isNew(PlanModification(oldPVC, oldPV, anyClass), PlanModification(pvc, pv, anyClass))
}
