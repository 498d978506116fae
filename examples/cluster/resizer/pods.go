package main

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// pvcsUsedBy returns the keys of the PVCs of a Pod that is on a node and has not finished.
func pvcsUsedBy(pod *corev1.Pod) (keys []string) {
	if pod == nil || pod.Spec.NodeName == "" {
		return nil
	}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			keys = append(keys, pod.Namespace+"/"+volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			keys = append(keys, pod.Namespace+"/"+pod.Name+"-"+volume.Name)
		}
	}
	return keys
}

// watchPods returns a function that tells whether a Pod uses a PVC. It calls released with a PVC's key
// when a Pod stops using it.
func watchPods(pods cache.SharedIndexInformer, released func(key string)) (func(*corev1.PersistentVolumeClaim) bool, error) {
	const index = "pvcs"
	keysOf := func(obj any) ([]string, error) { return pvcsUsedBy(obj.(*corev1.Pod)), nil }
	if err := pods.AddIndexers(cache.Indexers{index: keysOf}); err != nil {
		return nil, err
	}
	err := sidecar.OnChange(pods, func(old, pod *corev1.Pod) {
		replaced := old != nil && pod != nil && old.UID != pod.UID
		if replaced || len(pvcsUsedBy(pod)) == 0 {
			for _, key := range pvcsUsedBy(old) {
				released(key)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return func(pvc *corev1.PersistentVolumeClaim) bool {
		users, _ := pods.GetIndexer().IndexKeys(index, keyOf(pvc)) // it fails only for an unknown index
		return len(users) > 0
	}, nil
}
