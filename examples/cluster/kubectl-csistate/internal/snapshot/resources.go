package snapshot

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/csistate/csistate/claims"
)

// A resource says where a kind is served, and how it is decoded.
type resource struct {
	kind                 Kind
	group, plural        string
	namespaced, noStatus bool
	// decode returns the function that stores the object.
	decode func(metav1.ObjectMeta, entry) (func(*Snapshot), error)
}

// resources has CSINodes before Nodes, so that each Node is at least as new as its CSINode's owner.
var resources = []resource{
	{kind: CSINode, group: storagev1.GroupName, plural: "csinodes", noStatus: true, decode: decodeCSINode},
	{kind: Node, plural: "nodes", decode: decodeNode},
	{kind: VolumeAttachment, group: storagev1.GroupName, plural: "volumeattachments", decode: decodeAttachment},
	{kind: ConfigMap, plural: "configmaps", namespaced: true, noStatus: true, decode: decodeConfigMap},
	{kind: PersistentVolume, plural: "persistentvolumes", decode: decodePV},
	{kind: PersistentVolumeClaim, plural: "persistentvolumeclaims", namespaced: true, decode: decodePVC},
	{kind: Pod, plural: "pods", namespaced: true, decode: decodePod},
	{kind: CSIDriver, group: storagev1.GroupName, plural: "csidrivers", noStatus: true, decode: decodeCSIDriver},
	{
		kind: VolumeAttributesClass, group: storagev1.GroupName, plural: "volumeattributesclasses",
		noStatus: true, decode: decodeClass,
	},
	{
		kind: StorageClass, group: storagev1.GroupName, plural: "storageclasses",
		noStatus: true, decode: decodeStorageClass,
	},
	{kind: Event, plural: "events", namespaced: true, noStatus: true, decode: decodeEvent},
}

// resourceOf returns nil for any other kind, such as a custom resource that is also called Node.
func resourceOf(apiVersion, kind string) *resource {
	group := schema.FromAPIVersionAndKind(apiVersion, kind).Group
	if group == eventsv1.GroupName { // which serves the same objects
		group = corev1.GroupName
	}
	i := slices.IndexFunc(resources, func(r resource) bool { return r.kind == Kind(kind) && r.group == group })
	if i < 0 {
		return nil
	}
	return &resources[i]
}

func decodeCSINode(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	csiNode := &storagev1.CSINode{ObjectMeta: meta}
	return func(s *Snapshot) { s.CSINodes[csiNode.Name] = csiNode }, field(e, "spec", &csiNode.Spec)
}

func decodeCSIDriver(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	driver := &storagev1.CSIDriver{ObjectMeta: meta}
	return func(s *Snapshot) { s.CSIDrivers[driver.Name] = driver }, field(e, "spec", &driver.Spec)
}

func decodeClass(meta metav1.ObjectMeta, _ entry) (func(*Snapshot), error) {
	return func(s *Snapshot) { s.Classes[meta.Name] = true }, nil
}

func decodeStorageClass(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	class := &storagev1.StorageClass{ObjectMeta: meta}
	err := cmp.Or(field(e, "provisioner", &class.Provisioner), field(e, "volumeBindingMode", &class.VolumeBindingMode))
	return func(s *Snapshot) { s.StorageClasses[class.Name] = class }, err
}

func decodeNode(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	node := &corev1.Node{ObjectMeta: meta}
	err := cmp.Or(field(e, "spec", &node.Spec), field(e, "status", &node.Status))
	node.Annotations = nil
	node.Status = corev1.NodeStatus{
		Conditions:      node.Status.Conditions,
		VolumesAttached: node.Status.VolumesAttached,
		VolumesInUse:    node.Status.VolumesInUse,
	}
	return func(s *Snapshot) { s.Nodes[node.Name] = node }, err
}

func decodeAttachment(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	va := &storagev1.VolumeAttachment{ObjectMeta: meta}
	err := cmp.Or(field(e, "spec", &va.Spec), field(e, "status", &va.Status))
	va.Status.AttachmentMetadata = nil
	return func(s *Snapshot) { s.Attachments[va.Name] = va }, err
}

func decodePV(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	pv := &corev1.PersistentVolume{ObjectMeta: meta}
	err := cmp.Or(field(e, "spec", &pv.Spec), field(e, "status", &pv.Status))
	pv.Spec.NodeAffinity, pv.Spec.Capacity = nil, nil
	if pv.Spec.CSI != nil { // the translation of an in-tree PV needs these
		pv.Spec.CSI.VolumeAttributes = nil
		pv.Annotations, pv.Labels = nil, nil
	}
	return func(s *Snapshot) { s.PVs[pv.Name] = pv }, err
}

func decodePVC(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: meta}
	err := cmp.Or(field(e, "spec", &pvc.Spec), field(e, "status", &pvc.Status))
	pvc.Labels = nil
	if pvc.Status.Phase == corev1.ClaimBound {
		pvc.Annotations = nil
	}
	return func(s *Snapshot) {
		if s.keeps(pvc.Namespace) {
			s.PVCs[RefTo(PersistentVolumeClaim, pvc)] = pvc
		}
	}, err
}

func decodeConfigMap(meta metav1.ObjectMeta, e entry) (func(*Snapshot), error) {
	if meta.Labels[claims.ConfigMapLabel] == "" {
		return func(*Snapshot) {}, nil
	}
	cm := &corev1.ConfigMap{ObjectMeta: meta}
	return func(s *Snapshot) { s.ConfigMaps[RefTo(ConfigMap, cm)] = cm }, field(e, "data", &cm.Data)
}
