package snapshot

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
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
	decode func(metav1.ObjectMeta, *entry) (func(*Snapshot), error)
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
}

// resourceOf returns nil for any other kind, such as a custom resource that is also called Node.
func resourceOf(apiVersion, kind string) *resource {
	group := schema.FromAPIVersionAndKind(apiVersion, kind).Group
	i := slices.IndexFunc(resources, func(r resource) bool { return r.kind == Kind(kind) && r.group == group })
	if i < 0 {
		return nil
	}
	return &resources[i]
}

func decodeCSINode(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	csiNode := &storagev1.CSINode{ObjectMeta: meta}
	return func(s *Snapshot) { s.CSINodes[csiNode.Name] = csiNode }, unmarshal(e.Spec, &csiNode.Spec)
}

func decodeCSIDriver(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	driver := &storagev1.CSIDriver{ObjectMeta: meta}
	return func(s *Snapshot) { s.CSIDrivers[driver.Name] = driver }, unmarshal(e.Spec, &driver.Spec)
}

func decodeClass(meta metav1.ObjectMeta, _ *entry) (func(*Snapshot), error) {
	return func(s *Snapshot) { s.Classes[meta.Name] = true }, nil
}

func decodeNode(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	node := &corev1.Node{ObjectMeta: meta}
	err := cmp.Or(unmarshal(e.Spec, &node.Spec), unmarshal(e.Status, &node.Status))
	node.Annotations = nil
	node.Status = corev1.NodeStatus{
		Conditions:      node.Status.Conditions,
		VolumesAttached: node.Status.VolumesAttached,
		VolumesInUse:    node.Status.VolumesInUse,
	}
	return func(s *Snapshot) {
		s.Nodes[node.Name] = node
		for _, condition := range node.Status.Conditions {
			s.saw(condition.LastHeartbeatTime.Time)
		}
	}, err
}

func decodeAttachment(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	va := &storagev1.VolumeAttachment{ObjectMeta: meta}
	err := cmp.Or(unmarshal(e.Spec, &va.Spec), unmarshal(e.Status, &va.Status))
	va.Status.AttachmentMetadata = nil
	return func(s *Snapshot) { s.Attachments[va.Name] = va }, err
}

func decodePV(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	pv := &corev1.PersistentVolume{ObjectMeta: meta}
	err := cmp.Or(unmarshal(e.Spec, &pv.Spec), unmarshal(e.Status, &pv.Status))
	pv.Spec.NodeAffinity, pv.Spec.Capacity = nil, nil
	if pv.Spec.CSI != nil {
		pv.Spec.CSI.VolumeAttributes = nil
		pv.Annotations = nil
	}
	return func(s *Snapshot) { s.PVs[pv.Name] = pv }, err
}

func decodePVC(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: meta}
	err := cmp.Or(unmarshal(e.Spec, &pvc.Spec), unmarshal(e.Status, &pvc.Status))
	pvc.Annotations = nil
	return func(s *Snapshot) {
		if s.Covers(pvc.Namespace) {
			s.PVCs[RefTo(PersistentVolumeClaim, pvc)] = pvc
		}
	}, err
}

func decodePod(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	var spec struct {
		NodeName string
		Volumes  []struct {
			Name                  string
			PersistentVolumeClaim *struct{ ClaimName string }
			Ephemeral             *struct{}
		}
	}
	var status struct{ Phase corev1.PodPhase }
	err := cmp.Or(unmarshal(e.Spec, &spec), unmarshal(e.Status, &status))
	pod := &Workload{ObjectMeta: meta, Node: spec.NodeName, Phase: status.Phase}
	pod.Annotations, pod.OwnerReferences = nil, nil
	for _, volume := range spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			pod.PVCs = append(pod.PVCs, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			pod.PVCs = append(pod.PVCs, pod.Name+"-"+volume.Name)
		}
	}
	slices.Sort(pod.PVCs)
	pod.PVCs = slices.Compact(pod.PVCs)
	return func(s *Snapshot) {
		if s.Covers(pod.Namespace) {
			s.Pods[RefTo(Pod, pod)] = pod
		}
	}, err
}

func decodeConfigMap(meta metav1.ObjectMeta, e *entry) (func(*Snapshot), error) {
	if meta.Labels[claims.ConfigMapLabel] == "" {
		return func(*Snapshot) {}, nil
	}
	cm := &corev1.ConfigMap{ObjectMeta: meta}
	return func(s *Snapshot) { s.ConfigMaps[RefTo(ConfigMap, cm)] = cm }, unmarshal(e.Data, &cm.Data)
}
