package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/preconditions"
)

const (
	driverName = "disk.example.com"
	namespace  = "default"
	nodeName   = "node-1"
	nodeID     = "machine-1"
)

func newNode() *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}} }

func newAttachment() *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "va"},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: driverName,
			NodeName: nodeName,
			Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: ptr.To("pv")},
		},
	}
}

// volumeSource returns the spec.csi of the PV that the VolumeAttachment names.
func volumeSource() *corev1.CSIPersistentVolumeSource {
	return &corev1.CSIPersistentVolumeSource{Driver: driverName, VolumeHandle: "pv"}
}

// getCached stands for a read from an informer's cache. The explorer may answer it with an older copy.
func getCached[T metav1.Object](ctx context.Context, client preconditions.Getter[T], name string) (T, error) {
	return client.Get(ctx, name, metav1.GetOptions{ResourceVersion: "0"})
}

// lookUp returns the server's copy of an object, or nil if there is none. It is for invariants and goals.
func lookUp[T metav1.Object](client preconditions.Getter[T], name string) (T, error) {
	obj, err := client.Get(context.Background(), name, metav1.GetOptions{})
	if preconditions.IsGone(err) {
		var none T
		return none, nil
	}
	return obj, err
}
