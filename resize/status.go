package resize

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	storage = corev1.ResourceStorage

	controllerInProgress = corev1.PersistentVolumeClaimControllerResizeInProgress
	controllerInfeasible = corev1.PersistentVolumeClaimControllerResizeInfeasible
	nodePending          = corev1.PersistentVolumeClaimNodeResizePending
	nodeInProgress       = corev1.PersistentVolumeClaimNodeResizeInProgress
	nodeInfeasible       = corev1.PersistentVolumeClaimNodeResizeInfeasible

	resizing          = corev1.PersistentVolumeClaimResizing
	fileSystemPending = corev1.PersistentVolumeClaimFileSystemResizePending
	controllerError   = corev1.PersistentVolumeClaimControllerResizeError
	nodeError         = corev1.PersistentVolumeClaimNodeResizeError
	modifying         = corev1.PersistentVolumeClaimVolumeModifyingVolume
	modifyError       = corev1.PersistentVolumeClaimVolumeModifyVolumeError

	// notRequiredAnnotation, on a PVC, says that its last expansion needed no NodeExpandVolume.
	notRequiredAnnotation = "volume.kubernetes.io/node-expansion-not-required"
)

// phase returns a PVC's resize status, which is "" if it has none or the server drops the field.
func phase(pvc *corev1.PersistentVolumeClaim) corev1.ClaimResourceStatus {
	return pvc.Status.AllocatedResourceStatuses[storage]
}

// isLeftover reports whether a PVC still says that it awaits the node, though that expansion has ended.
func isLeftover(pvc *corev1.PersistentVolumeClaim) bool {
	allocated, isAllocated := pvc.Status.AllocatedResources[storage]
	reached := isAllocated && !less(pvc.Status.Capacity[storage], allocated)
	onNode := phase(pvc) == nodePending || phase(pvc) == nodeInProgress
	return onNode && reached && !hasCondition(pvc, resizing, fileSystemPending, controllerError, nodeError)
}

// hasCondition reports whether pvc has a condition of any of these types.
func hasCondition(pvc *corev1.PersistentVolumeClaim, types ...corev1.PersistentVolumeClaimConditionType) bool {
	for _, t := range types {
		if condition(pvc, t) != nil {
			return true
		}
	}
	return false
}

// condition returns pvc's condition of type t, or nil if it is missing or False.
func condition(pvc *corev1.PersistentVolumeClaim, t corev1.PersistentVolumeClaimConditionType) *corev1.PersistentVolumeClaimCondition {
	for i := range pvc.Status.Conditions {
		if c := &pvc.Status.Conditions[i]; c.Type == t && c.Status != corev1.ConditionFalse {
			return c
		}
	}
	return nil
}

func less(a, b resource.Quantity) bool { return a.Cmp(b) < 0 }

// checkSize returns an error for a size that CSI cannot express, and that would be stored as another.
func checkSize(size resource.Quantity) error {
	if size.CmpInt64(math.MaxInt64) > 0 {
		return fmt.Errorf("%w: %.3g bytes", errTooLarge, size.AsApproximateFloat64())
	}
	return nil
}

var errTooLarge = errors.New("the size is more than a volume can have")

// with returns a copy of m in which key has the value.
func with[M ~map[K]V, K comparable, V any](m M, key K, value V) M {
	edited := make(M, len(m)+1)
	maps.Copy(edited, m)
	edited[key] = value
	return edited
}

// without returns m, or a copy of it, that lacks the key.
func without[M ~map[K]V, K comparable, V any](m M, key K) M {
	if _, ok := m[key]; ok {
		m = maps.Clone(m)
		delete(m, key)
	}
	return m
}

// A draft is a PVC being edited. It shares all but its conditions with the original, which makes
// it cheap to build and to compare, so its maps are replaced and never changed.
type draft struct{ *corev1.PersistentVolumeClaim }

func draftOf(pvc *corev1.PersistentVolumeClaim) draft {
	edited := *pvc
	edited.Status.Conditions = slices.Clone(pvc.Status.Conditions)
	return draft{&edited}
}

func (d draft) setPhase(p corev1.ClaimResourceStatus) {
	d.Status.AllocatedResourceStatuses = with(d.Status.AllocatedResourceStatuses, storage, p)
}

// set makes a condition true. A slow retry counts from the later of its two times.
func (d draft) set(t corev1.PersistentVolumeClaimConditionType, reason, message string) {
	now := metav1.Now()
	if c := condition(d.PersistentVolumeClaim, t); c != nil {
		c.Reason = reason
		c.Message = message
		c.LastProbeTime = now
		return
	}
	d.drop(t)
	d.Status.Conditions = append(d.Status.Conditions, corev1.PersistentVolumeClaimCondition{
		Type: t, Status: corev1.ConditionTrue, LastTransitionTime: now, Reason: reason, Message: message,
	})
}

func (d draft) drop(types ...corev1.PersistentVolumeClaimConditionType) {
	dropped := func(c corev1.PersistentVolumeClaimCondition) bool { return slices.Contains(types, c.Type) }
	d.Status.Conditions = slices.DeleteFunc(d.Status.Conditions, dropped)
}

// finishExpansion ends an expansion, on the controller or on the node.
func (d draft) finishExpansion(size resource.Quantity) {
	if less(d.Status.Capacity[storage], size) {
		d.Status.Capacity = with(d.Status.Capacity, storage, size)
	}
	d.Status.AllocatedResourceStatuses = without(d.Status.AllocatedResourceStatuses, storage)
	d.drop(resizing, fileSystemPending, controllerError, nodeError)
}
