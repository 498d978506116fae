package resize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// A Resizer runs the controller's steps in the safe order around a driver's calls. It keeps no
// state, and its methods may run at the same time, even on one claim.
type Resizer struct {
	// Driver is the driver's name. Other drivers' volumes are ignored.
	Driver string

	// ExpandVolume calls the driver, and returns its answer or its error as it is.
	ExpandVolume ExpandFunc
	// NodeOnly stands in for ExpandVolume for a driver that expands only on the node.
	NodeOnly bool

	// ModifyVolume calls the driver, and returns its error as it is.
	ModifyVolume ModifyFunc
	// CachedClass reads from a cache. A lister's Get method fits.
	CachedClass func(name string) (*storagev1.VolumeAttributesClass, error)

	// PrepareExpand and PrepareModify stand in for ExpandVolume and ModifyVolume, for a call that
	// needs a Secret or another request. Each makes its requests and returns the call, before any write.
	PrepareExpand func(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (ExpandFunc, error)
	PrepareModify func(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (ModifyFunc, error)

	// Timeout and Term, which may be nil, are those of each [preconditions.Call].
	Timeout time.Duration
	Term    *preconditions.Term
}

// An ExpandFunc calls ControllerExpandVolume.
type ExpandFunc = func(ctx context.Context, attempt Attempt) (size resource.Quantity, nodeStep bool, err error)

// A ModifyFunc calls ControllerModifyVolume.
type ModifyFunc = func(ctx context.Context, attempt Attempt, parameters map[string]string) error

// Expand makes one attempt at the expansion that [PlanExpansion] asks for, in three requests, and
// returns the latest copy of the claim. If none is due, it calls [DropPreResizeCapacity]. A driver's
// error comes back as a [*Failure], and a call that was not sent as [preconditions.IsNotSent].
// Retry any error with backoff; the claim may then be nil.
//
// RBAC: get and patch on persistentvolumes; get on persistentvolumeclaims; patch on their status.
func (r Resizer) Expand(ctx context.Context, pvcs ClaimClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	if !exactlyOne(r.ExpandVolume != nil, r.NodeOnly, r.PrepareExpand != nil) {
		return nil, errors.New("the Resizer needs either ExpandVolume or NodeOnly, or PrepareExpand alone")
	}
	if ours, err := r.owns(pvcs, pvs, pvc, pv); !ours {
		return pvc, err
	}
	if PlanExpansion(pvc, pv, r.NodeOnly).Action != Call {
		_, err := DropPreResizeCapacity(ctx, pvs, pvc, pv)
		return pvc, err
	}

	var (
		attempt  Attempt
		size     resource.Quantity
		nodeStep bool
	)
	expand := r.ExpandVolume
	if r.NodeOnly {
		expand = leaveToTheNode
	}
	err := preconditions.Call{
		Timeout: r.Timeout,
		Term:    r.Term,
		Prepare: func(ctx context.Context) (err error) {
			if expand == nil {
				expand, err = r.PrepareExpand(ctx, pvc, pv)
			}
			return csi.Prepared(expand != nil, err)
		},
		Authorize: func(ctx context.Context) (err error) {
			attempt, err = BeginExpansion(ctx, pvcs, pvs, pvc, pv, r.NodeOnly)
			return err
		},
		Send: func(ctx context.Context) (err error) {
			size, nodeStep, err = expand(ctx, attempt)
			return err
		},
	}.Do(ctx)
	switch {
	case preconditions.IsSuperseded(err): // the live volume shows that none is due
		return pvc, nil
	case preconditions.IsNotSent(err):
		return nil, fmt.Errorf("expand %s: %w", object.Describe(pvc), err)
	}
	if err == nil {
		if pvc, err = FinishExpansion(ctx, pvcs, pvs, attempt, size, nodeStep); !errors.Is(err, ErrTooSmall) {
			return pvc, err
		}
	}
	pvc, kind, recordErr := FailExpansion(ctx, pvcs, attempt, err)
	return pvc, attempt.failed("expand", kind, err, recordErr)
}

func leaveToTheNode(_ context.Context, a Attempt) (size resource.Quantity, nodeStep bool, err error) { //nolint:unparam // it is an ExpandFunc
	return a.Size, true, nil
}

// Modify makes one attempt at the modification that [PlanModification] asks for, in three requests,
// and returns what [Resizer.Expand] would. If the class is missing, it marks the claim as pending:
// call it again when a class is created.
//
// RBAC: as for [Resizer.Expand].
func (r Resizer) Modify(ctx context.Context, pvcs ClaimClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	if !exactlyOne(r.ModifyVolume != nil, r.PrepareModify != nil) || r.CachedClass == nil {
		return nil, errors.New("the Resizer needs ModifyVolume and CachedClass, or PrepareModify and CachedClass")
	}
	if ours, err := r.owns(pvcs, pvs, pvc, pv); !ours {
		return pvc, err
	}
	class, err := r.class(PlanModification(pvc, pv, nil).Class)
	if err != nil {
		return nil, fmt.Errorf("modify %s: %w", object.Describe(pvc), err)
	}
	exists := func(string) bool { return class != nil }
	if PlanModification(pvc, pv, exists).Action != Call {
		return SkipModification(ctx, pvcs, pvc, pv, exists)
	}

	var attempt Attempt
	modify := r.ModifyVolume
	err = preconditions.Call{
		Timeout: r.Timeout,
		Term:    r.Term,
		Prepare: func(ctx context.Context) (err error) {
			if modify == nil {
				modify, err = r.PrepareModify(ctx, pvc, pv)
			}
			return csi.Prepared(modify != nil, err)
		},
		Authorize: func(ctx context.Context) (err error) {
			attempt, err = BeginModification(ctx, pvcs, pvc, pv, exists)
			return err
		},
		Send: func(ctx context.Context) error { return modify(ctx, attempt, class.Parameters) },
	}.Do(ctx)
	if preconditions.IsNotSent(err) {
		return nil, fmt.Errorf("modify %s: %w", object.Describe(pvc), err)
	}
	if err != nil {
		pvc, kind, recordErr := FailModification(ctx, pvcs, attempt, err)
		return pvc, attempt.failed("modify", kind, err, recordErr)
	}
	return FinishModification(ctx, pvcs, pvs, attempt)
}

// class returns the class with this name, or nil if there is none.
func (r Resizer) class(name string) (*storagev1.VolumeAttributesClass, error) {
	if name == "" {
		return nil, nil
	}
	switch class, err := r.CachedClass(name); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read VolumeAttributesClass %q: %w", name, object.Unrelated(err))
	case class != nil && class.DriverName != r.Driver:
		return nil, fmt.Errorf("VolumeAttributesClass %q belongs to the driver %q, not %q", name, class.DriverName, r.Driver)
	default:
		return class, nil
	}
}

// owns checks the arguments, and reports whether pv is this driver's.
func (r Resizer) owns(pvcs ClaimClient, pvs VolumeClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (bool, error) {
	if pvcs == nil || pvs == nil {
		return false, errors.New("a client is nil")
	}
	if r.Timeout <= 0 {
		return false, fmt.Errorf("the Resizer's Timeout must be positive, not %v", r.Timeout)
	}
	if err := errors.Join(csi.CheckDriverName(r.Driver), object.Check(pvc, pv)); err != nil {
		return false, err
	}
	return pv.Spec.CSI != nil && pv.Spec.CSI.Driver == r.Driver, nil
}

func exactlyOne(set ...bool) bool {
	first := slices.Index(set, true)
	return first >= 0 && !slices.Contains(set[first+1:], true)
}
