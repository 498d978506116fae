package hazards

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A ResizeState is what a PVC and its PV show of expansion and modification.
type ResizeState struct {
	PVSize, PVCSize   string // the PV's spec.capacity and the PVC's status.capacity
	PVClass, PVCClass string // the PV's VolumeAttributesClass and the PVC's current one
	// The PVC's status.modifyVolumeStatus.
	TargetClass  string
	ModifyStatus corev1.PersistentVolumeClaimModifyVolumeStatus
	Conditions   Conditions
}

// Conditions are the types of a PVC's conditions, sorted.
type Conditions []corev1.PersistentVolumeClaimConditionType

// ResizeStateOf reads the state from the objects.
func ResizeStateOf(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) ResizeState {
	const empty = "(empty)" // a field that is set to nothing differs from one that is not set
	s := ResizeState{PVSize: pv.Spec.Capacity.Storage().String(), PVCSize: pvc.Status.Capacity.Storage().String()}
	if class := pv.Spec.VolumeAttributesClassName; class != nil {
		s.PVClass = cmp.Or(*class, empty)
	}
	if class := pvc.Status.CurrentVolumeAttributesClassName; class != nil {
		s.PVCClass = cmp.Or(*class, empty)
	}
	if m := pvc.Status.ModifyVolumeStatus; m != nil {
		s.TargetClass, s.ModifyStatus = cmp.Or(m.TargetVolumeAttributesClassName, empty), m.Status
	}
	for _, c := range pvc.Status.Conditions {
		s.Conditions = append(s.Conditions, c.Type)
	}
	slices.Sort(s.Conditions)
	return s
}

// Sized is a PV and a PVC of one size, with no class and nothing under way.
func Sized(size string) ResizeState { return ResizeState{PVSize: size, PVCSize: size} }

// AwaitingNode is a PV that has grown, and a PVC that keeps its size until NodeExpandVolume.
func AwaitingNode(from, to string) ResizeState {
	return ResizeState{PVSize: to, PVCSize: from, Conditions: Conditions{"FileSystemResizePending", "Resizing"}}
}

// WithClass is the same state with a class on both objects.
func (s ResizeState) WithClass(class string) ResizeState {
	s.PVClass, s.PVCClass = class, class
	return s
}

// WithTarget is the same state with a modifyVolumeStatus.
func (s ResizeState) WithTarget(class string, status corev1.PersistentVolumeClaimModifyVolumeStatus) ResizeState {
	s.TargetClass, s.ModifyStatus = class, status
	return s
}

// WithConditions is the same state with more conditions.
func (s ResizeState) WithConditions(more ...corev1.PersistentVolumeClaimConditionType) ResizeState {
	s.Conditions = slices.Concat(s.Conditions, more)
	slices.Sort(s.Conditions)
	return s
}
