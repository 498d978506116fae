package resize

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// NeedsSync reports whether an informer's update from old to updated should queue the claim at
// once. It is true for a resync, a binding, a change to the size or class that is asked for, and
// the end of an operation, after which another may be due. It is false for progress and error
// writes, which would otherwise defeat the queue's backoff.
func NeedsSync(old, updated *corev1.PersistentVolumeClaim) bool {
	return old == nil || updated == nil || old.UID != updated.UID || old.ResourceVersion == updated.ResourceVersion ||
		old.Status.Phase != updated.Status.Phase ||
		!old.Spec.Resources.Requests[storage].Equal(updated.Spec.Resources.Requests[storage]) ||
		!old.Status.Capacity[storage].Equal(updated.Status.Capacity[storage]) ||
		!ptr.Equal(old.Spec.VolumeAttributesClassName, updated.Spec.VolumeAttributesClassName) ||
		old.Status.ModifyVolumeStatus != nil && updated.Status.ModifyVolumeStatus == nil
}

// VolumeNeedsSync reports whether an informer's update of a volume should queue pvc, the cached
// claim that its claimRef names. The two come from separate caches, so the claim's own last event
// may have met a volume that was not yet bound, or lacked the record for [DropPreResizeCapacity].
// Any argument may be nil.
func VolumeNeedsSync(pvc *corev1.PersistentVolumeClaim, old, updated *corev1.PersistentVolume) bool {
	justBound := old != nil && unbound(pvc, old) != "" && unbound(pvc, updated) == ""
	return justBound || recordIsSpent(pvc, updated)
}
