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

func ExampleAttacher() {
	ctx, client := context.Background(), fakeapi.New().Client()
	vas, pvs := client.StorageV1().VolumeAttachments(), client.CoreV1().PersistentVolumes()
	pv, _ := pvs.Create(ctx, exampleVolume(), metav1.CreateOptions{})
	csiNode := &storagev1.CSINode{Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "disk.example.com", NodeID: "i-1"}}}}

	attacher := &attach.Attacher{
		Driver: "disk.example.com", Attachments: vas, Volumes: pvs, Timeout: 15 * time.Second,
		// A sidecar passes its listers' Get methods.
		CachedAttachment: func(name string) (*storagev1.VolumeAttachment, error) { return vas.Get(ctx, name, metav1.GetOptions{}) },
		CachedVolume:     func(name string) (*corev1.PersistentVolume, error) { return pvs.Get(ctx, name, metav1.GetOptions{}) },
		CachedCSINode:    func(string) (*storagev1.CSINode, error) { return csiNode, nil },
		Publish: func(_ context.Context, volume *corev1.PersistentVolumeSpec, nodeID string) (map[string]string, error) {
			fmt.Println("publish", volume.CSI.VolumeHandle, "to", nodeID)
			return nil, nil
		},
		Unpublish: func(_ context.Context, volume *corev1.CSIPersistentVolumeSource, nodeID string) error {
			fmt.Println("unpublish", volume.VolumeHandle, "from", nodeID)
			return nil
		},
	}
	va, _ := attach.Create(ctx, vas, pv, "node-1")
	fmt.Println(attacher.Sync(ctx, va.Name))

	// The machine is replaced before the detach. The old one still has the disk.
	csiNode.Spec.Drivers[0].NodeID = "i-2"
	_ = vas.Delete(ctx, va.Name, metav1.DeleteOptions{})
	fmt.Println(attacher.Sync(ctx, va.Name))
	// Output:
	// publish disk-1 to i-1
	// <nil>
	// unpublish disk-1 from i-1
	// <nil>
}

func ExampleTracker() {
	ctx, nodes := context.Background(), fakeapi.New().Client().CoreV1().Nodes()
	_, _ = nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}, metav1.CreateOptions{})
	tracker, _ := attach.NewTracker("disk.example.com")
	at := attach.Attachment{Handle: "disk-1", Node: "node-1"}
	report := func() {
		node, _ := tracker.Report(ctx, nodes, at.Node)
		fmt.Println(tracker.State(at), "with", len(node.Status.VolumesAttached), "listed")
	}

	_ = tracker.BeginAttach(at, false)
	_ = tracker.FinishAttach(at)
	report()

	_ = tracker.MarkUncertainOnDetachError(at, errors.New("the backend timed out"))
	report()
	fmt.Println(tracker.BeginAttach(attach.Attachment{Handle: "disk-1", Node: "node-2"}, false))
	// Output:
	// attached with 1 listed
	// uncertain with 0 listed
	// attach "disk-1" to "node-2": the volume is in use: it may be attached to another node
}
