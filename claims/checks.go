package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/claims/internal/groupwrite"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// PodGone returns a [Config.Gone] for holders of the kind "Pod": pass it clientset.CoreV1().Pods.
// A Pod is gone once it has finished, or its UID no longer exists. One that is only terminating
// may still be writing. A holder of another kind, or without a namespace and UID, is an error.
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
		return gone(ctx, vas, attachmentKind, holder, detached)
	}
}

const attachmentKind = "VolumeAttachment"

func hasFinalizer(va *storagev1.VolumeAttachment) bool {
	return slices.Contains(va.Finalizers, csi.AttacherFinalizer(va.Spec.Attacher))
}

func detached(va *storagev1.VolumeAttachment) bool {
	return va.DeletionTimestamp != nil && !hasFinalizer(va)
}

// unmountWait is how long a Node that is missing or new may have anything mounted. It is how long the
// attach/detach controller waits for an unmount.
const unmountWait = 6 * time.Minute

var errNodeMissing = errors.New("its Node has been missing for less than six minutes")

// VolumeInUse returns a [Config.InUse] that reads the Node named by Claim.Node, which it needs:
//
//  1. With the out-of-service taint, the Node has nothing in use.
//  2. A Node that is missing, or was created in the last six minutes, may have anything mounted. For a missing
//     one the check returns an error, on which this package stores the time in the claim. Six minutes after
//     that it returns false.
//  3. Otherwise the volume is in use while status.volumesInUse lists it.
//
// The kubelet also lists a volume that a new Pod is waiting for. So give Pods that may follow each
// other on a node the mode [SingleNode]: with [SingleWriter], each would wait for the other.
//
// RBAC: get on nodes.
func VolumeInUse(nodes preconditions.Getter[*corev1.Node], driver string) func(context.Context, string, Claim) (bool, error) {
	return func(ctx context.Context, volume string, claim Claim) (bool, error) {
		node, err := readNode(ctx, nodes, driver, claim)
		if err != nil {
			return true, err
		}
		return mayBeMounted(node, csi.UniqueName(driver, volume), claim, time.Now())
	}
}

// readNode returns a claim's Node, or nil if it is missing.
func readNode(ctx context.Context, nodes preconditions.Getter[*corev1.Node], driver string, claim Claim) (*corev1.Node, error) {
	if err := csi.CheckDriverName(driver); err != nil {
		return nil, err
	}
	if claim.Node == "" {
		return nil, fmt.Errorf("the claim of %v has no node name", claim.Holder)
	}
	node, _, err := read(ctx, nodes, claim.Node)
	if err != nil {
		return nil, fmt.Errorf("read Node %q: %w", claim.Node, err)
	}
	return node, nil
}

func mayBeMounted(node *corev1.Node, volume corev1.UniqueVolumeName, claim Claim, now time.Time) (bool, error) {
	if node != nil {
		isNew := now.Sub(node.CreationTimestamp.Time) < unmountWait
		return isNew && !csi.OutOfService(node) || csi.InUse(node, volume), nil
	}
	if since, recorded := claim.nodeMissingSince(); recorded && now.Sub(since) >= unmountWait {
		return false, nil
	}
	return true, errNodeMissing
}

func (c *Claim) nodeMissingSince() (since time.Time, recorded bool) {
	since, err := time.Parse(time.RFC3339, c.Attributes[nodeMissingKey])
	return since, err == nil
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

// read returns the zero T for an object that is gone.
func read[T metav1.Object](ctx context.Context, client preconditions.Getter[T], name string) (obj T, found bool, err error) {
	if client == nil {
		return obj, false, errors.New("the client is nil")
	}
	get := func(ctx context.Context) (T, error) { return object.Get(ctx, client.Get, name) }
	err = stopwatch.WithinLimit(ctx, func(ctx context.Context) (err error) {
		obj, err = groupwrite.Send(ctx, groupwrite.TheCluster, get)
		return err
	})
	if preconditions.IsGone(err) {
		var none T
		return none, false, nil
	}
	return obj, err == nil, err
}
