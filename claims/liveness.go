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
// gone once its UID no longer exists, or it is terminating and its attacher has let go of it. A
// holder of another kind, or without a UID, is an error.
//
// RBAC: get on volumeattachments.
func VolumeAttachmentGone(vas preconditions.Getter[*storagev1.VolumeAttachment]) func(context.Context, Holder) (bool, error) {
	return func(ctx context.Context, holder Holder) (bool, error) {
		return gone(ctx, vas, "VolumeAttachment", holder, func(va *storagev1.VolumeAttachment) bool {
			return va.DeletionTimestamp != nil && !slices.Contains(va.Finalizers, csi.AttacherFinalizer(va.Spec.Attacher))
		})
	}
}

func gone[T metav1.Object](ctx context.Context, client preconditions.Getter[T], kind string, holder Holder, finished func(T) bool) (bool, error) {
	if client == nil {
		return false, errors.New("the client is nil")
	}
	if holder.Kind != kind || holder.Name == "" || holder.UID == "" {
		return false, fmt.Errorf("%v is not a %s with a name and a UID", holder, kind)
	}
	var obj T
	err := stopwatch.WithinLimit(ctx, func(ctx context.Context) (err error) {
		obj, err = object.Get(ctx, client.Get, holder.Name)
		return err
	})
	if preconditions.IsGone(err) {
		return true, nil
	} else if err != nil {
		return false, fmt.Errorf("read %v: %w", holder, err)
	}
	return obj.GetUID() != holder.UID || finished(obj), nil
}
