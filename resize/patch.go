package resize

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/preconditions"
)

// PatchPVCStatusWithRV writes the changes from old to updated in the status, annotations and labels,
// removals included, and returns the server's copy. Any other change is an error before the
// request, since the server would drop a change to the spec silently.
//
// It makes one request, even for no change, and that succeeds only if old is still current. On a
// conflict ([preconditions.IsStale]), read the claim again and decide again.
//
// RBAC: patch on persistentvolumeclaims/status.
func PatchPVCStatusWithRV(ctx context.Context, pvcs preconditions.Patcher[*corev1.PersistentVolumeClaim], old, updated *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	return preconditions.PatchStatus(ctx, pvcs, old, updated)
}
