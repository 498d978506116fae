package preconditions

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/object"
)

// Delete deletes obj if it is still current. It makes one request. Finalizers may delay the deletion
// after it has returned nil. An object that is already gone is an error ([IsGone]).
//
// RBAC: delete.
func Delete(ctx context.Context, client Deleter, obj metav1.Object) error {
	opts, err := DeleteOptions(obj)
	if err != nil {
		return err
	}
	err = ready(ctx, client != nil)
	if err == nil {
		err = client.Delete(ctx, obj.GetName(), opts)
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", object.Describe(obj), object.About(obj.GetName(), err))
	}
	return nil
}

// DeleteOptions returns the options that guard a delete of obj, for a client such as
// controller-runtime's.
func DeleteOptions(obj metav1.Object) (metav1.DeleteOptions, error) {
	if err := object.Check(obj); err != nil {
		return metav1.DeleteOptions{}, err
	}
	var guard metav1.Preconditions
	guard.UID = ptr.To(obj.GetUID())
	// The UID is not enough: the server looks at the finalizers and removes the object in two
	// steps, and only the resourceVersion notices a finalizer that arrives between them.
	guard.ResourceVersion = ptr.To(obj.GetResourceVersion())
	return metav1.DeleteOptions{Preconditions: &guard}, nil
}
