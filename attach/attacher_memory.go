package attach

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// raceWindow is how long a delete that found no finalizer can still remove the object: the API
// server ends every request within a minute.
const raceWindow = time.Minute

// maxFailures bounds the retries of an unpublish that no VolumeAttachment depends on.
const maxFailures = 10

// maxFailingTime bounds the time that a detach spends on a failing node ID when the node has another.
const maxFailingTime = 5 * time.Minute

// A memory is what this process remembers under one VolumeAttachment name, across its UIDs.
type memory struct {
	va     *lastCopy // the last copy, which stays when the object goes
	term   uint64    // the term in which that copy was seen
	source *corev1.CSIPersistentVolumeSource
	nodes  []*nodeMemory

	attached      types.UID // the last object that was seen with status.attached
	finished      types.UID // an object that a cache may show as terminating though it is detached
	raceEnds      time.Time // until when a delete may have raced the last write of the finalizer
	lateUnpublish time.Time // when an unpublish last ended without a final answer
	publishAgain  repeats   // the follow-ups of the last publish
}

// A nodeMemory is the part of a memory that concerns one node ID.
type nodeMemory struct {
	id string
	// pending is why the volume must be unpublished from this ID if no VolumeAttachment is wanted.
	// Wanted stands for a publish that was reported as attached, which only a racing delete undoes.
	pending        Reason
	failures       int       // how many unpublishes have failed in a row
	failingSince   time.Time // when the first of those began
	latePublish    time.Time // when a publish last ended without a final answer
	unpublishAgain repeats   // the follow-ups of the last unpublish
	undoneFor      Reason    // the reason for that unpublish
}

// node returns the memory of a node ID, which it adds if there is none.
func (m *memory) node(id string) *nodeMemory {
	i := slices.IndexFunc(m.nodes, func(n *nodeMemory) bool { return n.id == id })
	if i < 0 {
		i = len(m.nodes)
		m.nodes = append(m.nodes, &nodeMemory{id: id})
	}
	return m.nodes[i]
}

// exhausted reports whether unpublishing from a node ID has failed too often.
func (m *memory) exhausted(id string) bool {
	return slices.ContainsFunc(m.nodes, func(n *nodeMemory) bool { return n.id == id && n.failures >= maxFailures })
}

// failedTooLong reports whether unpublishing from a node ID has been failing for too long.
func (m *memory) failedTooLong(id string, now time.Time) bool {
	return slices.ContainsFunc(m.nodes, func(n *nodeMemory) bool {
		return n.id == id && n.failures > 0 && now.Sub(n.failingSince) >= maxFailingTime
	})
}

// sourceOf returns the volume that was remembered for this very object, once it has the finalizer.
func (m *memory) sourceOf(va *storagev1.VolumeAttachment) *corev1.CSIPersistentVolumeSource {
	if m.va == nil || m.va.uid != va.UID || !m.va.hasFinalizer {
		return nil
	}
	return m.source
}

func (m *memory) pendingIDs() (ids []string) {
	for _, n := range m.nodes {
		if n.pending != "" {
			ids = append(ids, n.id)
		}
	}
	return ids
}

// observe records the object that now has the name, or nil. term is the present one, or zero. It returns
// the node IDs that are given up on. For each pending node ID:
//
//  1. A wanted object that says attached takes it over, or ends it if it does not record that ID.
//  2. If it was reported as attached, and that object is now terminating or has lost its finalizer,
//     the object or an operator decides.
//  3. If it was reported as attached and that object is gone, it is unpublished only if a racing
//     delete is the likely cause. Otherwise an operator may have removed the finalizer: it is given up on.
func (m *memory) observe(va *storagev1.VolumeAttachment, term uint64, now time.Time) (givenUp []string) {
	same := va != nil && m.va != nil && va.UID == m.va.uid
	for _, n := range m.nodes {
		switch {
		case n.pending == "":
		case wanted(va) && va.Status.Attached && RecordedNodeID(va) == n.id:
			n.pending = Wanted
		case wanted(va) && va.Status.Attached:
			if !slices.Contains(nodeIDsOn(va), n.id) {
				givenUp = append(givenUp, n.id)
			}
			n.pending = ""
		case n.pending != Wanted:
		case !same && now.Before(m.raceEnds):
			n.pending = Vanished
		case !same:
			givenUp = append(givenUp, n.id)
			n.pending = ""
		default:
			n.pending = ""
		}
		if !same && n.pending == "" {
			n.failures = 0
		}
	}
	if va == nil {
		return givenUp
	}
	newLeader := !same || term != 0 && m.term != 0 && term != m.term
	if newLeader && StateOf(va) == Uncertain {
		m.assumeLateCall(va, now)
	}
	if term != 0 {
		m.term = term
	}
	if va.Status.Attached {
		m.attached = va.UID
	}
	m.va = lastCopyOf(va)
	return givenUp
}

// assumeLateCall assumes that a previous leader's last call for an uncertain va may still land.
func (m *memory) assumeLateCall(va *storagev1.VolumeAttachment, now time.Time) {
	if !wanted(va) || va.Status.DetachError != nil {
		m.lateUnpublish = now
	}
	if id := RecordedNodeID(va); id != "" && (wanted(va) || !va.Status.Attached) {
		m.node(id).latePublish = now
	}
}

// prune drops the follow-ups that have expired, and the node IDs with nothing left to do.
func (m *memory) prune(now time.Time) {
	m.publishAgain = m.publishAgain.unexpired(now)
	m.nodes = slices.DeleteFunc(m.nodes, func(n *nodeMemory) bool {
		n.unpublishAgain = n.unpublishAgain.unexpired(now)
		return n.pending == "" && n.failures == 0 && len(n.unpublishAgain) == 0 && now.Sub(n.latePublish) > lateWindow
	})
}

// expired reports whether m can be dropped once its object is gone.
func (m *memory) expired(now time.Time) bool {
	return len(m.nodes) == 0 && now.Sub(m.lateUnpublish) > lateWindow
}

// nextRepeat returns the time until the next follow-up, or zero if there is none.
func (m *memory) nextRepeat(now time.Time) time.Duration {
	all := slices.Clone(m.publishAgain)
	for _, n := range m.nodes {
		all = append(all, n.unpublishAgain...)
	}
	if len(all) == 0 {
		return 0
	}
	if wait := slices.MinFunc(all, time.Time.Compare).Sub(now); wait > 0 {
		return wait
	}
	return retrySoon
}
