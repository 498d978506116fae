package resize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// ReconcileOnNode does what the kubelet does around NodeExpandVolume, which expand calls. has is the size
// that the volume had on this node when it was last mounted or expanded here.
//
//  1. If the PVC awaits the node, it runs the node's steps around the call.
//  2. If another node has finished a ReadWriteMany PVC at more than has, it makes the call and writes
//     nothing, unless the PVC says that the driver needs no node step.
//
// Pass a pv that was read after pvc. The timeout is that of a [preconditions.Call]. Read any Secret
// beforehand, not in expand. A driver's error comes back as a [*Failure]. CSI forbids a retry after the
// kind [InUse] until the volume has been staged anew; retry any other error with backoff.
//
// RBAC: get on persistentvolumeclaims; patch on their status. A kubelet has both.
func ReconcileOnNode(ctx context.Context, pvcs ClaimClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
	has resource.Quantity, timeout time.Duration, expand func(ctx context.Context, size resource.Quantity) error,
) (Result, error) {
	if err := object.Check(pvc, pv); err != nil {
		return Result{}, err
	}
	if expand == nil || timeout <= 0 {
		return Result{}, errors.New("expanding on the node needs a function and a positive timeout")
	}
	first, idle := awaitsNode(pvc), ""
	if !first {
		idle = whyNoLaterNodeStep(pvc, pv, has)
	}
	if idle != "" {
		return Result{Claim: pvc, Plan: Plan{Reason: idle}}, nil
	}

	// A PVC's capacity never falls, so even a stale copy authorises a later node's call.
	attempt := Attempt{Claim: pvc, Volume: pv, Size: pvc.Status.Capacity[storage].DeepCopy()}
	err := preconditions.Call{
		Timeout: timeout,
		Authorize: func(ctx context.Context) (err error) {
			if first {
				attempt, err = BeginNodeExpansion(ctx, pvcs, pvc, pv)
			}
			return err
		},
		Send: func(ctx context.Context) error { return expand(ctx, attempt.Size) },
	}.Do(ctx)
	if preconditions.IsNotSent(err) {
		return Result{}, fmt.Errorf("expand the file system of %s: %w", object.Describe(pvc), err)
	}

	result := Result{Claim: attempt.Claim, Plan: Plan{Action: Call, Size: attempt.Size, Reason: "this node has yet to expand the volume"}}
	switch {
	case err != nil:
		kind, recordErr := kindOf(err, expansionKind), error(nil)
		if first {
			result.Claim, kind, recordErr = FailNodeExpansion(ctx, pvcs, attempt, err)
		}
		return result, attempt.failed("expand the file system of", kind, err, recordErr)
	case first:
		result.Claim, err = FinishNodeExpansion(ctx, pvcs, attempt)
		if isShared(pvc) && preconditions.IsSuperseded(err) { // another node was quicker
			result.Claim, err = attempt.Claim, nil
		}
	}
	result.Done = err == nil
	return result, err
}

// ExpandOnNode is [ReconcileOnNode] for a caller that does not know the volume's size on its node, and
// returns only the latest copy of the PVC. So it makes the call each time for a ReadWriteMany PVC that has
// status.allocatedResources, and for no later node on a server that drops that field, such as 1.29.
//
// RBAC: as for ReconcileOnNode.
func ExpandOnNode(ctx context.Context, pvcs ClaimClient, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
	timeout time.Duration, expand func(ctx context.Context, size resource.Quantity) error,
) (*corev1.PersistentVolumeClaim, error) {
	var has resource.Quantity
	if pvc != nil && pvc.Status.AllocatedResources.Storage().IsZero() { // it was never expanded
		has = pvc.Status.Capacity[storage]
	}
	result, err := ReconcileOnNode(ctx, pvcs, pvc, pv, has, timeout, expand)
	return result.Claim, err
}

func isShared(pvc *corev1.PersistentVolumeClaim) bool {
	return slices.Contains(pvc.Spec.AccessModes, corev1.ReadWriteMany)
}

// whyNoLaterNodeStep returns why a PVC that does not await the node needs no call on this one, or "".
func whyNoLaterNodeStep(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, has resource.Quantity) string {
	switch {
	case !isShared(pvc), phase(pvc) != "":
		return "the PVC does not await the node"
	case metav1.HasAnnotation(pvc.ObjectMeta, noNodeStepAnnotation):
		return "the driver needs no node step"
	case !less(has, pvc.Status.Capacity[storage]):
		return "this node has the PVC's capacity"
	}
	return unbound(pvc, pv)
}
