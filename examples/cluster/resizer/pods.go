package main

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// claimsUsedBy returns the keys of the PVCs of a Pod that is on a node and has not finished.
func claimsUsedBy(pod *corev1.Pod) (keys []string) {
	if pod == nil || pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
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
	const index = "claims"
	indexErr := pods.AddIndexers(cache.Indexers{index: func(obj any) ([]string, error) { return claimsUsedBy(obj.(*corev1.Pod)), nil }})
	err := sidecar.OnChange(pods, func(old, pod *corev1.Pod) {
		if len(claimsUsedBy(pod)) == 0 || old != nil && old.UID != pod.UID {
			for _, key := range claimsUsedBy(old) {
				released(key)
			}
		}
	})
	return func(pvc *corev1.PersistentVolumeClaim) bool {
		users, _ := pods.GetIndexer().IndexKeys(index, cache.MetaObjectToName(pvc).String())
		return len(users) > 0
	}, errors.Join(indexErr, err)
}
