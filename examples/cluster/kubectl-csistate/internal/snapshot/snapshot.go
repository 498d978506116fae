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
	"k8s.io/apimachinery/pkg/util/sets"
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
	StorageClass          Kind = "StorageClass"
	ConfigMap             Kind = "ConfigMap"
	Event                 Kind = "Event"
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

func (r Ref) String() string { return string(r.Kind) + " " + r.FullName() }

// FullName returns the name, after the namespace if there is one.
func (r Ref) FullName() string {
	if r.Namespace == "" {
		return r.Name
	}
	return r.Namespace + "/" + r.Name
}

// Compare orders Refs by kind, namespace and name.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(
		cmp.Compare(r.Kind, other.Kind),
		cmp.Compare(r.Namespace, other.Namespace),
		cmp.Compare(r.Name, other.Name),
	)
}

// A Snapshot holds objects, each without the bulk that its kind's decoder drops.
type Snapshot struct {
	Pods           map[Ref]*Workload
	PVCs           map[Ref]*corev1.PersistentVolumeClaim
	ConfigMaps     map[Ref]*corev1.ConfigMap // only those that have claims
	PVs            map[string]*corev1.PersistentVolume
	Attachments    map[string]*storagev1.VolumeAttachment
	Nodes          map[string]*corev1.Node
	CSINodes       map[string]*storagev1.CSINode
	CSIDrivers     map[string]*storagev1.CSIDriver
	StorageClasses map[string]*storagev1.StorageClass
	Classes        map[string]bool // the VolumeAttributesClasses
	events         map[eventKey]Notice

	// Unknown gives the reason for each kind that was not read, or only in part. Other objects of it may exist.
	Unknown map[Kind]string
	// Namespace, if it is set, is the only one whose Pods and PVCs are kept.
	Namespace string
	// readIn holds the namespaces in which each kind was read, or metav1.NamespaceAll.
	readIn map[Kind]sets.Set[string]
	// partial holds the kinds of which a Velero backup has given some objects.
	partial sets.Set[Kind]
	// Newest is the latest [LastWrite] of any object. The API server sets those times, whereas the times in a
	// status or an Event come from a client's clock, which may be wrong.
	Newest time.Time
	// SkippedFiles counts the files of a directory or an archive that hold no Kubernetes object.
	SkippedFiles int
}

// empty returns a snapshot in which every kind is unknown, for this reason.
func empty(namespace, why string) *Snapshot {
	s := &Snapshot{
		Pods:           map[Ref]*Workload{},
		PVCs:           map[Ref]*corev1.PersistentVolumeClaim{},
		ConfigMaps:     map[Ref]*corev1.ConfigMap{},
		PVs:            map[string]*corev1.PersistentVolume{},
		Attachments:    map[string]*storagev1.VolumeAttachment{},
		Nodes:          map[string]*corev1.Node{},
		CSINodes:       map[string]*storagev1.CSINode{},
		CSIDrivers:     map[string]*storagev1.CSIDriver{},
		StorageClasses: map[string]*storagev1.StorageClass{},
		Classes:        map[string]bool{},
		events:         map[eventKey]Notice{},
		Unknown:        map[Kind]string{},
		Namespace:      namespace,
		readIn:         map[Kind]sets.Set[string]{},
		partial:        sets.New[Kind](),
	}
	for _, r := range resources {
		s.Unknown[r.kind] = why
		s.readIn[r.kind] = sets.New[string]()
	}
	return s
}

// Knows reports whether a kind was read. If it has no namespaces, an object that the snapshot lacks does not exist.
func (s *Snapshot) Knows(kind Kind) bool { return s.Unknown[kind] == "" }

// HasSome reports whether at least some objects of a kind were read.
func (s *Snapshot) HasSome(kind Kind) bool { return s.Knows(kind) || s.partial.Has(kind) }

// KnowsIn reports whether an object that the snapshot lacks in a namespace does not exist.
func (s *Snapshot) KnowsIn(kind Kind, namespace string) bool {
	return s.Knows(kind) && s.keeps(namespace) && s.readIn[kind].HasAny(namespace, metav1.NamespaceAll)
}

// WhyUnknown says why the snapshot lacks all or some objects of a kind.
func (s *Snapshot) WhyUnknown(kind Kind) string {
	switch {
	case !s.Knows(kind):
		return s.Unknown[kind]
	case s.Namespace != "":
		return "only the namespace " + s.Namespace + " was read"
	default:
		return "the dump has those of only some namespaces"
	}
}

func (s *Snapshot) keeps(namespace string) bool { return s.Namespace == "" || s.Namespace == namespace }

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
