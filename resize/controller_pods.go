package resize

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/internal/controller"
)

// podInformer gives the Resizer its check for a PVC in use, and returns the informer that the check reads.
// It returns nil if there is to be no check.
func (r *runner) podInformer() (cache.SharedInformer, error) {
	if r.Expand == nil || r.IgnorePods {
		return nil, nil
	}
	pods := controller.NewTrimmedCache(r.Client.CoreV1().Pods(""), 0, trimPod)
	usersOf, err := pods.Index("pvcs", pvcKeys)
	if err != nil {
		return nil, err
	}
	r.resizer.Offline = r.Offline
	r.resizer.UsedByPod = func(pvc *corev1.PersistentVolumeClaim) bool {
		users, _ := usersOf(keyOf(pvc)) // it fails only for an unknown index
		return len(users) > 0
	}
	_, err = pods.OnChange(0, r.podChanged)
	return pods, err
}

// trimPod keeps a Pod's name and, if it is on a node and has not finished, the names of its PVCs.
func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
	}
	if pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return trimmed
	}
	for _, volume := range pod.Spec.Volumes {
		source := corev1.VolumeSource{PersistentVolumeClaim: volume.PersistentVolumeClaim}
		if volume.Ephemeral != nil {
			name := pod.Name + "-" + volume.Name
			source.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}
		}
		if source.PersistentVolumeClaim != nil {
			trimmed.Spec.Volumes = append(trimmed.Spec.Volumes, corev1.Volume{VolumeSource: source})
		}
	}
	return trimmed
}

// pvcKeys returns the keys of a trimmed Pod's PVCs.
func pvcKeys(pod *corev1.Pod) (keys []string) {
	for _, volume := range pod.Spec.Volumes {
		keys = append(keys, cache.NewObjectName(pod.Namespace, volume.PersistentVolumeClaim.ClaimName).String())
	}
	return keys
}

// podChanged queues the PVCs that a Pod has stopped using.
func (r *runner) podChanged(c controller.Change[corev1.Pod]) {
	l := r.leader.Load()
	if l == nil || c.Old == nil {
		return
	}
	for _, key := range pvcKeys(c.Old) {
		if c.New == nil || !slices.Contains(pvcKeys(c.New), key) {
			l.expansions.Add(key)
		}
	}
}
