// Package snapshot holds the objects that the plugin reads, from a cluster or from a dump.
package snapshot

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Kind is a kind of Kubernetes object.
type Kind string

// The kinds that a snapshot holds.
const (
	Pod                   Kind = "Pod"
	PersistentVolumeClaim Kind = "PersistentVolumeClaim"
	PersistentVolume      Kind = "PersistentVolume"
	VolumeAttachment      Kind = "VolumeAttachment"
	Node                  Kind = "Node"
	CSINode               Kind = "CSINode"
	CSIDriver             Kind = "CSIDriver"
	VolumeAttributesClass Kind = "VolumeAttributesClass"
	ConfigMap             Kind = "ConfigMap"
)

// A Ref names an object.
type Ref struct {
	Kind      Kind   `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// RefTo returns the Ref of an object.
func RefTo(kind Kind, obj metav1.Object) Ref {
	return Ref{Kind: kind, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return string(r.Kind) + " " + r.Name
	}
	return string(r.Kind) + " " + r.Namespace + "/" + r.Name
}

// Compare orders Refs by kind, namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(
		cmp.Compare(r.Kind, other.Kind),
		cmp.Compare(r.Namespace, other.Namespace),
		cmp.Compare(r.Name, other.Name),
	)
}

// A Snapshot holds objects, each with little more than the fields that the plugin reads. To read another
// field, check that neither its kind's decoder in resources.go nor the table in yamlskim.go drops it.
type Snapshot struct {
	Pods        map[Ref]*Workload
	PVCs        map[Ref]*corev1.PersistentVolumeClaim
	ConfigMaps  map[Ref]*corev1.ConfigMap // only those that have claims
	PVs         map[string]*corev1.PersistentVolume
	Attachments map[string]*storagev1.VolumeAttachment
	Nodes       map[string]*corev1.Node
	CSINodes    map[string]*storagev1.CSINode
	CSIDrivers  map[string]*storagev1.CSIDriver
	Classes     map[string]bool

	// Unknown says for each kind that was not read why it was not. Such a kind is not empty.
	Unknown map[Kind]string
	// Namespace, if it is set, is the only one whose Pods and PVCs are known.
	Namespace string
	// Newest is the time of the latest write that any object shows.
	Newest time.Time
}

// A Workload is what matters here of a Pod.
type Workload struct {
	metav1.ObjectMeta
	Node  string
	Phase corev1.PodPhase
	PVCs  []string
}

// Active reports whether a kubelet wants the Pod's volumes.
func (w *Workload) Active() bool {
	return w.Node != "" && w.Phase != corev1.PodSucceeded && w.Phase != corev1.PodFailed
}

// empty returns a snapshot in which every kind is unknown, for this reason.
func empty(namespace, why string) *Snapshot {
	s := &Snapshot{
		Pods:        map[Ref]*Workload{},
		PVCs:        map[Ref]*corev1.PersistentVolumeClaim{},
		ConfigMaps:  map[Ref]*corev1.ConfigMap{},
		PVs:         map[string]*corev1.PersistentVolume{},
		Attachments: map[string]*storagev1.VolumeAttachment{},
		Nodes:       map[string]*corev1.Node{},
		CSINodes:    map[string]*storagev1.CSINode{},
		CSIDrivers:  map[string]*storagev1.CSIDriver{},
		Classes:     map[string]bool{},
		Unknown:     map[Kind]string{},
		Namespace:   namespace,
	}
	for _, r := range resources {
		s.Unknown[r.kind] = why
	}
	return s
}

// Knows reports whether an object of this kind that the snapshot lacks does not exist.
func (s *Snapshot) Knows(kind Kind) bool { return s.Unknown[kind] == "" }

// Covers reports whether the snapshot is about a namespace.
func (s *Snapshot) Covers(namespace string) bool {
	return s.Namespace == "" || s.Namespace == namespace
}

// LastWrite returns the time of the latest write that obj shows. Without managedFields, which kubectl get
// leaves out unless it is asked for them, that is when it was created or deleted.
func LastWrite(obj metav1.Object) time.Time {
	last := LastRequest(obj)
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// LastRequest returns when obj was deleted or, if it was not, created.
func LastRequest(obj metav1.Object) time.Time {
	deleted := obj.GetDeletionTimestamp()
	if deleted == nil {
		return obj.GetCreationTimestamp().Time
	}
	if grace := obj.GetDeletionGracePeriodSeconds(); grace != nil { // the timestamp is the end of that
		return deleted.Add(-time.Duration(*grace) * time.Second)
	}
	return deleted.Time
}

// Names returns the names of the objects of a kind that a command line can name.
func (s *Snapshot) Names(kind Kind) (names []string) {
	switch kind {
	case PersistentVolume:
		return slices.Collect(maps.Keys(s.PVs))
	case VolumeAttachment:
		return slices.Collect(maps.Keys(s.Attachments))
	case Node:
		return slices.Collect(maps.Keys(s.Nodes))
	case CSINode:
		return slices.Collect(maps.Keys(s.CSINodes))
	}
	for _, ref := range slices.AppendSeq(slices.Collect(maps.Keys(s.Pods)), maps.Keys(s.PVCs)) {
		if ref.Kind == kind {
			names = append(names, ref.Name)
		}
	}
	return names
}
