package attach

import (
	"context"
	"fmt"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/internal/csi"
)

const (
	// firstListAfter lets the attaches that waited for a new leader go before its first ListVolumes.
	firstListAfter = 2 * time.Second
	// secondListAfter is the wait for the list that confirms a disagreement. A backend's list can lag.
	secondListAfter = 10 * time.Second
)

// A placement is a volume on a node ID.
type placement struct{ handle, nodeID string }

// A mismatch is a VolumeAttachment that a list disagrees with.
type mismatch struct {
	uid types.UID
	// elsewhere says that its volume is listed on another node, and can be on only one.
	elsewhere bool
}

// disagreements counts how many lists in a row have disagreed with each VolumeAttachment, and have had each
// placement that none records.
type disagreements struct {
	attachments map[mismatch]int
	unrecorded  map[placement]unrecordedVolume
}

// compareUntil compares the VolumeAttachments with ListVolumes until ctx ends. One list proves nothing: a
// paged one can skip a volume, and a call can end during any. So a new disagreement soon gets a second.
func (l *leader) compareUntil(ctx context.Context) {
	var counts disagreements
	wait := firstListAfter
	for confirming := false; ; {
		select {
		case <-time.After(min(wait, l.ListInterval)):
		case <-ctx.Done():
			return
		}
		confirming = l.compare(ctx, &counts) && !confirming
		wait = l.ListInterval
		if confirming {
			wait = secondListAfter
		}
	}
}

// compare makes one list, and reports whether it disagrees with a VolumeAttachment for the first time.
func (l *leader) compare(ctx context.Context, counts *disagreements) (fresh bool) {
	vas := l.vas.Snapshot()
	listing, cancel := context.WithTimeout(ctx, l.Timeout)
	defer cancel()
	published, err := l.ListVolumes(listing)
	if ctx.Err() != nil {
		return false
	}
	if err != nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Cannot list the backend's volumes", "driver", l.Driver)
		return false
	}

	attachments := map[mismatch]int{}
	nodeNames := sync.OnceValue(l.nodeNames)
	recorded := sets.New[placement]()
	for va := range vas { // one at a time, so that they are never all in memory
		handle, nodeID := l.attacher.Locate(va)
		if handle == "" {
			continue
		}
		for _, id := range append(nodeIDsOn(va), nodeID) {
			recorded.Insert(placement{handle, id})
		}
		repair, disagrees := disagreement(va, published[handle], nodeID)
		takenOver := !wanted(va) && va.Status.Attached // by an operator, who has asked for no unpublish
		if !disagrees || takenOver {
			continue
		}
		d := mismatch{uid: va.UID}
		for _, id := range published[handle] {
			if node, known := nodeNames()[id]; known && node != va.Spec.NodeName {
				d.elsewhere = repair.publish && !l.isMultiNode(va)
			} else { // it may be this node's, under another ID
				recorded.Insert(placement{handle, id})
			}
		}
		attachments[d] = counts.attachments[d]
		if !l.repairIsQueued(va.Name) {
			attachments[d]++
			fresh = fresh || attachments[d] == 1
			l.disagree(ctx, va, d, repair, published[handle], attachments[d])
		}
	}
	counts.attachments = attachments
	counts.unrecorded = l.findUnrecorded(ctx, published, recorded, counts.unrecorded)
	return fresh
}

// nodeNames returns the name of the node that has each of the driver's node IDs.
func (l *leader) nodeNames() map[string]string {
	names := map[string]string{}
	for csiNode := range l.csiNodes.Snapshot() {
		if id := csi.RegisteredID(csiNode, l.Driver); id != "" {
			names[id] = csiNode.Name
		}
	}
	return names
}

func (l *leader) isMultiNode(va *storagev1.VolumeAttachment) bool {
	_, spec, err := l.attacher.volume(va)
	return err == nil && multiNode(spec.AccessModes)
}

// isDue is true at the 2nd, 4th, 8th and so on of some lists in a row, and then at every 64th. By default that
// is about as long as an Event lasts.
func isDue(lists int) bool {
	powerOfTwo := lists&(lists-1) == 0
	return lists > 1 && (powerOfTwo || lists%64 == 0)
}

// disagree acts on the latest of some lists in a row that disagree with va. It reports from the second repair on.
// It does not repair a volume that is elsewhere, as after a restore of etcd: that would put it on two nodes.
func (l *leader) disagree(ctx context.Context, va *storagev1.VolumeAttachment, d mismatch, repair force, listed []string, lists int) {
	if !isDue(lists) {
		return
	}
	why := "the volume is on another node, so it is not published again"
	if !d.elsewhere {
		why = "a repair has not helped"
		l.repair(va.Name, repair)
	}
	if d.elsewhere || lists > 2 {
		const text = "%s: ListVolumes has disagreed with VolumeAttachment %q %d times in a row, " +
			"and lists its volume on the node IDs %q"
		warning := fmt.Errorf(text, why, va.Name, lists, listed)
		l.warn(ctx, l.volumeOf(volumeName(va)), reasonBackendDisagrees, warning)
		if l.Observe != nil {
			l.Observe(va, Result{}, warning)
		}
	}
}
