package attach

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/preconditions"
)

// DeleteVAWithRV deletes va only if it is unchanged, so the delete cannot miss a finalizer that
// an attacher has just added and leave a disk attached with no VolumeAttachment.
//
// It makes one request. Already gone is success. On a conflict ([preconditions.IsStale]), read va
// again and decide again. After a success, finalizers may delay the deletion.
//
// RBAC: delete on volumeattachments.
func DeleteVAWithRV(ctx context.Context, vas preconditions.Deleter, va *storagev1.VolumeAttachment) error {
	if err := preconditions.Delete(ctx, vas, va); !preconditions.IsGone(err) {
		return err
	}
	return nil
}
