package attach

import (
	"cmp"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/csi"
)

// Compare finds the VolumeAttachments that one list of the backend's disagrees with. A paged list can skip
// a volume, so a [Controller] acts only when two in a row agree. published holds the node IDs of each
// volume handle, from every page of a ListVolumes that began after vas were read. locate gives an
// object's handle and its node's present ID, as [Attacher.Locate] does; without a handle it is skipped.
//
//  1. lost are wanted and say attached, but are not listed under the present ID. Pass each to
//     [Attacher.ForcePublish].
//  2. lingering are terminating without the finalizer, and either say detached but are listed, or say
//     attached but are not. Pass each to [Attacher.ForceUnpublish].
//
// A terminating VolumeAttachment whose finalizer an operator has removed says attached and is listed, so
// it is in neither.
//
// Compare sees neither access modes nor other nodes' IDs. So, as for external-attacher, lost includes a single-node
// volume that is listed on another node, as after a restore of etcd, and only the driver can refuse its publish.
// A Controller reports such a volume instead.
func Compare(vas []*storagev1.VolumeAttachment, published map[string][]string,
	locate func(*storagev1.VolumeAttachment) (handle, nodeID string),
) (lost, lingering []*storagev1.VolumeAttachment) {
	for _, va := range vas {
		handle, nodeID := locate(va)
		switch repair, disagrees := disagreement(va, published[handle], nodeID); {
		case handle == "" || !disagrees:
		case repair.publish:
			lost = append(lost, va)
		default:
			lingering = append(lingering, va)
		}
	}
	return lost, lingering
}

// disagreement compares va with the node IDs on which its volume is listed, and returns its repair.
func disagreement(va *storagev1.VolumeAttachment, listed []string, nodeID string) (repair force, disagrees bool) {
	if wanted(va) {
		return force{publish: true}, va.Status.Attached && nodeID != "" && !slices.Contains(listed, nodeID)
	}
	ids := plan.Distinct(nodeIDsOn(va), []string{nodeID})
	isListed := slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(listed, id) })
	return force{unpublish: va}, !hasFinalizer(va) && len(ids) > 0 && va.Status.Attached != isListed
}

// Locate returns va's volume handle, as ListVolumes has it, and its node's present ID from the caches, for
// [Compare]. Each is empty if it is not known, and both are for another driver's object.
func (a *Attacher) Locate(va *storagev1.VolumeAttachment) (handle, nodeID string) {
	if va == nil || va.Spec.Attacher != a.Driver || a.CachedVolume == nil || a.CachedCSINode == nil {
		return "", ""
	}
	t := a.locate(va, nil)
	if t.source == nil {
		return "", t.nodeID
	}
	handle = t.source.VolumeHandle
	switch {
	case t.pv != nil && t.pv.Spec.CSI != nil: // it is not a migrated volume
	case a.RepairHandle != nil:
		repaired, err := a.RepairHandle(a.Driver, handle, cmp.Or(t.nodeID, va.Annotations[csi.NodeIDAnnotation]))
		if err != nil {
			return "", t.nodeID
		}
		handle = repaired
	case strings.Contains(handle, "/UNSPECIFIED/"): // what a translation leaves to be repaired
		handle = ""
	}
	return handle, t.nodeID
}
