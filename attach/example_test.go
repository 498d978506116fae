package attach_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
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
	ctx := context.Background()
	vas := fakeapi.New().Client().StorageV1().VolumeAttachments()
	pv := exampleVolume()
	seen, _ := attach.Create(ctx, vas, pv, "node-1")

	// An attacher adds its finalizer after the controller has looked.
	current, _ := attach.BeginPublish(ctx, vas, seen, pv.Spec.CSI, "i-1")

	fmt.Println("stale:", preconditions.IsStale(attach.DeleteVAWithRV(ctx, vas, seen)))
	fmt.Println("current:", attach.DeleteVAWithRV(ctx, vas, current))
	// Output:
	// stale: true
	// current: <nil>
}

func ExampleMarkUncertainOnDetachError() {
	ctx := context.Background()
	vas := fakeapi.New().Client().StorageV1().VolumeAttachments()
	pv := exampleVolume()
	va, _ := attach.Create(ctx, vas, pv, "node-1")
	va, _ = attach.BeginPublish(ctx, vas, va, pv.Spec.CSI, "i-1")
	va, _ = attach.FinishAttach(ctx, vas, va, nil)
	fmt.Println(attach.StateOf(va))

	va, _ = attach.MarkUncertainOnDetachError(ctx, vas, va, errors.New("the backend timed out"))
	fmt.Println(attach.StateOf(va), "although status.attached is", va.Status.Attached)
	// Output:
	// attached
	// uncertain although status.attached is true
}

func ExampleAttacher() {
	ctx := context.Background()
	client := fakeapi.New().Client()
	vas, pvs := client.StorageV1().VolumeAttachments(), client.CoreV1().PersistentVolumes()
	pv, _ := pvs.Create(ctx, exampleVolume(), metav1.CreateOptions{})
	csiNode := &storagev1.CSINode{}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: "disk.example.com", NodeID: "i-1"}}

	attacher := &attach.Attacher{
		Driver:      "disk.example.com",
		Attachments: vas,
		Volumes:     pvs,
		Timeout:     15 * time.Second,

		// A sidecar passes its listers' Get methods.
		CachedAttachment: func(name string) (*storagev1.VolumeAttachment, error) {
			return vas.Get(ctx, name, metav1.GetOptions{})
		},
		CachedVolume: func(name string) (*corev1.PersistentVolume, error) {
			return pvs.Get(ctx, name, metav1.GetOptions{})
		},
		CachedCSINode: func(string) (*storagev1.CSINode, error) { return csiNode, nil },

		// Each hook reads its Secret, and returns the function that makes the RPC.
		PreparePublish: func(
			context.Context, *storagev1.VolumeAttachment, *corev1.PersistentVolumeSpec, string,
		) (attach.PublishFunc, error) {
			return func(context.Context) (map[string]string, error) { return map[string]string{"lun": "3"}, nil }, nil
		},
		PrepareUnpublish: func(
			context.Context, *storagev1.VolumeAttachment, *corev1.CSIPersistentVolumeSource, string,
		) (attach.UnpublishFunc, error) {
			return func(context.Context) error { return nil }, nil
		},
	}
	reconcile := func(name string) {
		result, err := attacher.Reconcile(ctx, name)
		for _, step := range result.Steps {
			fmt.Printf("%s %q: %s\n", step.Action, step.NodeID, step.Reason)
		}
		if result.Idle != "" {
			fmt.Println("nothing to do:", result.Idle)
		}
		if err != nil || result.RequeueAfter > 0 { // a sidecar calls its queue's AddRateLimited or AddAfter
			fmt.Println("come back:", err, result.RequeueAfter)
		}
	}

	va, _ := attach.Create(ctx, vas, pv, "node-1")
	reconcile(va.Name)

	// A new node ID is no request to detach.
	csiNode.Spec.Drivers[0].NodeID = "i-2"
	reconcile(va.Name)

	// A delete is one. The volume is unpublished from both IDs.
	_ = vas.Delete(ctx, va.Name, metav1.DeleteOptions{})
	reconcile(va.Name)
	// Output:
	// ControllerPublishVolume "i-1": Wanted
	// MarkAttached "": Wanted
	// nothing to do: the volume is attached
	// ControllerUnpublishVolume "i-2": Terminating
	// ControllerUnpublishVolume "i-1": Terminating
	// MarkDetached "": Terminating
}

func ExampleTracker() {
	ctx := context.Background()
	api := fakeapi.New()
	client := api.Client()
	vas := client.StorageV1().VolumeAttachments()
	pvs, nodes := client.CoreV1().PersistentVolumes(), client.CoreV1().Nodes()
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "disk.example.com", VolumeHandle: "disk-1"}
	_ = api.Add(pv)

	// The previous leader asked for an attach, and stopped before it had ended.
	_, _ = attach.Create(ctx, vas, pv, "node-1")

	tracker, _, _ := attach.LoadTracker(ctx, vas, pvs, nodes, "disk.example.com")
	at := attach.Attachment{Handle: "disk-1", Node: "node-1"}
	fmt.Println(tracker.State(at))
	fmt.Println(tracker.Attach(ctx, vas, nodes, pv, "node-2"))
	fmt.Println(tracker.Detach(ctx, vas, nodes, at), tracker.State(at))
	// Output:
	// uncertain
	// attach "disk-1" to "node-2": the volume is in use: it may be attached to another node
	// <nil> detached
}
