package resize

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// A Resizer is the part of a [Controller] that acts on one PVC, for a program that keeps informers and
// queues of its own. Such a program:
//
//  1. Calls [Resizer.ReconcileExpansion] and [Resizer.ReconcileModification] when [NeedsSync] or
//     [VolumeNeedsSync] says so, when the class that a PVC waits for is created, and again after an error or
//     [Result.RequeueAfter].
//  2. Sets Term under leader election.
//
// It keeps no state, and its methods may run at the same time, even on one PVC.
type Resizer struct {
	// Driver is the driver's name. Other drivers' volumes are ignored.
	Driver string

	// PrepareExpand and PrepareModify read any Secret, build the driver's request, and return the function that
	// sends it. That function makes no API request, returns the driver's error as it is, and may never be called.
	PrepareExpand func(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (ExpandFunc, error)
	PrepareModify func(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (ModifyFunc, error)
	// NodeOnly stands in for PrepareExpand for a driver that expands only on the node.
	NodeOnly bool
	// CachedClass reads a VolumeAttributesClass from a cache. A lister's Get method fits.
	CachedClass func(name string) (*storagev1.VolumeAttributesClass, error)

	// Translate, if set, returns the CSI form of a migrated in-tree PV, and must not change pv. It is called
	// if Kubernetes has named Driver on the PVC or the PV, and the functions that expand get what it
	// returns. Such a PV cannot be modified: the API server lets only a CSI volume have a class.
	Translate func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)

	// UsedByPod, if set, reports whether a Pod uses the PVC, from a cache. While one does, an expansion is
	// held back if the driver has refused it as [InUse], or if Offline says that it would. Queue the PVC when
	// the Pod stops.
	UsedByPod func(pvc *corev1.PersistentVolumeClaim) bool
	Offline   bool

	// Events, if set, gets Events on the PVC with external-resizer's reasons: when a call begins, when its
	// success is recorded, and for each error, even if the call may still be running.
	Events record.EventRecorder
	// SlowRetry is the wait before an infeasible size or class is tried again. Zero means five minutes.
	SlowRetry time.Duration

	// Timeout and Term, which may be nil, are those of each [preconditions.Call].
	Timeout time.Duration
	Term    *preconditions.Term
}

// An ExpandFunc calls ControllerExpandVolume, and returns its capacity_bytes and node_expansion_required.
type ExpandFunc = func(ctx context.Context, attempt Attempt) (size resource.Quantity, nodeExpansionRequired bool, err error)

// A ModifyFunc calls ControllerModifyVolume.
type ModifyFunc = func(ctx context.Context, attempt Attempt, parameters map[string]string) error

// An operation is the arguments of one reconcile.
type operation struct {
	*Resizer
	pvcs PVCClient
	pvs  VolumeClient
	pvc  *corev1.PersistentVolumeClaim
	pv   *corev1.PersistentVolume
}

func (o operation) check() error {
	switch {
	case o.pvcs == nil || o.pvs == nil:
		return errors.New("a client is nil")
	case o.Timeout <= 0:
		return fmt.Errorf("the Resizer's Timeout must be positive, not %v", o.Timeout)
	case o.SlowRetry < 0:
		return fmt.Errorf("the Resizer's SlowRetry must not be negative, as %v is", o.SlowRetry)
	case o.Offline && o.UsedByPod == nil:
		return errors.New("the Resizer needs UsedByPod for Offline")
	}
	return errors.Join(csi.CheckDriverName(o.Driver), object.Check(o.pvc, o.pv))
}

// idle returns the result of a reconcile that does nothing.
func (o operation) idle(why string, requeueAfter time.Duration) Result {
	return Result{PVC: o.pvc, Plan: Plan{Reason: why}, RequeueAfter: requeueAfter}
}

const (
	reasonOtherDriver  = "the volume is not this driver's"
	reasonSlowRetry    = "the last attempt was infeasible, and the request is the same"
	reasonUsedByPod    = "the driver expands only a volume that is not in use, and a Pod uses this one"
	reasonInTree       = "the volume is a migrated in-tree one, which cannot have a VolumeAttributesClass"
	reasonUntranslated = "the volume is a migrated in-tree one, and this resizer cannot translate it"
)

// Kubernetes names the driver of a migrated in-tree volume in these annotations.
const (
	resizerAnnotation    = "volume.kubernetes.io/storage-resizer" // on the PVC
	migratedToAnnotation = "pv.kubernetes.io/migrated-to"         // on the PV
)

// owns reports whether pv is a driver's, as a CSI volume or a migrated one.
func owns(driver string, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) bool {
	if pv.Spec.CSI != nil {
		return pv.Spec.CSI.Driver == driver
	}
	return pvc.Annotations[resizerAnnotation] == driver || pv.Annotations[migratedToAnnotation] == driver
}

// csiForm returns the PV as the caller's functions get it.
func (o operation) csiForm() (*corev1.PersistentVolume, error) {
	if o.pv.Spec.CSI != nil {
		return o.pv, nil
	}
	translated, err := o.Translate(o.pv)
	if err == nil && (translated == nil || translated.Spec.CSI == nil || translated.Spec.CSI.Driver != o.Driver) {
		err = fmt.Errorf("the result is not a volume of the driver %q", o.Driver)
	}
	if err != nil {
		return nil, fmt.Errorf("translate %s: %w", object.Describe(o.pv), err)
	}
	return translated, nil
}

// refuse returns the result for what this Resizer cannot do now, and records a warning Event.
func (o operation) refuse(event, why string, requeueAfter time.Duration) Result {
	o.warn(o.pvc, event, errors.New(why))
	return o.idle(why, requeueAfter)
}

// forDriver returns the attempt as the caller's function gets it.
func (a Attempt) forDriver(csiForm *corev1.PersistentVolume) Attempt {
	if a.Volume.Spec.CSI == nil {
		a.Volume = csiForm
	}
	return a
}
