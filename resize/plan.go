package resize

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/drivererr"
)

// An Action is what a plan asks for.
type Action int

const (
	// Nothing is to be done now.
	Nothing Action = iota
	// Call the driver, after the Begin step.
	Call
	// MarkPending records that a modification waits for its class: see [SkipModification].
	MarkPending
	// Cancel drops the ModifyingVolume condition: see [SkipModification].
	Cancel
)

// A Plan is what to do next with a PVC, and why.
type Plan struct {
	Action Action
	Size   resource.Quantity // of an expansion
	Class  string            // of a modification
	Reason string
}

// PlanExpansion decides whether the controller should expand pv, and to what size.
// nodeOnly is for a driver that has no ControllerExpandVolume. The first rule that fits applies:
//
//  1. If the two are not bound, or the PVC has the capacity that it requests, there is nothing to do.
//  2. With no expansion under way, expand to the request. If the PV already covers it, keep a larger
//     allocated size.
//  3. While the last ControllerExpandVolume may be running or may have succeeded, keep its size. Once it
//     has failed, and the PV is still smaller than the request, follow the request.
//  4. While NodeExpandVolume is pending, wait, unless the PV is smaller than both the request and the
//     allocated size.
//  5. After an infeasible NodeExpandVolume, repeat the allocated size. With nodeOnly, a request that the
//     PV covers replaces it.
func PlanExpansion(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, nodeOnly bool) Plan {
	if why := unbound(pvc, pv); why != "" {
		return Plan{Reason: why}
	}
	requested := pvc.Spec.Resources.Requests[storage]
	volume := pv.Spec.Capacity[storage]
	if !less(pvc.Status.Capacity[storage], requested) {
		return Plan{Reason: "the PVC has the size that it asks for"}
	}
	allocated, isAllocated := pvc.Status.AllocatedResources[storage]
	if !isAllocated {
		allocated = requested
	}
	expand := func(size resource.Quantity, why string) Plan {
		return Plan{Action: Call, Size: size.DeepCopy(), Reason: why}
	}

	short := less(volume, requested)
	status := phase(pvc)
	if isLeftover(pvc) {
		status = ""
	}
	switch status {
	case "":
		switch {
		case short:
			return expand(requested, "the volume is smaller than the request")
		case !isAllocated && condition(pvc, fileSystemPending) != nil:
			return Plan{Reason: "the node has yet to expand the file system"}
		case less(allocated, requested): // a driver that rounded up has already covered this request
			return expand(requested, "the volume is large enough, but the PVC is not")
		}
		return expand(allocated, "the volume is large enough, but the PVC is not")
	case controllerInProgress:
		if short && condition(pvc, controllerError) != nil && condition(pvc, resizing) == nil {
			return expand(requested, "the last attempt is over, so the size may change")
		}
		return expand(allocated, "the last attempt may still be running, or may have succeeded")
	case controllerInfeasible:
		if short {
			return expand(requested, "the last attempt was infeasible, so the size may change")
		}
		return expand(allocated, "the volume has grown although the last attempt was infeasible")
	case nodePending, nodeInProgress:
		if short && less(volume, allocated) {
			return expand(allocated, "the volume is smaller than the size that the node is to expand to")
		}
		return Plan{Reason: "the node has yet to expand the file system"}
	case nodeInfeasible:
		if !short && nodeOnly {
			return expand(requested, "only the node expands this volume, so a lower request replaces the failed one")
		}
		return expand(allocated, "the node must first catch up with the allocated size")
	default:
		return Plan{Reason: "the resize status is not one that this version knows"}
	}
}

// PlanModification decides whether the controller should apply a VolumeAttributesClass to pv, and
// which. It asks classExists about at most one name; if that is nil, no class exists. The first rule that
// fits applies:
//
//  1. If the two are not bound, there is nothing to do.
//  2. An attempt that is in progress keeps its class, until it has failed with a final error and the PVC
//     names a class.
//  3. If the PVC names no class, [Cancel] any ModifyingVolume condition.
//  4. If the PVC has its class, and no modification is recorded, there is nothing to do.
//  5. If the class exists, [Call]. If not, [MarkPending], once.
func PlanModification(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, classExists func(name string) bool) Plan {
	if why := unbound(pvc, pv); why != "" {
		return Plan{Reason: why}
	}
	exists := func(name string) bool { return classExists != nil && classExists(name) }
	wanted := ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
	last := ptr.Deref(pvc.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{})
	target := last.TargetVolumeAttributesClassName
	isPending := last.Status == corev1.PersistentVolumeClaimModifyVolumePending

	switch last.Status {
	case corev1.PersistentVolumeClaimModifyVolumeInProgress:
		if modificationIsOver(pvc) && wanted != "" {
			break
		}
		if !exists(target) {
			return Plan{Class: target, Reason: "the class of an unfinished attempt does not exist"}
		}
		return Plan{Action: Call, Class: target, Reason: "the last attempt is unfinished, so its class stays"}
	case "", corev1.PersistentVolumeClaimModifyVolumePending, corev1.PersistentVolumeClaimModifyVolumeInfeasible:
	default:
		return Plan{Reason: "the modify status is not one that this version knows"}
	}

	switch {
	case wanted == "" && condition(pvc, modifying) != nil:
		return Plan{Action: Cancel, Reason: "the PVC no longer asks for a class"}
	case wanted == "":
		return Plan{Reason: "the PVC asks for no class"}
	case last.Status == "" && wanted == ptr.Deref(pvc.Status.CurrentVolumeAttributesClassName, ""):
		return Plan{Reason: "the PVC has the class that it asks for"}
	case exists(wanted):
		return Plan{Action: Call, Class: wanted, Reason: "the PVC asks for this class"}
	case isPending && (target == wanted || targetWasTried(pvc)):
		return Plan{Class: wanted, Reason: "the class still does not exist"}
	}
	return Plan{Action: MarkPending, Class: wanted, Reason: "the class does not exist"}
}

// modificationIsOver reports whether the last attempt at a class had a final error. external-resizer
// keeps an earlier error while it retries, so the error counts only if the ModifyingVolume condition is
// ours, or is upstream's for an attempt that has failed.
func modificationIsOver(pvc *corev1.PersistentVolumeClaim) bool {
	failure, attempt := condition(pvc, modifyError), condition(pvc, modifying)
	if failure == nil || attempt == nil || !drivererr.Named(failure.Reason).Final() {
		return false
	}
	return strings.HasPrefix(attempt.Message, applyingClass) ||
		strings.HasSuffix(attempt.Message, "failed. Waiting for retry.")
}

// targetWasTried reports whether the volume may have a part of the class in status.modifyVolumeStatus.
func targetWasTried(pvc *corev1.PersistentVolumeClaim) bool {
	status := pvc.Status.ModifyVolumeStatus
	return status != nil && status.TargetVolumeAttributesClassName != "" && hasCondition(pvc, modifying, modifyError)
}
