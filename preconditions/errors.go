package preconditions

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
)

// ErrSuperseded is what a [Reapply] callback wraps when the object has moved on to another
// operation, so that the caller's result no longer belongs on it.
var ErrSuperseded = errors.New("superseded")

var errReplaced = errors.New("replaced by another object of the same name")

// IsStale reports whether the caller's copy was out of date. A write that is tried once also
// reports a replaced object as stale, since the server's response does not tell the two apart.
func IsStale(err error) bool { return object.Has(err, leaf(apierrors.IsConflict)) }

// IsGone reports whether the API server itself says that no object has the name. It is false for a
// proxy's 404. A client that is bound to the wrong namespace gets the same response as for an object
// that is gone.
func IsGone(err error) bool { return object.Missing(err) != "" }

// IsReplaced reports whether the name now belongs to an object with another UID.
func IsReplaced(err error) bool { return is(err, errReplaced) }

// IsSuperseded reports whether the object is the same, but the operation is no longer its current one.
func IsSuperseded(err error) bool { return is(err, ErrSuperseded) }

// IsNotSent reports whether a [Call] ended before it reached the driver. Retry with backoff.
func IsNotSent(err error) bool { return is(err, csi.ErrNotSent) }

func is(err, target error) bool {
	return object.Has(err, leaf(func(err error) bool { return errors.Is(err, target) }))
}

// leaf applies match only to errors that wrap nothing. Otherwise it would unwrap into a callback's error.
func leaf(match func(error) bool) func(error) bool {
	return func(err error) bool { return errors.Unwrap(err) == nil && match(err) }
}
