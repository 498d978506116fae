package resize

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// A FailureKind is what a driver's error says about its operation, and so how to retry.
type FailureKind int

const (
	// MayBeRunning is a timeout or the like, or any error without a gRPC code. Retry with backoff.
	MayBeRunning FailureKind = iota
	// Final means that the operation has stopped. Retry with backoff.
	Final
	// Infeasible means that the request cannot succeed as it is. Retry slowly.
	Infeasible
	// InUse means that the driver expands only a volume that is not published. Retry with backoff.
	InUse
)

func (k FailureKind) String() string {
	switch k {
	case Final:
		return "final"
	case Infeasible:
		return "infeasible"
	case InUse:
		return "in use"
	default:
		return "may still be running"
	}
}

// A Failure is a driver's error and its kind. Find it with errors.As.
type Failure struct {
	Kind FailureKind
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("%v (%v)", f.Err, f.Kind) }

func (f *Failure) Unwrap() error { return f.Err }

func expansionKind(err error) FailureKind {
	switch code := drivererr.CodeOf(err); {
	case errors.Is(err, ErrTooSmall):
		return Final
	case code == drivererr.InvalidArgument, code == drivererr.NotFound, code == drivererr.OutOfRange:
		return Infeasible
	case code == drivererr.FailedPrecondition:
		return InUse
	case code.Final():
		return Final
	}
	return MayBeRunning
}

func modificationKind(err error) FailureKind {
	switch code := drivererr.CodeOf(err); {
	case code == drivererr.InvalidArgument:
		return Infeasible
	case code.Final():
		return Final
	}
	return MayBeRunning
}

func (a Attempt) checkFail(driverErr error) error {
	if driverErr == nil {
		return fmt.Errorf("record a failure on %s: the error is nil", object.Describe(a.Claim))
	}
	if preconditions.IsNotSent(driverErr) {
		return fmt.Errorf("record a failure on %s: it is not the driver's: %w", object.Describe(a.Claim), driverErr)
	}
	return object.Check(a.Claim)
}

// failExpansion records the failure of an expansion, on the controller or on the node, once it is over.
func (a Attempt) failExpansion(ctx context.Context, pvcs ClaimClient, driverErr error, current stillCurrent, edit func(draft, FailureKind)) (*corev1.PersistentVolumeClaim, FailureKind, error) {
	kind := expansionKind(driverErr)
	if err := a.checkFail(driverErr); err != nil {
		return nil, kind, err
	}
	if kind == MayBeRunning {
		return a.Claim, kind, nil
	}
	pvc, err := a.record(ctx, pvcs, current, func(d draft) { edit(d, kind) })
	return pvc, kind, err
}

// failed returns the error of a composed operation: the driver's, and any from recording it.
func (a Attempt) failed(operation string, kind FailureKind, driverErr, recordErr error) error {
	failure := object.Unrelated(&Failure{Kind: kind, Err: object.Original(driverErr)})
	return errors.Join(fmt.Errorf("%s %s: %w", operation, object.Describe(a.Claim), failure), recordErr)
}
