package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A place is a volume on a node.
type place struct {
	attach.VolumeID
	node string
}

// An attachment is a VolumeAttachment, and what other objects say of it.
type attachment struct {
	*storagev1.VolumeAttachment
	place         // its handle is empty if no object has it
	pvName string // empty for an inline volume
	nodeID string // under which the driver is now registered on the node
}

func (a *attachment) ref() snapshot.Ref { return snapshot.RefTo(snapshot.VolumeAttachment, a) }

func (a *attachment) state() attach.State { return attach.StateOf(a.VolumeAttachment) }

// mayBeAttached reports whether the storage system may have the volume on the node.
func (a *attachment) mayBeAttached() bool {
	return a.state() == attach.Attached || a.state() == attach.Uncertain
}

// volumeName names the volume for a person.
func (a *attachment) volumeName() string {
	if a.pvName == "" {
		return "an inline volume"
	}
	return "PersistentVolume " + a.pvName
}

// A use is a PVC on a node.
type use struct {
	pvc  snapshot.Ref
	node string
}

// An index has the links between a snapshot's objects, so that no check searches. Its slices are sorted.
type index struct {
	*snapshot.Snapshot
	attachments         map[string]*attachment
	attachmentAt        map[place]*attachment
	attachmentsOfPV     map[string][]*attachment
	attachmentsOfVolume map[attach.VolumeID][]*attachment
	pvsOf               map[attach.VolumeID][]*corev1.PersistentVolume
	podsOf              map[snapshot.Ref][]*snapshot.Workload // by PVC
	podsAt              map[use][]*snapshot.Workload
	records             map[attach.VolumeID][]*record

	listed, inUse sets.Set[place]           // by the Nodes' volumesAttached and volumesInUse
	onSomeNode    sets.Set[attach.VolumeID] // by either
}

func newIndex(s *snapshot.Snapshot) *index {
	x := &index{
		Snapshot:            s,
		attachments:         map[string]*attachment{},
		attachmentAt:        map[place]*attachment{},
		attachmentsOfPV:     map[string][]*attachment{},
		attachmentsOfVolume: map[attach.VolumeID][]*attachment{},
		pvsOf:               map[attach.VolumeID][]*corev1.PersistentVolume{},
		podsOf:              map[snapshot.Ref][]*snapshot.Workload{},
		podsAt:              map[use][]*snapshot.Workload{},
		records:             map[attach.VolumeID][]*record{},
		listed:              sets.New[place](),
		inUse:               sets.New[place](),
		onSomeNode:          sets.New[attach.VolumeID](),
	}
	x.addAttachments(x.addNodes())
	x.addRecords()
	for _, name := range slices.Sorted(maps.Keys(s.PVs)) {
		if volume := VolumeOf(s.PVs[name]); volume.Handle != "" {
			x.pvsOf[volume] = append(x.pvsOf[volume], s.PVs[name])
		}
	}
	for _, ref := range slices.SortedFunc(maps.Keys(s.Pods), snapshot.Ref.Compare) {
		pod := s.Pods[ref]
		for _, name := range pod.PVCs {
			at := use{pvc: pvcRef(pod.Namespace, name), node: pod.Node}
			x.podsOf[at.pvc] = append(x.podsOf[at.pvc], pod)
			x.podsAt[at] = append(x.podsAt[at], pod)
		}
	}
	return x
}

// addNodes returns the handles that the Nodes have, by the name of the VolumeAttachment that each would have.
func (x *index) addNodes() (handles map[string]string) {
	handles = map[string]string{}
	for name, node := range x.Nodes {
		add := func(places sets.Set[place], volumes []attach.VolumeID) {
			for _, volume := range volumes {
				places.Insert(place{volume, name})
				x.onSomeNode.Insert(volume)
				handles[attach.Name(volume.Driver, volume.Handle, name)] = volume.Handle
			}
		}
		attached, inUse := attach.VolumesOn(node)
		add(x.listed, attached)
		add(x.inUse, inUse)
	}
	return handles
}

func (x *index) addAttachments(handles map[string]string) {
	locator := &attach.Attacher{
		CachedVolume:  func(name string) (*corev1.PersistentVolume, error) { return x.PVs[name], nil },
		CachedCSINode: func(name string) (*storagev1.CSINode, error) { return x.CSINodes[name], nil },
	}
	for _, name := range slices.Sorted(maps.Keys(x.Attachments)) {
		va := x.Attachments[name]
		a := &attachment{VolumeAttachment: va, pvName: ptr.Deref(va.Spec.Source.PersistentVolumeName, "")}
		a.Driver = va.Spec.Attacher
		a.node = va.Spec.NodeName
		locator.Driver = va.Spec.Attacher
		a.Handle, a.nodeID = locator.Locate(va)
		a.Handle = cmp.Or(handles[name], a.Handle, VolumeOf(x.PVs[a.pvName]).Handle)

		x.attachments[name] = a
		if a.pvName != "" {
			x.attachmentsOfPV[a.pvName] = append(x.attachmentsOfPV[a.pvName], a)
		}
		if a.Handle != "" {
			x.attachmentAt[a.place] = a
			x.attachmentsOfVolume[a.VolumeID] = append(x.attachmentsOfVolume[a.VolumeID], a)
		}
	}
}

// VolumeOf returns only a driver for a migrated in-tree PV, and nothing for any other that is not a CSI one.
func VolumeOf(pv *corev1.PersistentVolume) attach.VolumeID {
	switch {
	case pv == nil:
		return attach.VolumeID{}
	case pv.Spec.CSI == nil:
		return attach.VolumeID{Driver: pv.Annotations["pv.kubernetes.io/migrated-to"]}
	default:
		return attach.VolumeID{Driver: pv.Spec.CSI.Driver, Handle: pv.Spec.CSI.VolumeHandle}
	}
}

// attachmentsOf returns the attachments of pv's volume, also those that name another PV of the same handle.
func (x *index) attachmentsOf(pv *corev1.PersistentVolume) []*attachment {
	volume := VolumeOf(pv)
	others := slices.DeleteFunc(slices.Clone(x.attachmentsOfPV[pv.Name]), func(a *attachment) bool {
		return volume.Handle != "" && a.VolumeID == volume
	})
	return append(others, x.attachmentsOfVolume[volume]...)
}

// pvcOf returns the name of the PVC that pv is bound to, or a zero Ref.
func pvcOf(pv *corev1.PersistentVolume) snapshot.Ref {
	if pv.Spec.ClaimRef == nil {
		return snapshot.Ref{}
	}
	return pvcRef(pv.Spec.ClaimRef.Namespace, pv.Spec.ClaimRef.Name)
}

func pvcRef(namespace, name string) snapshot.Ref {
	return snapshot.Ref{Kind: snapshot.PersistentVolumeClaim, Namespace: namespace, Name: name}
}

func nodeRef(name string) snapshot.Ref { return snapshot.Ref{Kind: snapshot.Node, Name: name} }

// knowsPodsIn reports whether a Pod that the snapshot lacks in a namespace does not exist.
func (x *index) knowsPodsIn(namespace string) bool {
	return x.Knows(snapshot.Pod) && x.Covers(namespace)
}

func describe(volume attach.VolumeID) string {
	return fmt.Sprintf("the volume %q of %s", volume.Handle, volume.Driver)
}
