package attach

import (
	"slices"

	storagev1 "k8s.io/api/storage/v1"
)

// Compare finds the VolumeAttachments that the backend disagrees with. published holds the node IDs of
// each volume handle, from every page of a ListVolumes that began after vas were read. locate gives an
// object's handle and its node's present ID, as [Attacher.Locate] does; without a handle it is skipped.
//
//  1. lost are wanted and say attached, but are not listed under the present ID. Pass each to
//     [Attacher.ForcePublish].
//  2. lingering are terminating without the finalizer, and either say detached but are listed, or say
//     attached but are not. Pass each to [Attacher.ForceUnpublish].
//
// A terminating VolumeAttachment whose finalizer an operator has removed says attached and is listed, so
// it is in neither.
func Compare(vas []*storagev1.VolumeAttachment, published map[string][]string,
	locate func(*storagev1.VolumeAttachment) (handle, nodeID string),
) (lost, lingering []*storagev1.VolumeAttachment) {
	for _, va := range vas {
		if va == nil || locate == nil {
			continue
		}
		handle, nodeID := locate(va)
		listed := func(id string) bool { return slices.Contains(published[handle], id) }
		switch {
		case handle == "":
		case wanted(va):
			if va.Status.Attached && nodeID != "" && !listed(nodeID) {
				lost = append(lost, va)
			}
		case !hasFinalizer(va):
			ids := distinct(append(nodeIDsOn(va), nodeID))
			if len(ids) > 0 && va.Status.Attached != slices.ContainsFunc(ids, listed) {
				lingering = append(lingering, va)
			}
		}
	}
	return lost, lingering
}

// Locate returns va's volume handle and its node's present ID from the caches, for [Compare]. Each is
// empty if it is not known, and both are for another driver's object.
func (a *Attacher) Locate(va *storagev1.VolumeAttachment) (handle, nodeID string) {
	if a == nil || va == nil || va.Spec.Attacher != a.Driver || a.CachedVolume == nil || a.CachedCSINode == nil {
		return "", ""
	}
	t := a.target(va, nil)
	if t.source == nil {
		return "", t.nodeID
	}
	return t.source.VolumeHandle, t.nodeID
}
