package controllerruntime_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/csistate/csistate/preconditions"
)

// patchStatus writes a change of status if old is still current.
func patchStatus(ctx context.Context, c client.Client, old, updated client.Object) error {
	data, err := preconditions.PatchBytes(old, updated)
	if err != nil {
		return err
	}
	return c.Status().Patch(ctx, updated, client.RawPatch(types.MergePatchType, data))
}

// remove deletes obj if it is still current.
func remove(ctx context.Context, c client.Client, obj client.Object) error {
	opts, err := preconditions.DeleteOptions(obj)
	if err != nil {
		return err
	}
	return c.Delete(ctx, obj, client.Preconditions(*opts.Preconditions))
}

func Example() {
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data", UID: "5f2c"}}
	ctx := context.Background()
	c := fake.NewClientBuilder().WithObjects(pvc).WithStatusSubresource(pvc).Build()
	_ = c.Get(ctx, client.ObjectKeyFromObject(pvc), pvc)

	bound := pvc.DeepCopy()
	bound.Status.Phase = corev1.ClaimBound
	fmt.Println("patch:", patchStatus(ctx, c, pvc, bound))
	fmt.Println("deleting the old copy is stale:", preconditions.IsStale(remove(ctx, c, pvc)))
	fmt.Println("deleting the new copy:", remove(ctx, c, bound))
	// Output:
	// patch: <nil>
	// deleting the old copy is stale: true
	// deleting the new copy: <nil>
}
