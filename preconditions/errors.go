package preconditions

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrSuperseded is what a [Reapply] callback wraps when the object has moved on to another
// operation, so that the caller's result no longer belongs on it.
var ErrSuperseded = errors.New("superseded")

var errReplaced = errors.New("replaced by another object of the same name")

// IsStale reports whether the caller's copy was out of date. A write that is tried once also
// reports a replaced object as stale, since the server's answer does not tell the two apart.
func IsStale(err error) bool { return apierrors.IsConflict(err) }

// IsGone reports whether no object has the name. A client that is bound to the wrong namespace
// gets the same answer.
func IsGone(err error) bool { return apierrors.IsNotFound(err) }

// IsReplaced reports whether the name now belongs to an object with another UID.
func IsReplaced(err error) bool { return errors.Is(err, errReplaced) }

// IsSuperseded reports whether the object is the same, but the operation is no longer its current one.
func IsSuperseded(err error) bool { return errors.Is(err, ErrSuperseded) }
