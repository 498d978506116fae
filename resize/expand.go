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

// BeginExpansion authorises the call that [PlanExpansion] asks for, in a write that is tried once.
// Call it before every retry too. If the plan is to do nothing, the error is
// [preconditions.IsSuperseded]. Before it takes a claim back from the node, it reads pv live.
//
// RBAC: patch on persistentvolumeclaims/status; get on persistentvolumes.
func BeginExpansion(ctx context.Context, pvcs ClaimClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, nodeOnly bool) (Attempt, error) {
	err := object.Check(pvc, pv)
	if err != nil {
		return Attempt{}, err
	}
	plan := PlanExpansion(pvc, pv, nodeOnly)
	if plan.Action == Call && awaitsNode(pvc) {
		// The claim's resourceVersion does not vouch for the volume, which comes from another cache.
		if pv, err = preconditions.Refresh(ctx, pvs, pv); err != nil {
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
	d.Annotations = without(d.Annotations, noNodeStepAnnotation)
	if pvc, err = PatchPVCStatusWithRV(ctx, pvcs, pvc, d.PersistentVolumeClaim); err != nil {
		return Attempt{}, err
	}
	if condition(pvc, resizing) == nil {
		return Attempt{}, object.Undone(pvc, "the condition "+string(resizing))
	}
	return Attempt{Claim: pvc, Volume: pv, Size: plan.Size, nodeOnly: nodeOnly, recovers: recovers}, nil
}

// expanding describes an attempt at a size. It names the request too, if that is another.
func expanding(pvc *corev1.PersistentVolumeClaim, size resource.Quantity) string {
	text := "Expanding to " + size.String()
	if requested := pvc.Spec.Resources.Requests[storage]; !requested.Equal(size) {
		text += ", with " + requested.String() + " requested"
	}
	return text
}

// FinishExpansion records the driver's answer, first on the PV and then on the PVC, and returns the
// server's copy of the PVC. A size below the attempt's is [ErrTooSmall], and one that is beyond an int64
// is an error too, before any write: pass either to [FailExpansion]. A node step that the PV already
// records stays pending, whatever this answer says.
//
// RBAC: get and patch on persistentvolumes; get on persistentvolumeclaims; patch on their status.
func FinishExpansion(ctx context.Context, pvcs ClaimClient, pvs VolumeClient, attempt Attempt, size resource.Quantity, nodeStep bool) (*corev1.PersistentVolumeClaim, error) {
	if err := attempt.checkFinish(pvcs, Attempt.sameExpansion); err != nil {
		return nil, err
	}
	if less(size, attempt.Size) {
		return nil, fmt.Errorf("%s: %w: %s, not %s", object.Describe(attempt.Claim), ErrTooSmall, size.String(), attempt.Size.String())
	}
	if err := checkSize(size); err != nil {
		return nil, fmt.Errorf("%s: the driver's answer: %w", object.Describe(attempt.Claim), err)
	}
	pv, err := resizeVolume(ctx, pvcs, pvs, attempt, size, nodeStep)
	if err != nil {
		return nil, err
	}
	return attempt.record(ctx, pvcs, Attempt.sameExpansion, func(d draft) {
		if nodeStepOwed(attempt.Claim, pv) {
			d.setPhase(nodePending)
			d.set(fileSystemPending, "", "Waiting for the node to expand the file system to "+attempt.Size.String())
			d.drop(controllerError)
			return
		}
		d.finishExpansion(size)
		d.Annotations = with(d.Annotations, noNodeStepAnnotation, "true")
	})
}

// FailExpansion records the driver's error, shortened, and returns the claim and the error's kind.
// It writes nothing if the call may still be running. It is superseded by any later attempt.
//
// RBAC: get on persistentvolumeclaims; patch on their status.
func FailExpansion(ctx context.Context, pvcs ClaimClient, attempt Attempt, driverErr error) (*corev1.PersistentVolumeClaim, FailureKind, error) {
	return attempt.failExpansion(ctx, pvcs, driverErr, Attempt.sameExpansionAttempt, func(d draft, kind FailureKind) {
		d.setError(controllerError, kind, driverErr)
		// If the volume covers a request for another size, the size cannot change. Saying that it may, by the
		// status or the conditions, would have NeedsSync queue the PVC after each failure.
		requested := d.Spec.Resources.Requests[storage]
		if attempt.Volume != nil && !requested.Equal(attempt.Size) && !less(attempt.Volume.Spec.Capacity[storage], requested) {
			return
		}
		if kind == Infeasible {
			d.setPhase(controllerInfeasible)
		}
		d.drop(resizing)
	})
}

// sameExpansion reports whether the controller is still expanding pvc to the attempt's size.
// A success counts for any attempt at that size.
func (a Attempt) sameExpansion(pvc *corev1.PersistentVolumeClaim) bool {
	p := phase(pvc)
	return (p == controllerInProgress || p == controllerInfeasible) && allocatedIs(pvc, a.Size) || a.sameExpansionAttempt(pvc)
}

// sameExpansionAttempt reports whether nothing has begun or ended on pvc since this attempt began.
func (a Attempt) sameExpansionAttempt(pvc *corev1.PersistentVolumeClaim) bool {
	return !a.Size.IsZero() && condition(pvc, resizing) != nil && a.unchanged(pvc, resizing) &&
		(phase(pvc) == controllerInProgress || phase(pvc) == "" && a.unchanged(pvc, fileSystemPending))
}

func allocatedIs(pvc *corev1.PersistentVolumeClaim, size resource.Quantity) bool {
	allocated, ok := pvc.Status.AllocatedResources[storage]
	return ok && allocated.Equal(size)
}
