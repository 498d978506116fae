package resize

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// ReconcileExpansion makes one attempt at the expansion that [PlanExpansion] asks for, in three requests.
// If none is due, it calls [DropPreResizeCapacity]. A size that was infeasible waits for SlowRetry,
// unless the request has changed since it was tried.
//
// A driver's error comes back as a [*Failure], and a call that was not sent as [preconditions.IsNotSent].
// Reconcile again after an error, with backoff, and after [Result.RequeueAfter].
//
// RBAC: get and patch on persistentvolumes; get on persistentvolumeclaims; patch on their status.
func (r *Resizer) ReconcileExpansion(ctx context.Context, pvcs PVCClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Result, error) {
	o := operation{Resizer: r, pvcs: pvcs, pvs: pvs, pvc: pvc, pv: pv}
	if (o.PrepareExpand != nil) == o.NodeOnly {
		return Result{}, errors.New("the Resizer needs either PrepareExpand or NodeOnly")
	}
	if err := o.check(); err != nil {
		return Result{PVC: o.pvc}, err
	}
	if !owns(o.Driver, pvc, pv) {
		return o.idle(reasonOtherDriver, 0), nil
	}
	plan := PlanExpansion(o.pvc, o.pv, o.NodeOnly)
	if plan.Action != Call {
		_, err := DropPreResizeCapacity(ctx, o.pvs, o.pvc, o.pv)
		return Result{PVC: o.pvc, Plan: plan}, err
	}
	if o.pv.Spec.CSI == nil && o.Translate == nil {
		return o.refuse(eventExpandFailed, reasonUntranslated, 0), nil
	}
	left := o.slowRetryIn(o.pvc, resizing, controllerError, nodeError)
	if left > 0 && expansionRepeats(o.pvc, plan) {
		return o.idle(reasonSlowRetry, left), nil
	}
	if o.heldBackByPod() {
		return o.refuse(eventExpandFailed, reasonUsedByPod, o.slowRetry()), nil
	}

	result, err := o.attemptExpansion(ctx, plan)
	o.warn(o.pvc, eventExpandFailed, err)
	return result, err
}

// heldBackByPod reports whether the driver would refuse to expand the volume because a Pod uses it.
func (o operation) heldBackByPod() bool {
	failure := condition(o.pvc, controllerError)
	refused := failure != nil && drivererr.Named(failure.Reason) == drivererr.FailedPrecondition
	return !o.NodeOnly && o.UsedByPod != nil && (o.Offline || refused) && o.UsedByPod(o.pvc)
}

func (o operation) attemptExpansion(ctx context.Context, plan Plan) (Result, error) {
	var (
		attempt               Attempt
		csiForm               *corev1.PersistentVolume
		size                  resource.Quantity
		nodeExpansionRequired bool
		expand                ExpandFunc
	)
	err := preconditions.Call{
		Timeout: o.Timeout,
		Term:    o.Term,
		Prepare: func(ctx context.Context) (err error) {
			csiForm, err = o.csiForm()
			if err != nil || o.NodeOnly {
				return err
			}
			expand, err = o.PrepareExpand(ctx, o.pvc, csiForm)
			return csi.Prepared(expand != nil, err)
		},
		Authorize: func(ctx context.Context) (err error) {
			attempt, err = BeginExpansion(ctx, o.pvcs, o.pvs, o.pvc, o.pv, o.NodeOnly)
			if err == nil {
				o.announce(attempt.PVC, eventExpanding, "Expanding to "+attempt.Size.String())
			}
			return err
		},
		Send: func(ctx context.Context) (err error) {
			if o.NodeOnly {
				size, nodeExpansionRequired = attempt.Size, true
				return nil
			}
			size, nodeExpansionRequired, err = expand(ctx, attempt.forDriver(csiForm))
			return err
		},
	}.Do(ctx)
	switch {
	case preconditions.IsSuperseded(err):
		return o.idle("the live volume shows that no call is due", 0), nil
	case preconditions.IsNotSent(err):
		return Result{Plan: plan}, fmt.Errorf("expand %s: %w", object.Describe(o.pvc), err)
	}

	plan.Size = attempt.Size
	if err == nil {
		var pvc *corev1.PersistentVolumeClaim
		pvc, err = FinishExpansion(ctx, o.pvcs, o.pvs, attempt, size, nodeExpansionRequired)
		if err == nil {
			o.announceExpansion(pvc)
		}
		if !isBadResponse(err) {
			return Result{PVC: pvc, Plan: plan, Done: err == nil}, err
		}
	}
	pvc, kind, recordErr := FailExpansion(ctx, o.pvcs, attempt, err)
	return Result{PVC: pvc, Plan: plan}, attempt.failed("expand", kind, err, recordErr)
}

func (o operation) announceExpansion(pvc *corev1.PersistentVolumeClaim) {
	if awaitsNode(pvc) {
		o.announce(pvc, eventNodeRequired, "The node must expand the file system")
	} else {
		o.announce(pvc, eventExpanded, "Expanded to "+pvc.Status.Capacity.Storage().String())
	}
}
