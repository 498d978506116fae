// Package progress reads from a PVC's status how far its expansion or modification has come.
package progress

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/resize"
)

// A Stage is how far an expansion or a modification has come.
type Stage string

// The stages.
const (
	// None means that the PVC asks for nothing that it does not have.
	None Stage = ""
	// Waiting means that the resizer, or the kubelet, has not started.
	Waiting Stage = "waiting"
	// WaitingForClass means that the resizer did not find the VolumeAttributesClass.
	WaitingForClass Stage = "waiting for its class"
	// Running means that it has begun, and that no error is recorded.
	Running Stage = "running"
	// Failing means that an attempt failed, and will be retried with backoff.
	Failing Stage = "failing"
	// Infeasible means that the driver refuses what the PVC now asks for.
	Infeasible Stage = "infeasible"
)

// A Report is what a PVC shows of an operation, whether package resize or external-resizer wrote it.
type Report struct {
	Stage Stage
	// OnNode says that the stage is that of NodeExpandVolume, which the kubelet calls.
	OnNode bool
	// Class is the VolumeAttributesClass of a modification.
	Class string
	// Since is when the resizer began, or handed over to the node. It is zero if the PVC does not say.
	Since time.Time
	// Error is the text of the recorded error.
	Error string
}

const (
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
)

// OfExpansion describes the expansion of pvc.
func OfExpansion(pvc *corev1.PersistentVolumeClaim) Report {
	requested := *pvc.Spec.Resources.Requests.Storage()
	onNode := isOnNode(pvc)
	if pvc.Status.Phase != corev1.ClaimBound || !onNode && pvc.Status.Capacity.Storage().Cmp(requested) >= 0 {
		return Report{}
	}
	status := pvc.Status.AllocatedResourceStatuses[corev1.ResourceStorage]
	begun, failure := condition(pvc, resizing), condition(pvc, controllerError)
	if onNode {
		begun, failure = condition(pvc, fileSystemPending), condition(pvc, nodeError)
	}
	p := reportOf(begun, failure)
	p.OnNode = onNode
	triedTheRequest := pvc.Status.AllocatedResources.Storage().Equal(requested)
	switch {
	case (status == controllerInfeasible || status == nodeInfeasible) && triedTheRequest:
		p.Stage = Infeasible
	case status == controllerInfeasible: // the request has changed since
		return Report{Stage: Waiting}
	case failure != nil, status == nodeInfeasible:
		p.Stage = Failing
	case status == controllerInProgress, status == nodeInProgress, !onNode && begun != nil:
		p.Stage = Running
	default:
		p.Stage = Waiting
	}
	return p
}

// isOnNode reports whether the expansion has reached NodeExpandVolume, and has not finished.
func isOnNode(pvc *corev1.PersistentVolumeClaim) bool {
	switch pvc.Status.AllocatedResourceStatuses[corev1.ResourceStorage] {
	case "": // as on Kubernetes 1.29, which drops that field
		return condition(pvc, fileSystemPending) != nil
	case nodePending, nodeInProgress: // which may be left from an expansion that has ended
		allocated, isAllocated := pvc.Status.AllocatedResources[corev1.ResourceStorage]
		reached := isAllocated && pvc.Status.Capacity.Storage().Cmp(allocated) >= 0
		return !reached || condition(pvc, resizing, fileSystemPending, controllerError, nodeError) != nil
	case nodeInfeasible:
		return true
	default:
		return false
	}
}

// OfModification describes the modification of pvc.
func OfModification(pvc *corev1.PersistentVolumeClaim) Report {
	// The PV and the class may be unknown, so the plan assumes that both exist.
	pv := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: pvc.Spec.VolumeName},
		Spec:       corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{UID: pvc.UID}},
	}
	plan := resize.PlanModification(pvc, pv, func(string) bool { return true })
	last := pvc.Status.ModifyVolumeStatus
	switch {
	case plan.Action != resize.Call:
		return Report{}
	case last == nil:
		return Report{Stage: Waiting, Class: plan.Class}
	case last.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		return Report{Stage: WaitingForClass, Class: plan.Class}
	case last.TargetVolumeAttributesClassName != plan.Class: // the request has changed since
		return Report{Stage: Waiting, Class: plan.Class}
	}
	failure := condition(pvc, modifyError)
	p := reportOf(condition(pvc, modifying), failure)
	p.Class = plan.Class
	switch {
	case last.Status == corev1.PersistentVolumeClaimModifyVolumeInfeasible:
		p.Stage = Infeasible
		p.Error = cmp.Or(p.Error, errorInModifyingVolume(pvc))
	case failure != nil:
		p.Stage = Failing
	default:
		p.Stage = Running
	}
	return p
}

// errorInModifyingVolume returns the driver's error from ModifyingVolume, where an older external-resizer puts it.
func errorInModifyingVolume(pvc *corev1.PersistentVolumeClaim) string {
	message := ptr.Deref(condition(pvc, modifying), corev1.PersistentVolumeClaimCondition{}).Message
	_, text, _ := strings.Cut(message, "failed with error")
	return strings.TrimSuffix(strings.TrimLeft(text, ": "), ". Waiting for retry.")
}

// reportOf returns the time and the error in an operation's two conditions. Either may be nil.
func reportOf(begun, failure *corev1.PersistentVolumeClaimCondition) (p Report) {
	if first := cmp.Or(begun, failure); first != nil {
		p.Since = first.LastTransitionTime.Time
	}
	if failure == nil {
		return p
	}
	p.Error = cmp.Or(failure.Message, failure.Reason)
	// A retry sets the first condition anew, and keeps the error.
	if failed := failure.LastTransitionTime.Time; !failed.IsZero() && failed.Before(p.Since) {
		p.Since = failed
	}
	return p
}

// condition returns pvc's first condition that has one of these types and is not False, or nil.
func condition(
	pvc *corev1.PersistentVolumeClaim, types ...corev1.PersistentVolumeClaimConditionType,
) *corev1.PersistentVolumeClaimCondition {
	for _, c := range pvc.Status.Conditions {
		if slices.Contains(types, c.Type) && c.Status != corev1.ConditionFalse {
			return &c
		}
	}
	return nil
}
