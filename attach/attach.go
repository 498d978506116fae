package attach

import (
	"context"
	"errors"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// Client is the part of a VolumeAttachment client that needs the RBAC verbs get and patch.
type Client = preconditions.GetPatcher[*storagev1.VolumeAttachment]

// BeginAttach authorises a publish to nodeID: it records the finalizer and the node ID in one
// write, which is tried once. Publish only if it succeeds, and pass its result to the next step.
// It refuses a terminating va, and one that still owes an unpublish from another node ID.
//
// RBAC: patch on volumeattachments.
func BeginAttach(ctx context.Context, vas preconditions.Patcher[*storagev1.VolumeAttachment], va *storagev1.VolumeAttachment, nodeID string) (*storagev1.VolumeAttachment, error) {
	if err := object.Check(va); err != nil {
		return nil, err
	}
	switch recorded := RecordedNodeID(va); {
	case nodeID == "":
		return nil, fmt.Errorf("attach %s: the node ID is empty", object.Describe(va))
	case va.DeletionTimestamp != nil:
		return nil, superseded(va, "it is being deleted")
	case recorded != "" && recorded != nodeID:
		return nil, fmt.Errorf("attach %s to %q: it still owes an unpublish from %q", object.Describe(va), nodeID, recorded)
	}
	return recordNodeID(ctx, vas, va, nodeID)
}

func recordNodeID(ctx context.Context, vas preconditions.Patcher[*storagev1.VolumeAttachment], va *storagev1.VolumeAttachment, nodeID string) (*storagev1.VolumeAttachment, error) {
	updated := va.DeepCopy()
	if !owesUnpublish(va) {
		updated.Finalizers = append(updated.Finalizers, Finalizer(va.Spec.Attacher))
	}
	metav1.SetMetaDataAnnotation(&updated.ObjectMeta, nodeIDAnnotation, nodeID)
	return preconditions.Patch(ctx, vas, va, updated)
}

// FinishAttach records a successful publish on the copy that [BeginAttach] returned. It replaces
// the attachment metadata whole and clears both errors. It reapplies after an unrelated edit. If
// the error is gone, replaced or superseded, the publish may be on no record and need undoing, as
// [Attacher.Sync] does.
//
// RBAC: get on volumeattachments; patch on volumeattachments/status.
func FinishAttach(ctx context.Context, vas Client, begun *storagev1.VolumeAttachment, metadata map[string]string) (*storagev1.VolumeAttachment, error) {
	const maxMetadata = 256 << 10
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		return nil, fmt.Errorf("%s: %w: %d bytes, and the server takes %d", object.Describe(begun), ErrMetadataTooLarge, size, maxMetadata)
	}
	return recordStatus(ctx, vas, begun, func(va *storagev1.VolumeAttachment) error {
		if err := sameAttach(begun, va); err != nil {
			return err
		}
		va.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: metadata}
		return nil
	})
}

// ErrMetadataTooLarge is wrapped by the error of a [FinishAttach] with more than the server's
// 256 KiB of metadata. Pass that error to [FailAttach].
var ErrMetadataTooLarge = errors.New("the attachment metadata is too large")

// FailAttach records why an attach failed, shortened to fit, with the error's gRPC code if it has
// one. The finalizer stays, as the volume may be attached all the same. It reapplies after an
// unrelated edit, and is superseded by another attacher's success.
//
// RBAC: get on volumeattachments; patch on volumeattachments/status.
func FailAttach(ctx context.Context, vas Client, begun *storagev1.VolumeAttachment, attachErr error) (*storagev1.VolumeAttachment, error) {
	if attachErr == nil {
		return nil, fmt.Errorf("record a failed attach on %s: the error is nil", object.Describe(begun))
	}
	return recordStatus(ctx, vas, begun, func(va *storagev1.VolumeAttachment) error {
		if err := sameAttach(begun, va); err != nil {
			return err
		}
		if StateOf(va) == Attached {
			return superseded(va, "it is attached")
		}
		va.Status.AttachError = volumeError(attachErr)
		if code := drivererr.CodeOf(attachErr); code != drivererr.None {
			va.Status.AttachError.ErrorCode = ptr.To(int32(code))
		}
		return nil
	})
}

// sameAttach returns an error unless va is still in the attach that began with begun.
func sameAttach(begun, va *storagev1.VolumeAttachment) error {
	switch {
	case va.DeletionTimestamp != nil:
		return superseded(va, "it is being deleted")
	case owesUnpublish(va) != owesUnpublish(begun), RecordedNodeID(va) != RecordedNodeID(begun):
		return superseded(va, "its finalizer or node ID has changed")
	case va.Status.DetachError != nil && !equality.Semantic.DeepEqual(va.Status.DetachError, begun.Status.DetachError):
		return superseded(va, "an unpublish has been tried since")
	}
	return nil
}
