package snapshot

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Workload is what matters here of a Pod.
type Workload struct {
	metav1.ObjectMeta
	Node  string
	Phase corev1.PodPhase
	PVCs  []string
	// InlineDrivers are those of its CSI ephemeral volumes.
	InlineDrivers []string
	// Waiting says that it has yet to start, or to start again after its node has, and that nothing in its status
	// shows its volumes as mounted.
	Waiting bool
	// Since is when it began to wait: when it was created, came to its node, or lost its sandbox.
	Since time.Time
	// Scheduling is the message of its condition PodScheduled, or nil if no scheduler has set that.
	Scheduling *string
	// SubPathError is the kubelet's, if it cannot mount a subPath.
	SubPathError string
}

// Ref returns the Pod's name.
func (w *Workload) Ref() Ref { return RefTo(Pod, w) }

// Finished reports whether the Pod has run to its end.
func (w *Workload) Finished() bool {
	return w.Phase == corev1.PodSucceeded || w.Phase == corev1.PodFailed
}

// Active reports whether a kubelet wants the Pod's volumes.
func (w *Workload) Active() bool { return w.Node != "" && !w.Finished() }

func decodePod(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	var spec struct {
		NodeName string
		Volumes  []struct {
			Name                  string
			PersistentVolumeClaim *struct{ ClaimName string }
			Ephemeral             *struct{}
			CSI                   *struct{ Driver string }
		}
	}
	var status struct{ Phase corev1.PodPhase }
	err := cmp.Or(field(e, "spec", &spec), field(e, "status", &status))
	pod := &Workload{ObjectMeta: meta, Node: spec.NodeName, Phase: status.Phase, Since: meta.CreationTimestamp.Time}
	pod.Annotations, pod.Labels, pod.OwnerReferences = nil, nil, nil
	for _, volume := range spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			pod.PVCs = append(pod.PVCs, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			pod.PVCs = append(pod.PVCs, pod.Name+"-"+volume.Name)
		case volume.CSI != nil:
			pod.InlineDrivers = append(pod.InlineDrivers, volume.CSI.Driver)
		}
	}
	slices.Sort(pod.PVCs)
	pod.PVCs = slices.Compact(pod.PVCs)
	// Most Pods are Running with every condition True, and are the bulk of a dump.
	mayWait := pod.Phase == corev1.PodPending ||
		pod.Phase == corev1.PodRunning && bytes.Contains(e["status"], []byte(corev1.ConditionFalse))
	if err == nil && mayWait {
		err = pod.decodeWait(e)
	}
	return func(s *Snapshot) {
		if s.keeps(pod.Namespace) {
			s.Pods[pod.Ref()] = pod
		}
	}, err
}

// decodeWait relies on the kubelet, which mounts the volumes before it makes a sandbox or pulls an image.
func (w *Workload) decodeWait(e entry) error {
	var status struct {
		Conditions                               []corev1.PodCondition
		InitContainerStatuses, ContainerStatuses []struct{ State corev1.ContainerState }
	}
	err := field(e, "status", &status)
	pending := w.Phase == corev1.PodPending
	w.Waiting = pending
	for _, condition := range status.Conditions {
		switch changed := condition.LastTransitionTime.Time; condition.Type {
		case corev1.PodScheduled:
			w.Scheduling = &condition.Message
			if w.Node != "" && changed.After(w.Since) {
				w.Since = changed
			}
		case corev1.PodReadyToStartContainers:
			w.Waiting = condition.Status != corev1.ConditionTrue
			if w.Waiting && !pending && changed.After(w.Since) {
				w.Since = changed
			}
		}
	}
	for _, container := range append(status.InitContainerStatuses, status.ContainerStatuses...) {
		waiting := container.State.Waiting
		if pending && (waiting == nil || waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing") {
			w.Waiting = false
		}
		if waiting != nil && strings.Contains(waiting.Message, "subPath") {
			w.SubPathError = waiting.Message
		}
	}
	w.Waiting = w.Waiting || w.SubPathError != ""
	return err
}
