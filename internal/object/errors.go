package object

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type unrelated struct{ err error }

func (u unrelated) Error() string { return fmt.Sprint(u.err) } // Sprint survives a nil pointer in an error

func (u unrelated) Unwrap() error { return u.err }

// Unrelated marks an error that is not about the caller's object, such as a callback's. Its text
// is the same, and errors.Is and errors.As still see it, but [Has] does not. Nil stays nil.
func Unrelated(err error) error {
	if err == nil {
		return nil
	}
	return unrelated{err}
}

// Original undoes [Unrelated].
func Original(err error) error {
	if u, ok := err.(unrelated); ok { //nolint:errorlint // only the outermost mark
		return u.err
	}
	return err
}

// Has reports whether match is true of an error in err's tree, outside those that are [Unrelated].
func Has(err error, match func(error) bool) bool {
	switch err := err.(type) { //nolint:errorlint // this is the walk
	case nil, unrelated:
		return false
	case interface{ Unwrap() error }:
		return match(err.(error)) || Has(err.Unwrap(), match)
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(err.Unwrap(), func(inner error) bool { return Has(inner, match) })
	default:
		return match(err)
	}
}

// Missing returns the name of the object that the API server itself says is not found, or "". A
// proxy's 404 has no Status, and that for an unknown resource names no object.
func Missing(err error) (name string) {
	Has(err, func(err error) bool {
		answer, ok := err.(apierrors.APIStatus)
		if !ok || apierrors.IsUnexpectedServerError(err) {
			return false
		}
		if status := answer.Status(); status.Reason == metav1.StatusReasonNotFound && status.Details != nil {
			name = status.Details.Name
		}
		return name != ""
	})
	return name
}

// About returns the error of a request for the object called name. A NotFound for any other, such
// as a webhook may give, is marked [Unrelated].
func About(name string, err error) error {
	if missing := Missing(err); missing != "" && missing != name {
		return Unrelated(err)
	}
	return err
}

// Get reads the live object called name. Its error goes through [About].
func Get[T metav1.Object](ctx context.Context, get func(context.Context, string, metav1.GetOptions) (T, error), name string) (T, error) {
	obj, err := get(ctx, name, metav1.GetOptions{})
	return obj, About(name, err)
}

// Undone returns the error for a write that the server accepted, but whose response lacks what.
func Undone(obj metav1.Object, what string) error {
	return fmt.Errorf("write %s: the server's response lacks %s: an admission webhook may have undone it",
		Describe(obj), what)
}
