package resize

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// ReconcileModification makes one attempt at the modification that [PlanModification] asks for, in three
// requests. If the class is missing, it marks the PVC as pending: call it again when a class is created.
// A class of another driver is an error. Its errors and retries are as for [Resizer.ReconcileExpansion].
//
// RBAC: as for ReconcileExpansion.
func (r *Resizer) ReconcileModification(ctx context.Context, pvcs PVCClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Result, error) {
	o := operation{Resizer: r, pvcs: pvcs, pvs: pvs, pvc: pvc, pv: pv}
	if o.PrepareModify == nil || o.CachedClass == nil {
		return Result{}, errors.New("the Resizer needs PrepareModify and CachedClass")
	}
	if err := o.check(); err != nil {
		return Result{PVC: o.pvc}, err
	}
	if !owns(o.Driver, pvc, pv) {
		return o.idle(reasonOtherDriver, 0), nil
	}
	if o.pv.Spec.CSI == nil && PlanModification(o.pvc, o.pv, anyClass).Action == Call {
		return o.refuse(eventModifyFailed, reasonInTree, 0), nil
	}
	result, err := o.planAndModify(ctx)
	o.warn(o.pvc, eventModifyFailed, err)
	return result, err
}

func anyClass(string) bool { return true }

func (o operation) planAndModify(ctx context.Context) (Result, error) {
	class, err := o.class(PlanModification(o.pvc, o.pv, nil).Class)
	if err != nil {
		return Result{}, fmt.Errorf("modify %s: %w", object.Describe(o.pvc), err)
	}
	exists := func(string) bool { return class != nil }
	plan := PlanModification(o.pvc, o.pv, exists)
	left := o.slowRetryIn(o.pvc, modifying, modifyError)
	if left > 0 && modificationRepeats(o.pvc, plan) {
		return o.idle(reasonSlowRetry, left), nil
	}
	if plan.Action == Call {
		return o.attemptModification(ctx, plan, class.Parameters)
	}
	pvc, err := SkipModification(ctx, o.pvcs, o.pvc, o.pv, exists)
	switch {
	case err != nil:
	case plan.Action == Cancel:
		o.announce(pvc, eventModifyCanceled, "The PVC no longer asks for a class")
	case plan.Class != "":
		o.warn(pvc, eventModifyFailed, fmt.Errorf("the VolumeAttributesClass %q does not exist", plan.Class))
	}
	return Result{PVC: pvc, Plan: plan, Done: err == nil && plan.Action != Nothing}, err
}

func (o operation) attemptModification(ctx context.Context, plan Plan, parameters map[string]string) (Result, error) {
	var (
		attempt Attempt
		modify  ModifyFunc
	)
	err := preconditions.Call{
		Timeout: o.Timeout,
		Term:    o.Term,
		Prepare: func(ctx context.Context) (err error) {
			modify, err = o.PrepareModify(ctx, o.pvc, o.pv)
			return csi.Prepared(modify != nil, err)
		},
		Authorize: func(ctx context.Context) (err error) {
			attempt, err = BeginModification(ctx, o.pvcs, o.pvc, o.pv, anyClass)
			if err == nil {
				o.announce(attempt.PVC, eventModifying, applyingClass+" "+attempt.Class)
			}
			return err
		},
		Send: func(ctx context.Context) error { return modify(ctx, attempt, parameters) },
	}.Do(ctx)
	if preconditions.IsNotSent(err) {
		return Result{Plan: plan}, fmt.Errorf("modify %s: %w", object.Describe(o.pvc), err)
	}
	if err != nil {
		pvc, kind, recordErr := FailModification(ctx, o.pvcs, attempt, err)
		return Result{PVC: pvc, Plan: plan}, attempt.failed("modify", kind, err, recordErr)
	}
	pvc, err := FinishModification(ctx, o.pvcs, o.pvs, attempt)
	if err == nil {
		o.announce(pvc, eventModified, "Applied the class "+attempt.Class)
	}
	return Result{PVC: pvc, Plan: plan, Done: err == nil}, err
}

// class returns the class with this name, or nil if there is none.
func (r *Resizer) class(name string) (*storagev1.VolumeAttributesClass, error) {
	if name == "" {
		return nil, nil
	}
	switch class, err := r.CachedClass(name); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read VolumeAttributesClass %q: %w", name, object.Unrelated(err))
	case class != nil && class.DriverName != r.Driver:
		return nil, fmt.Errorf("VolumeAttributesClass %q belongs to the driver %q, not %q",
			name, class.DriverName, r.Driver)
	default:
		return class, nil
	}
}
