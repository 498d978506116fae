package diagnose

import (
	"cmp"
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
	VolumeID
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

func (a *attachment) isAttached() bool { return a.state() == attach.Attached }

// mayBeAttached reports whether the storage system may have the volume on the node.
func (a *attachment) mayBeAttached() bool {
	return a.isAttached() || a.state() == attach.Uncertain
}

// volumeName names the volume for a person.
func (a *attachment) volumeName() string {
	if a.pvName == "" {
		return "an inline volume"
	}
	return "PersistentVolume " + a.pvName
}

// A registration is a driver on a node.
type registration struct{ driver, node string }

// An index has the links between a snapshot's objects, so that no check searches. Its slices are sorted.
type index struct {
	*snapshot.Snapshot
	volumes             map[string]VolumeID // by PV; zero for one that no CSI driver serves
	attachments         map[string]*attachment
	attachmentAt        map[place]*attachment
	attachmentsOfPV     map[string][]*attachment
	attachmentsOfVolume map[VolumeID][]*attachment
	attachmentsOn       map[string][]*attachment // by node
	pvsOf               map[VolumeID][]*corev1.PersistentVolume
	pods                []*snapshot.Workload                  // those that have a PVC or a CSI ephemeral volume
	podsOf              map[snapshot.Ref][]*snapshot.Workload // by PVC
	podsOn              map[string][]*snapshot.Workload       // by node
	demands             map[place]demand
	records             map[VolumeID][]*record
	registered          map[registration]storagev1.CSINodeDriver

	listed, inUse sets.Set[place]    // by the Nodes' volumesAttached and volumesInUse
	onSomeNode    sets.Set[VolumeID] // by either
	multiNode     sets.Set[VolumeID] // by any of their PVs
	podsUnknown   sets.Set[VolumeID] // for any of their PVs
	installed     sets.Set[string]   // the drivers that some CSINode has
	attaching     sets.Set[string]   // the drivers of which a VolumeAttachment or a Node shows an attach
}

func newIndex(s *snapshot.Snapshot) *index {
	x := &index{
		Snapshot:            s,
		volumes:             make(map[string]VolumeID, len(s.PVs)),
		attachments:         make(map[string]*attachment, len(s.Attachments)),
		attachmentAt:        make(map[place]*attachment, len(s.Attachments)),
		attachmentsOfPV:     make(map[string][]*attachment, len(s.Attachments)),
		attachmentsOfVolume: make(map[VolumeID][]*attachment, len(s.Attachments)),
		attachmentsOn:       map[string][]*attachment{},
		pvsOf:               make(map[VolumeID][]*corev1.PersistentVolume, len(s.PVs)),
		podsOf:              make(map[snapshot.Ref][]*snapshot.Workload, len(s.PVCs)),
		podsOn:              map[string][]*snapshot.Workload{},
		demands:             make(map[place]demand, len(s.PVs)),
		records:             map[VolumeID][]*record{},
		registered:          map[registration]storagev1.CSINodeDriver{},
		listed:              sets.New[place](),
		inUse:               sets.New[place](),
		onSomeNode:          sets.New[VolumeID](),
		multiNode:           sets.New[VolumeID](),
		podsUnknown:         sets.New[VolumeID](),
		installed:           sets.New[string](),
		attaching:           sets.New[string](),
	}
	for name, pv := range s.PVs {
		x.volumes[name] = VolumeOf(pv)
	}
	for name, csiNode := range s.CSINodes {
		for _, driver := range csiNode.Spec.Drivers {
			x.registered[registration{driver.Name, name}] = driver
			x.installed.Insert(driver.Name)
		}
	}
	x.addAttachments(x.addNodes())
	x.addRecords()
	x.addPods()
	for _, name := range slices.Sorted(maps.Keys(s.PVs)) {
		if volume := x.volumes[name]; volume.Handle != "" {
			x.addVolume(volume, s.PVs[name])
		}
	}
	return x
}

func (x *index) addVolume(volume VolumeID, pv *corev1.PersistentVolume) {
	x.pvsOf[volume] = append(x.pvsOf[volume], pv)
	if multiNode(pv.Spec.AccessModes) {
		x.multiNode.Insert(volume)
	}
	if !x.KnowsIn(snapshot.Pod, pvcOf(pv).Namespace) {
		x.podsUnknown.Insert(volume)
	}
	for _, pod := range x.podsOf[pvcOf(pv)] {
		at := place{volume, pod.Node}
		d := x.demands[at]
		if pod.Finished() {
			d.lastEnded = latest(d.lastEnded, snapshot.LastWrite(pod))
		} else {
			d.pods = append(d.pods, pod)
		}
		if !pod.Finished() && pod.DeletionTimestamp != nil {
			d.leaving = pod.Ref()
		}
		x.demands[at] = d
	}
}

func (x *index) addPods() {
	for _, ref := range slices.SortedFunc(maps.Keys(x.Pods), snapshot.Ref.Compare) {
		pod := x.Pods[ref]
		if len(pod.PVCs)+len(pod.InlineDrivers) == 0 {
			continue
		}
		x.pods = append(x.pods, pod)
		x.podsOn[pod.Node] = append(x.podsOn[pod.Node], pod)
		for _, name := range pod.PVCs {
			pvc := pvcRef(pod.Namespace, name)
			x.podsOf[pvc] = append(x.podsOf[pvc], pod)
		}
	}
}

// addNodes returns the handles that the Nodes have, by the name of the VolumeAttachment that each would have.
func (x *index) addNodes() (handles map[string]string) {
	handles = map[string]string{}
	for name, node := range x.Nodes {
		add := func(places sets.Set[place], volumes []VolumeID) {
			for _, volume := range volumes {
				places.Insert(place{volume, name})
				x.onSomeNode.Insert(volume)
				handles[attach.Name(volume.Driver, volume.Handle, name)] = volume.Handle
			}
		}
		attached, inUse := volumesOn(node)
		add(x.listed, attached)
		add(x.inUse, inUse)
		for _, volume := range attached {
			x.attaching.Insert(volume.Driver)
		}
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
		a.Handle = cmp.Or(handles[name], a.Handle, x.volumes[a.pvName].Handle)
		// An in-tree PV may not say that it is migrated.
		if x.PVs[a.pvName] != nil && x.volumes[a.pvName].Handle == "" {
			x.volumes[a.pvName] = a.VolumeID
		}

		x.attachments[name] = a
		x.attachmentsOn[a.node] = append(x.attachmentsOn[a.node], a)
		x.attaching.Insert(a.Driver)
		if a.pvName != "" {
			x.attachmentsOfPV[a.pvName] = append(x.attachmentsOfPV[a.pvName], a)
		}
		if a.Handle != "" {
			x.attachmentAt[a.place] = a
			x.attachmentsOfVolume[a.VolumeID] = append(x.attachmentsOfVolume[a.VolumeID], a)
		}
	}
}
