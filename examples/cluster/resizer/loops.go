package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

// loops makes the queues of expansion and of modification, which back off apart from each other.
type loops struct {
	options *sidecar.Options
	client  kubernetes.Interface
	pvcs    corelisters.PersistentVolumeClaimLister
	pvs     corelisters.PersistentVolumeLister
}

type operation func(context.Context, resize.ClaimClient, resize.VolumeClient, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (resize.Result, error)

func (l loops) queue(operate operation) (queue *sidecar.Queue) {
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
		result, err := operate(ctx, l.client.CoreV1().PersistentVolumeClaims(namespace), l.client.CoreV1().PersistentVolumes(), pvc, pv)
		klog.V(4).InfoS("Reconciled", "pvc", key, "done", result.Done, "reason", result.Plan.Reason)
		if result.RequeueAfter > 0 {
			klog.V(2).InfoS("Will look again", "pvc", key, "after", result.RequeueAfter, "reason", result.Plan.Reason, "err", err)
			queue.AddAfter(key, result.RequeueAfter)
			return nil
		}
		return err
	})
	return queue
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
