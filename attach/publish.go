package attach

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// Client is the part of a VolumeAttachment client that needs the RBAC verbs get and patch.
type Client = preconditions.GetPatcher[*storagev1.VolumeAttachment]

// BeginPublish authorizes a publish of volume to nodeID. In one write, which is tried once, it records
// the finalizer, the node ID, and what [RecordedPublish] returns; a node ID that va had before becomes
// an earlier one. Publish only if it succeeds, and pass its result to the next step. It refuses a
// terminating va, and fails if the server's response lacks the finalizer or the node ID.
//
// RBAC: patch on volumeattachments.
func BeginPublish(ctx context.Context, vas preconditions.Patcher[*storagev1.VolumeAttachment], va *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, nodeID string) (*storagev1.VolumeAttachment, error) {
	if err := object.Check(va); err != nil {
		return nil, err
	}
	if volume == nil || volume.VolumeHandle == "" {
		return nil, fmt.Errorf("attach %s: the volume has no CSI handle", object.Describe(va))
	}
	return beginPublish(ctx, vas, va, nodeID, recordOf(volume, recordedNodeIDs(va), nodeID, wasAttached(va)))
}

func beginPublish(ctx context.Context, vas preconditions.Patcher[*storagev1.VolumeAttachment], va *storagev1.VolumeAttachment, nodeID string, r *record) (*storagev1.VolumeAttachment, error) {
	switch {
	case nodeID == "":
		return nil, fmt.Errorf("attach %s: the node ID is empty", object.Describe(va))
	case !wanted(va):
		return nil, superseded(va, "it is being deleted")
	}
	if err := r.check(); err != nil {
		return nil, fmt.Errorf("attach %s: %w", object.Describe(va), err)
	}
	updated := va.DeepCopy()
	if !hasFinalizer(va) {
		updated.Finalizers = append(updated.Finalizers, Finalizer(va.Spec.Attacher))
	}
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, csi.NodeIDAnnotation, nodeID)
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, recordAnnotation, r.encode())
	written, err := preconditions.Patch(ctx, vas, va, updated)
	switch {
	case err != nil:
		return nil, err
	case !hasFinalizer(written):
		return nil, object.Undone(va, "the finalizer "+Finalizer(va.Spec.Attacher))
	case RecordedNodeID(written) != nodeID:
		return nil, object.Undone(va, "the annotation "+csi.NodeIDAnnotation)
	}
	return written, nil
}

// FinishAttach records a successful publish on the copy that [BeginPublish] returned. It replaces
// the attachment metadata whole and clears both errors. It reapplies after an unrelated edit. If
// the error is gone, replaced or superseded, it may be that no VolumeAttachment records the publish.
// [Attacher.Reconcile] rolls such a publish back.
//
// RBAC: get on volumeattachments; patch on volumeattachments/status.
func FinishAttach(ctx context.Context, vas Client, begun *storagev1.VolumeAttachment, metadata map[string]string) (*storagev1.VolumeAttachment, error) {
	const maxMetadata = 256 << 10
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		return nil, fmt.Errorf("%s: %w: %d bytes, and the server takes %d",
			object.Describe(begun), ErrMetadataTooLarge, size, maxMetadata)
	}
	written, err := recordStatus(ctx, vas, begun, func(va *storagev1.VolumeAttachment) error {
		if err := sameAttach(begun, va); err != nil {
			return err
		}
		va.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: metadata}
		return nil
	})
	if err == nil && !written.Status.Attached {
		return nil, object.Undone(begun, "status.attached")
	}
	return written, err
}

// ErrMetadataTooLarge is wrapped by the error of a [FinishAttach] with more than the server's
// 256 KiB of metadata. Pass that error to [FailAttach].
var ErrMetadataTooLarge = errors.New("the attachment metadata is too large")

// FailAttach records why an attach failed, shortened to fit, with the error's gRPC code if it has
// one. The finalizer stays, as the volume may be attached all the same. It reapplies after an
// unrelated edit, and is superseded by another attacher's success. It refuses an error that is
// [preconditions.IsNotSent].
//
// RBAC: get on volumeattachments; patch on volumeattachments/status.
func FailAttach(ctx context.Context, vas Client, begun *storagev1.VolumeAttachment, attachErr error) (*storagev1.VolumeAttachment, error) {
	if err := checkFailure(begun, "attach", attachErr); err != nil {
		return nil, err
	}
	return recordStatus(ctx, vas, begun, func(va *storagev1.VolumeAttachment) error {
		if err := sameAttach(begun, va); err != nil {
			return err
		}
		if StateOf(va) == Attached {
			return superseded(va, "it is attached")
		}
		va.Status.AttachError = volumeError(attachErr)
		return nil
	})
}

// sameAttach returns an error unless va is still in the attach that began with begun.
func sameAttach(begun, va *storagev1.VolumeAttachment) error {
	switch {
	case va.DeletionTimestamp != nil:
		return superseded(va, "it is being deleted")
	case hasFinalizer(va) != hasFinalizer(begun), RecordedNodeID(va) != RecordedNodeID(begun):
		return superseded(va, "its finalizer or node ID has changed")
	case va.Status.DetachError != nil && !equality.Semantic.DeepEqual(va.Status.DetachError, begun.Status.DetachError):
		return superseded(va, "an unpublish has been tried since")
	}
	return nil
}
