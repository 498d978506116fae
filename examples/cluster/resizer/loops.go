package main

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

// loops makes the queues of expansion and of modification, which back off apart from each other.
type loops struct {
	options *sidecar.Options
	client  kubernetes.Interface
	events  record.EventRecorder
	pvcs    corelisters.PersistentVolumeClaimLister
	pvs     corelisters.PersistentVolumeLister
}

type operation func(context.Context, resize.ClaimClient, resize.VolumeClient, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error)

func (l loops) queue(operate operation, failedReason string) (queue *sidecar.Queue) {
	queue = l.options.NewQueue(func(ctx context.Context, key string) error {
		namespace, name, _ := cache.SplitMetaNamespaceKey(key)
		pvc, _ := l.pvcs.PersistentVolumeClaims(namespace).Get(name)
		if pvc == nil || pvc.Status.Phase != corev1.ClaimBound {
			return nil
		}
		pv, err := l.pvs.Get(pvc.Spec.VolumeName)
		if err != nil {
			return err
		}
		after, err := operate(ctx, l.client.CoreV1().PersistentVolumeClaims(namespace), l.client.CoreV1().PersistentVolumes(), pvc, pv)

		var failure *resize.Failure
		if errors.As(err, &failure) {
			l.events.Event(pvc, corev1.EventTypeWarning, failedReason, failure.Error())
			if failure.Kind == resize.Infeasible { // an edit of the claim still brings it back at once
				queue.AddAfter(key, l.options.RetryMax)
				return nil
			}
		} else if err == nil && after.ResourceVersion != pvc.ResourceVersion {
			l.announce(pvc, after)
		}
		return err
	})
	return queue
}

func (l loops) announce(before, after *corev1.PersistentVolumeClaim) {
	switch status := after.Status; {
	case !status.Capacity.Storage().Equal(*before.Status.Capacity.Storage()):
		l.events.Eventf(after, corev1.EventTypeNormal, "VolumeResizeSuccessful", "Expanded to %v", status.Capacity.Storage())
	case status.ModifyVolumeStatus != nil && status.ModifyVolumeStatus.Status == corev1.PersistentVolumeClaimModifyVolumePending:
		l.events.Eventf(after, corev1.EventTypeNormal, "VolumeModify", "Waiting for the class %s", status.ModifyVolumeStatus.TargetVolumeAttributesClassName)
	}
}

// claimOf returns the cached claim that pv names, or nil.
func (l loops) claimOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	if pv == nil || pv.Spec.ClaimRef == nil {
		return nil
	}
	pvc, _ := l.pvcs.PersistentVolumeClaims(pv.Spec.ClaimRef.Namespace).Get(pv.Spec.ClaimRef.Name)
	return pvc
}

// wake queues the claims that may be waiting for a new class.
func (l loops) wake(queue *sidecar.Queue, class string) {
	all, _ := l.pvcs.List(labels.Everything())
	for _, pvc := range all {
		if pv, _ := l.pvs.Get(pvc.Spec.VolumeName); resize.PlanModification(pvc, pv, nil).Class == class {
			queue.Add(cache.MetaObjectToName(pvc).String())
		}
	}
}

func serves(list *metav1.APIResourceList, resource string) bool {
	return slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource })
}
