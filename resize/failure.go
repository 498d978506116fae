package resize

import (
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
	// InUse means that the driver expands only a volume that is not published. The controller retries with
	// backoff. A node must not retry until the volume has been staged anew.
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
//
// The kind follows from the error's gRPC code, unless the caller's own function returns a Failure. So a
// driver can declare that its ResourceExhausted is [Final], which lets the user lower the request.
type Failure struct {
	Kind FailureKind
	Err  error
}

func (f *Failure) Error() string { return fmt.Sprintf("%v (%v)", f.Err, f.Kind) }

func (f *Failure) Unwrap() error { return f.Err }

// kindOf returns the kind that an error declares, or else the one that its code has.
func kindOf(err error, byCode func(error) FailureKind) FailureKind {
	var declared *Failure
	switch {
	case !errors.As(err, &declared):
		return byCode(err)
	case declared.Kind < Final || declared.Kind > InUse:
		return MayBeRunning
	}
	return declared.Kind
}

// driverError returns the driver's own error, without a Failure that directly wraps it.
func driverError(err error) error {
	err = object.Original(err)
	declared, ok := err.(*Failure) //nolint:errorlint // errors.As would drop any text around the Failure
	if ok && declared.Unwrap() != nil {
		return declared.Err
	}
	return err
}

// setError records a driver's error. The condition's reason is the name of its gRPC code. The plans read
// the kind from that reason, so if the caller declared another kind, it is the name of a code of that kind.
func (d draft) setError(t corev1.PersistentVolumeClaimConditionType, kind FailureKind, driverErr error) {
	code := drivererr.CodeOf(driverErr)
	switch {
	case kind == InUse:
		code = drivererr.FailedPrecondition
	case kind == MayBeRunning && code.Final():
		code = drivererr.None
	case kind != MayBeRunning && !code.Final(), code == drivererr.FailedPrecondition && t == controllerError:
		code = drivererr.Unknown
	}
	d.set(t, code.String(), drivererr.Message(driverError(driverErr)))
}

func expansionKind(err error) FailureKind {
	switch code := drivererr.CodeOf(err); {
	case isBadResponse(err):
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

func isBadResponse(err error) bool { return errors.Is(err, ErrTooSmall) || errors.Is(err, errTooLarge) }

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
		return fmt.Errorf("record a failure on %s: the error is nil", object.Describe(a.PVC))
	}
	if preconditions.IsNotSent(driverErr) {
		return fmt.Errorf("record a failure on %s: it is not the driver's: %w", object.Describe(a.PVC), driverErr)
	}
	return object.Check(a.PVC)
}

// failed returns the error of a reconcile: the driver's, and any from recording it.
func (a Attempt) failed(operation string, kind FailureKind, driverErr, recordErr error) error {
	failure := object.Unrelated(&Failure{Kind: kind, Err: driverError(driverErr)})
	return errors.Join(fmt.Errorf("%s %s: %w", operation, object.Describe(a.PVC), failure), recordErr)
}
