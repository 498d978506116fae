package preconditions

import (
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/internal/mergepatch"
	"github.com/csistate/csistate/internal/object"
)

// Patch writes the difference between old and updated, if old is still current, and returns the
// server's copy. It makes one request, even for no difference. A change to the status is an
// error, since the server would drop it silently.
//
// RBAC: patch.
func Patch[T metav1.Object](ctx context.Context, client Patcher[T], old, updated T) (T, error) {
	return send(ctx, client, old, updated, func(field string, _ bool) bool { return field != "status" })
}

// PatchStatus is [Patch] for the status subresource. A change outside the status is an error,
// except to the labels and annotations of a PersistentVolumeClaim, which the server keeps.
//
// RBAC: patch on the status subresource.
func PatchStatus[T metav1.Object](ctx context.Context, client Patcher[T], old, updated T) (T, error) {
	_, isPVC := metav1.Object(old).(*corev1.PersistentVolumeClaim)
	return send(ctx, client, old, updated, func(field string, inMetadata bool) bool {
		if inMetadata {
			return isPVC && (field == "labels" || field == "annotations")
		}
		return field == "status"
	}, "status")
}

// PatchBytes returns the guarded JSON merge patch from old to updated, for a client such as
// controller-runtime's. It cannot know which subresource the caller will send it to, so it does
// not check for changes that the server would drop there.
//
// It is right for any type that encodes as a JSON object, and fastest for the built-in kinds. As in
// any merge patch, a list is replaced whole, and a member that is null is removed. New text that is not
// valid UTF-8 is an error.
func PatchBytes[T metav1.Object](old, updated T) ([]byte, error) {
	return build(old, updated, func(string, bool) bool { return true })
}

// writable reports whether a request can change a top-level field, or a field of the metadata.
type writable func(field string, inMetadata bool) bool

func send[T metav1.Object](ctx context.Context, client Patcher[T], old, updated T, allowed writable, subresources ...string) (T, error) {
	var none T
	data, err := build(old, updated, allowed)
	if err != nil {
		return none, err
	}
	written := none
	err = ready(ctx, client != nil)
	if err == nil {
		written, err = client.Patch(ctx, old.GetName(), types.MergePatchType, data, metav1.PatchOptions{},
			subresources...)
	}
	if err != nil {
		return none, fmt.Errorf("patch %s: %w", object.Describe(old), object.About(old.GetName(), err))
	}
	return written, nil
}

func build[T metav1.Object](old, updated T, allowed writable) ([]byte, error) {
	if err := object.Check(old); err != nil {
		return nil, err
	}
	if object.IsNil(updated) || reflect.TypeOf(old) != reflect.TypeOf(updated) {
		return nil, fmt.Errorf("patch %s: the updated copy is nil or of another kind", object.Describe(old))
	}
	patch, err := mergepatch.Diff(old, updated)
	if err != nil {
		return nil, fmt.Errorf("patch %s: %w", object.Describe(old), err)
	}
	patch, _ = patch.Cut("apiVersion") // clients differ in whether they fill these two in
	patch, _ = patch.Cut("kind")
	patch, metadata := patch.Cut("metadata")
	metadata, _ = metadata.Cut("resourceVersion")

	for _, m := range patch {
		if !allowed(m.Name, false) {
			return nil, fmt.Errorf("patch %s: this request cannot change %s", object.Describe(old), m.Name)
		}
	}
	for _, m := range metadata {
		if !clientOwned(m.Name) || !allowed(m.Name, true) {
			return nil, fmt.Errorf("patch %s: this request cannot change metadata.%s", object.Describe(old), m.Name)
		}
	}
	metadata = append(metadata, mergepatch.String("uid", string(old.GetUID())))
	metadata = append(metadata, mergepatch.String("resourceVersion", old.GetResourceVersion()))
	return append(patch, mergepatch.Member{Name: "metadata", Nested: metadata}).Append(make([]byte, 0, 512)), nil
}

func clientOwned(metadataField string) bool {
	switch metadataField {
	case "labels", "annotations", "finalizers", "ownerReferences", "managedFields":
		return true
	}
	return false
}
