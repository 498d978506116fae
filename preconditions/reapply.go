package preconditions

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/object"
)

// maxAttempts bounds a loop of our own: client-go's retry.RetryOnConflict returns nil when a first attempt ends in
// context.DeadlineExceeded, so a write that timed out would count as made.
const maxAttempts = 10

// Reapply calls write with obj and, after each conflict, with a live copy, up to ten times in all.
// write makes one guarded write of its own fields, or returns an error that wraps [ErrSuperseded]
// if the copy shows that its operation is no longer the current one. write never sees another
// object of the same name: that is [IsReplaced].
//
// RBAC: get, and whatever write needs.
func Reapply[T metav1.Object](ctx context.Context, client Getter[T], obj T, write func(current T) (T, error)) (T, error) {
	var none T
	if err := object.Check(obj); err != nil {
		return none, err
	}
	if write == nil {
		return none, errors.New("reapply: the write function is nil")
	}
	for attempt := 1; ; attempt++ {
		written, err := write(obj)
		if !IsStale(err) || attempt == maxAttempts {
			return written, err
		}
		obj, err = Refresh(ctx, client, obj)
		if err != nil {
			return none, err
		}
	}
}

// Refresh returns the live copy of obj, with the same UID, or fails with [IsGone] or [IsReplaced].
//
// RBAC: get.
func Refresh[T metav1.Object](ctx context.Context, client Getter[T], obj T) (T, error) {
	var none, live T
	err := object.Check(obj)
	if err != nil {
		return none, err
	}
	err = ready(ctx, client != nil)
	if err == nil {
		live, err = object.Get(ctx, client.Get, obj.GetName())
	}
	if err == nil && live.GetUID() != obj.GetUID() {
		err = errReplaced
	}
	if err != nil {
		return none, fmt.Errorf("read %s: %w", object.Describe(obj), err)
	}
	return live, nil
}
