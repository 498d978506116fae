package preconditions

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/csistate/csistate/internal/object"
)

// Object is a Kubernetes object that can be copied, such as *corev1.PersistentVolume.
type Object interface {
	metav1.Object
	runtime.Object
}

// AddFinalizer makes sure that obj has the finalizer once, leaves the others alone, and returns
// the server's copy. It reapplies after a conflict. If the object is terminating without the
// finalizer, the error is [IsSuperseded]. A response without the finalizer is an error too.
//
// RBAC: get, patch.
func AddFinalizer[T Object](ctx context.Context, client GetPatcher[T], obj T, finalizer string) (T, error) {
	return editFinalizers(ctx, client, obj, finalizer, func(updated T) error {
		if slices.Contains(updated.GetFinalizers(), finalizer) {
			return nil
		}
		if updated.GetDeletionTimestamp() != nil {
			return fmt.Errorf("add finalizer to %s: %w: it is being deleted", object.Describe(obj), ErrSuperseded)
		}
		updated.SetFinalizers(append(updated.GetFinalizers(), finalizer))
		return nil
	})
}

// RemoveFinalizer removes the finalizer from obj, leaves the others alone, and returns the
// server's copy. It reapplies after a conflict. If that copy is terminating and has no finalizers,
// the object is gone. An object that was gone beforehand is an error ([IsGone]).
//
// RBAC: get, patch.
func RemoveFinalizer[T Object](ctx context.Context, client GetPatcher[T], obj T, finalizer string) (T, error) {
	return editFinalizers(ctx, client, obj, finalizer, func(updated T) error {
		updated.SetFinalizers(slices.DeleteFunc(updated.GetFinalizers(), func(f string) bool { return f == finalizer }))
		return nil
	})
}

func editFinalizers[T Object](ctx context.Context, client GetPatcher[T], obj T, finalizer string, edit func(T) error) (T, error) {
	var none T
	if problems := validation.IsQualifiedName(finalizer); len(problems) > 0 {
		return none, fmt.Errorf("finalizer %q: %s", finalizer, strings.Join(problems, "; "))
	}
	return Reapply(ctx, client, obj, func(current T) (T, error) {
		updated := current.DeepCopyObject().(T)
		if err := edit(updated); err != nil {
			return none, err
		}
		written, err := Patch(ctx, client, current, updated)
		if err != nil {
			return none, err
		}
		wanted := slices.Contains(updated.GetFinalizers(), finalizer)
		if slices.Contains(written.GetFinalizers(), finalizer) != wanted {
			return none, object.Undone(obj, "the change to the finalizer "+finalizer)
		}
		return written, nil
	})
}
