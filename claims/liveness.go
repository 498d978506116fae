package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// PodGone returns a [Config.Gone] for holders of the kind "Pod": pass it clientset.CoreV1().Pods.
// A Pod is gone once it has finished, or its UID no longer exists. One that is only terminating
// may still be writing. A holder of another kind, or without a namespace and UID, is an error.
//
// A Pod that is gone may still have its volume mounted, so set Config.InUse to [VolumeInUse] too.
//
// RBAC: get on pods.
func PodGone[C preconditions.Getter[*corev1.Pod]](pods func(namespace string) C) func(context.Context, Holder) (bool, error) {
	return func(ctx context.Context, holder Holder) (bool, error) {
		if pods == nil || holder.Namespace == "" {
			return false, fmt.Errorf("checking %v needs a Pod client and a namespace", holder)
		}
		return gone(ctx, pods(holder.Namespace), "Pod", holder, func(pod *corev1.Pod) bool {
			return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
		})
	}
}

// VolumeAttachmentGone returns a [Config.Gone] for holders of the kind "VolumeAttachment". One is
// gone once its UID no longer exists, or it is terminating and no longer has its attacher's finalizer.
// A holder of another kind, or without a UID, is an error.
//
// RBAC: get on volumeattachments.
func VolumeAttachmentGone(vas preconditions.Getter[*storagev1.VolumeAttachment]) func(context.Context, Holder) (bool, error) {
	return func(ctx context.Context, holder Holder) (bool, error) {
		return gone(ctx, vas, "VolumeAttachment", holder, func(va *storagev1.VolumeAttachment) bool {
			finalizer := csi.AttacherFinalizer(va.Spec.Attacher)
			return va.DeletionTimestamp != nil && !slices.Contains(va.Finalizers, finalizer)
		})
	}
}

// VolumeInUse returns a [Config.InUse] that reads the Node named by Claim.Node. The volume is in use
// while status.volumesInUse lists it, unless the Node is gone or has the out-of-service taint. A claim
// without a node name is an error.
//
// The kubelet also lists a volume that a new Pod is waiting for. So give Pods that may follow each
// other on a node the mode [SingleNode]: with [SingleWriter], each would wait for the other.
// For the same reason, a Pod on a machine that has taken the Node's name keeps the earlier machine's claim.
// If your machines reuse names, return false first when the CSINode has the node ID of another machine.
//
// RBAC: get on nodes.
func VolumeInUse(nodes preconditions.Getter[*corev1.Node], driver string) func(context.Context, string, Claim) (bool, error) {
	return func(ctx context.Context, volume string, claim Claim) (bool, error) {
		if err := csi.CheckDriverName(driver); err != nil {
			return true, err
		}
		if claim.Node == "" {
			return true, fmt.Errorf("the claim of %v has no node name", claim.Holder)
		}
		node, found, err := read(ctx, nodes, claim.Node)
		if err != nil {
			return true, fmt.Errorf("read Node %q: %w", claim.Node, err)
		}
		return found && csi.InUse(node, csi.UniqueName(driver, volume)), nil
	}
}

func gone[T metav1.Object](ctx context.Context, client preconditions.Getter[T], kind string, holder Holder, finished func(T) bool) (bool, error) {
	if holder.Kind != kind || holder.Name == "" || holder.UID == "" {
		return false, fmt.Errorf("%v is not a %s with a name and a UID", holder, kind)
	}
	obj, found, err := read(ctx, client, holder.Name)
	if err != nil {
		return false, fmt.Errorf("read %v: %w", holder, err)
	}
	return !found || obj.GetUID() != holder.UID || finished(obj), nil
}

func read[T metav1.Object](ctx context.Context, client preconditions.Getter[T], name string) (obj T, found bool, err error) {
	if client == nil {
		return obj, false, errors.New("the client is nil")
	}
	err = stopwatch.WithinLimit(ctx, func(ctx context.Context) (err error) {
		obj, err = object.Get(ctx, client.Get, name)
		return err
	})
	if preconditions.IsGone(err) {
		return obj, false, nil
	}
	return obj, err == nil, err
}
