package attach

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/internal/csi"
)

// An unrecordedVolume is a placement that ListVolumes has and that no VolumeAttachment records.
type unrecordedVolume struct {
	lists    int  // in a row
	reported bool // as this cluster's
}

// findUnrecorded returns those of the latest list. It reports each from the second list that has it, since an
// Event can be lost or expire, and leaves it alone.
func (l *leader) findUnrecorded(ctx context.Context, published map[string][]string, recorded sets.Set[placement], before map[placement]unrecordedVolume) map[placement]unrecordedVolume {
	unrecorded := map[placement]unrecordedVolume{}
	confirmed := map[string][]string{}
	for handle, nodeIDs := range published {
		for _, id := range nodeIDs {
			at := placement{handle, id}
			if recorded.Has(at) || unrecorded[at].lists > 0 {
				continue
			}
			unrecorded[at] = unrecordedVolume{lists: before[at].lists + 1, reported: before[at].reported}
			if isDue(unrecorded[at].lists) {
				confirmed[handle] = append(confirmed[handle], id)
			}
		}
	}
	if len(confirmed) > 0 {
		for _, at := range l.reportUnrecorded(ctx, confirmed) {
			unrecorded[at] = unrecordedVolume{lists: unrecorded[at].lists, reported: true}
		}
	}
	l.countUnrecorded(unrecorded)
	return unrecorded
}

func (l *leader) countUnrecorded(unrecorded map[placement]unrecordedVolume) {
	handles := sets.New[string]()
	for at, s := range unrecorded {
		if s.reported {
			handles.Insert(at.handle)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unrecorded = len(handles)
	l.observeCounts()
}

// reportUnrecorded reports the volumes that have a PersistentVolume or are on one of the cluster's nodes. Any other
// is another cluster's.
func (l *leader) reportUnrecorded(ctx context.Context, unrecorded map[string][]string) (reported []placement) {
	const text = "ListVolumes has the volume %q on the node IDs %q with no VolumeAttachment"
	for pv := range l.pvs.Snapshot() {
		spec, err := l.attacher.translate(pv)
		if err != nil || unrecorded[spec.CSI.VolumeHandle] == nil {
			continue
		}
		handle := spec.CSI.VolumeHandle
		warning := fmt.Errorf(text, handle, unrecorded[handle])
		l.warn(ctx, pv, reasonLeftAttached, warning)
		l.observe(ctx, pv, Result{Idle: warning.Error(), GivenUp: unrecorded[handle]}, nil)
		for _, id := range unrecorded[handle] {
			reported = append(reported, placement{handle, id})
		}
		delete(unrecorded, handle)
	}
	handlesOn := map[string][]string{}
	for handle, nodeIDs := range unrecorded {
		for _, id := range nodeIDs {
			handlesOn[id] = append(handlesOn[id], handle)
		}
	}
	var withoutPV []string
	for csiNode := range l.csiNodes.Snapshot() {
		nodeIDs := []string{csi.RegisteredID(csiNode, l.Driver)}
		for _, handle := range handlesOn[nodeIDs[0]] {
			reported = append(reported, placement{handle, nodeIDs[0]})
			withoutPV = append(withoutPV, handle+" on "+nodeIDs[0])
			l.observe(ctx, csiNode, Result{Idle: fmt.Sprintf(text, handle, nodeIDs), GivenUp: nodeIDs}, nil)
		}
	}
	if len(withoutPV) > 0 { // in one line, since some drivers list each node's boot disk
		const text = "ListVolumes has %d volumes with no PersistentVolume or VolumeAttachment, such as %q"
		slices.Sort(withoutPV)
		l.warn(ctx, nil, reasonLeftAttached, fmt.Errorf(text, len(withoutPV), withoutPV[:min(10, len(withoutPV))]))
	}
	return reported
}
