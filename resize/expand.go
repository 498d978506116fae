package resize

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// ErrTooSmall is wrapped by the error of a [FinishExpansion] whose size is below the attempt's.
var ErrTooSmall = errors.New("the driver reports less than it was asked for")

// BeginExpansion authorizes the ControllerExpandVolume that [PlanExpansion] asks for, in a write that is
// tried once. Call it before every retry too. If the plan is to do nothing, the error is
// [preconditions.IsSuperseded]. If the PVC awaits NodeExpandVolume, it first plans again with a live read of pv.
//
// RBAC: patch on persistentvolumeclaims/status; get on persistentvolumes.
func BeginExpansion(ctx context.Context, pvcs PVCClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, nodeOnly bool) (Attempt, error) {
	err := object.Check(pvc, pv)
	if err != nil {
		return Attempt{}, err
	}
	plan := PlanExpansion(pvc, pv, nodeOnly)
	if plan.Action == Call && awaitsNode(pvc) {
		// The PVC's resourceVersion says nothing about the PV, which comes from another cache.
		pv, err = preconditions.Refresh(ctx, pvs, pv)
		if err != nil {
			return Attempt{}, err
		}
		plan = PlanExpansion(pvc, pv, nodeOnly)
	}
	if plan.Action != Call {
		return Attempt{}, superseded(pvc, plan.Reason)
	}

	recovers := phase(pvc) == nodeInfeasible

	d := draftOf(pvc)
	if !allocatedIs(pvc, plan.Size) {
		d.Status.AllocatedResources = with(d.Status.AllocatedResources, storage, plan.Size)
		d.drop(fileSystemPending, controllerError, nodeError)
	}
	d.setPhase(controllerInProgress)
	d.set(resizing, "", attemptMessage(expanding(pvc, plan.Size), pvc))
	d.Annotations = without(d.Annotations, notRequiredAnnotation)
	pvc, err = PatchPVCStatusWithRV(ctx, pvcs, pvc, d.PersistentVolumeClaim)
	if err != nil {
		return Attempt{}, err
	}
	if condition(pvc, resizing) == nil {
		return Attempt{}, object.Undone(pvc, "the condition "+string(resizing))
	}
	return Attempt{PVC: pvc, Volume: pv, Size: plan.Size, nodeOnly: nodeOnly, recovers: recovers}, nil
}

// expanding describes an attempt at a size. It names the request too, if that is another.
func expanding(pvc *corev1.PersistentVolumeClaim, size resource.Quantity) string {
	text := "Expanding to " + size.String()
	if requested := pvc.Spec.Resources.Requests[storage]; !requested.Equal(size) {
		text += ", with " + requested.String() + " requested"
	}
	return text
}

// FinishExpansion records the driver's response, first on the PV and then on the PVC, and returns the
// server's copy of the PVC. A size below the attempt's is [ErrTooSmall], and one that is beyond an int64
// is an error too, before any write: pass either to [FailExpansion].
//
// Once the PV records that NodeExpandVolume is required, it stays required, whatever a later response says.
//
// RBAC: get and patch on persistentvolumes; get on persistentvolumeclaims; patch on their status.
func FinishExpansion(ctx context.Context, pvcs PVCClient, pvs VolumeClient, attempt Attempt, size resource.Quantity, nodeExpansionRequired bool) (*corev1.PersistentVolumeClaim, error) {
	if err := attempt.checkFinish(pvcs, Attempt.sameExpansion); err != nil {
		return nil, err
	}
	if less(size, attempt.Size) {
		return nil, fmt.Errorf("%s: %w: %s, not %s",
			object.Describe(attempt.PVC), ErrTooSmall, size.String(), attempt.Size.String())
	}
	if err := checkSize(size); err != nil {
		return nil, fmt.Errorf("%s: the driver's response: %w", object.Describe(attempt.PVC), err)
	}
	pv, err := resizeVolume(ctx, pvcs, pvs, attempt, size, nodeExpansionRequired)
	if err != nil {
		return nil, err
	}
	return attempt.record(ctx, pvcs, Attempt.sameExpansion, func(d draft) {
		if nodeExpansionPending(attempt.PVC, pv) {
			d.setPhase(nodePending)
			d.set(fileSystemPending, "", "Waiting for the node to expand the file system to "+attempt.Size.String())
			d.drop(controllerError)
			return
		}
		d.finishExpansion(size)
		d.Annotations = with(d.Annotations, notRequiredAnnotation, "true")
	})
}

// FailExpansion records the driver's error, shortened, and returns the PVC and the error's kind.
// It writes nothing if the call may still be running. It is superseded by any later attempt.
//
// RBAC: get on persistentvolumeclaims; patch on their status.
func FailExpansion(ctx context.Context, pvcs PVCClient, attempt Attempt, driverErr error) (*corev1.PersistentVolumeClaim, FailureKind, error) {
	kind := kindOf(driverErr, expansionKind)
	if err := attempt.checkFail(driverErr); err != nil {
		return nil, kind, err
	}
	if kind == MayBeRunning {
		return attempt.PVC, kind, nil
	}
	pvc, err := attempt.record(ctx, pvcs, Attempt.sameExpansionAttempt, func(d draft) {
		d.setError(controllerError, kind, driverErr)
		// If the PV already covers a request for another size, the next attempt must keep this size. So the
		// status and the conditions must not say that it may change, or NeedsSync would queue the PVC after
		// each failure.
		requested := d.Spec.Resources.Requests[storage]
		covered := attempt.Volume != nil && !less(attempt.Volume.Spec.Capacity[storage], requested)
		if covered && !requested.Equal(attempt.Size) {
			return
		}
		if kind == Infeasible {
			d.setPhase(controllerInfeasible)
		}
		d.drop(resizing)
	})
	return pvc, kind, err
}

// sameExpansion reports whether the controller is still expanding pvc to the attempt's size.
// A success counts for any attempt at that size.
func (a Attempt) sameExpansion(pvc *corev1.PersistentVolumeClaim) bool {
	onController := phase(pvc) == controllerInProgress || phase(pvc) == controllerInfeasible
	return onController && allocatedIs(pvc, a.Size) || a.sameExpansionAttempt(pvc)
}

// sameExpansionAttempt reports whether nothing has begun or ended on pvc since this attempt began.
func (a Attempt) sameExpansionAttempt(pvc *corev1.PersistentVolumeClaim) bool {
	if a.Size.IsZero() || !hasCondition(pvc, resizing) || !a.unchanged(pvc, resizing) {
		return false
	}
	return phase(pvc) == controllerInProgress || phase(pvc) == "" && a.unchanged(pvc, fileSystemPending)
}

func allocatedIs(pvc *corev1.PersistentVolumeClaim, size resource.Quantity) bool {
	allocated, ok := pvc.Status.AllocatedResources[storage]
	return ok && allocated.Equal(size)
}
