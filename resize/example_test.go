package resize_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

func ExamplePatchPVCStatusWithRV() {
	ctx := context.Background()
	pvcs := fakeapi.New().Client().CoreV1().PersistentVolumeClaims("default")
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
	cached, _ := pvcs.Create(ctx, pvc, metav1.CreateOptions{})

	// The kubelet finishes an expansion.
	finished := cached.DeepCopy()
	finished.Status.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")}
	written, _ := resize.PatchPVCStatusWithRV(ctx, pvcs, cached, finished)
	fmt.Println("capacity:", written.Status.Capacity.Storage())

	// A resizer whose cache is behind tries to start it again.
	reopened := cached.DeepCopy()
	reopened.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue},
	}
	_, err := resize.PatchPVCStatusWithRV(ctx, pvcs, cached, reopened)
	fmt.Println("stale:", preconditions.IsStale(err))
	// Output:
	// capacity: 2Gi
	// stale: true
}
