package attach_test

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func exampleVolume() *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv-1"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: "disk-1"}
	return pv
}

func ExampleDeleteVAWithRV() {
	ctx, vas := context.Background(), fakeapi.New().Client().StorageV1().VolumeAttachments()
	seen, _ := attach.Create(ctx, vas, exampleVolume(), "node-1")

	// An attacher adds its finalizer after the controller has looked.
	current, _ := attach.BeginAttach(ctx, vas, seen, "i-1")

	fmt.Println("stale:", preconditions.IsStale(attach.DeleteVAWithRV(ctx, vas, seen)))
	fmt.Println("current:", attach.DeleteVAWithRV(ctx, vas, current))
	// Output:
	// stale: true
	// current: <nil>
}

func ExampleMarkUncertainOnDetachError() {
	ctx, vas := context.Background(), fakeapi.New().Client().StorageV1().VolumeAttachments()
	va, _ := attach.Create(ctx, vas, exampleVolume(), "node-1")
	va, _ = attach.BeginAttach(ctx, vas, va, "i-1")
	va, _ = attach.FinishAttach(ctx, vas, va, nil)
	fmt.Println(attach.StateOf(va))

	va, _ = attach.MarkUncertainOnDetachError(ctx, vas, va, errors.New("the backend timed out"))
	fmt.Println(attach.StateOf(va), "although status.attached is", va.Status.Attached)
	// Output:
	// attached
	// uncertain although status.attached is true
}
