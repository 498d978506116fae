package resize

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// PatchPVCStatusWithRV writes the changes from old to updated in the status, annotations and labels,
// removals included, and returns the server's copy. Any other change is an error before the
// request, since the server would drop a change to the spec silently. So is a size beyond an int64.
//
// It makes one request, even for no change, and that succeeds only if old is still current. On a
// conflict ([preconditions.IsStale]), read the PVC again and decide again.
//
// RBAC: patch on persistentvolumeclaims/status.
func PatchPVCStatusWithRV(ctx context.Context, pvcs preconditions.Patcher[*corev1.PersistentVolumeClaim], old, updated *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	if old != nil && updated != nil {
		err := cmp.Or(
			checkSizes(old.Status.Capacity, updated.Status.Capacity),
			checkSizes(old.Status.AllocatedResources, updated.Status.AllocatedResources),
		)
		if err != nil {
			return nil, fmt.Errorf("patch %s: %w", object.Describe(old), err)
		}
	}
	return preconditions.PatchStatus(ctx, pvcs, old, updated)
}

// checkSizes checks a storage size that has changed.
func checkSizes(old, updated corev1.ResourceList) error {
	if size := updated[storage]; !size.Equal(old[storage]) {
		return checkSize(size)
	}
	return nil
}
