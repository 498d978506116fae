package attach

import (
	"slices"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

// memories holds an Attacher's memory of every name, and shows each sync what it must know of the
// other VolumeAttachments of its volume.
type memories struct {
	mu       sync.Mutex
	byName   map[string]*entry
	byHandle map[string][]*entry
	swept    time.Time
}

// An entry's memory belongs to the sync that has taken it. The rest is guarded by memories.mu.
type entry struct {
	memory

	name, handle string
	taken        bool
	cached       bool // whether the cache had the object at the last sync

	shown   others // what the syncs of the volume's other VolumeAttachments see of this one
	needsPV string // the PersistentVolume that an unfinished attach or detach reads
	sending Step   // the call that is under way
}

// others is what a volume's VolumeAttachments on other nodes say.
type others struct {
	wantedOn      []string // the node IDs that those which are wanted record
	attached      bool
	lateUnpublish time.Time
}

func (o *others) add(va *storagev1.VolumeAttachment) {
	if wanted(va) {
		o.wantedOn = append(o.wantedOn, nodeIDsOn(va)...)
		o.attached = o.attached || va.Status.Attached
	}
}

func (o *others) want(nodeID string) bool { return slices.Contains(o.wantedOn, nodeID) }

// take returns the entry for a name, or nil if another sync has it.
func (ms *memories) take(name string) *entry {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.byName == nil {
		ms.byName = map[string]*entry{}
		ms.byHandle = map[string][]*entry{}
	}
	if ms.byName[name] == nil {
		ms.byName[name] = &entry{name: name}
	}
	e := ms.byName[name]
	if e.taken {
		return nil
	}
	e.taken = true
	return e
}

// putBack ends a sync. Once in each lateWindow it also drops the expired entries of other names.
func (ms *memories) putBack(e *entry, cached bool, now time.Time) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	e.taken = false
	e.cached = cached
	e.sending = Step{}
	ms.dropIfExpired(e, now)
	if now.Sub(ms.swept) > lateWindow {
		ms.swept = now
		for _, e := range ms.byName {
			ms.dropIfExpired(e, now)
		}
	}
}

func (ms *memories) dropIfExpired(e *entry, now time.Time) {
	if e.taken || e.cached {
		return
	}
	e.prune(now)
	if e.expired(now) {
		ms.index(e, "")
		delete(ms.byName, e.name)
	}
}

// index moves e to the list of a volume handle, or to none if handle is empty.
func (ms *memories) index(e *entry, handle string) {
	if e.handle == handle {
		return
	}
	ms.byHandle[e.handle] = slices.DeleteFunc(ms.byHandle[e.handle], func(other *entry) bool { return other == e })
	if len(ms.byHandle[e.handle]) == 0 {
		delete(ms.byHandle, e.handle)
	}
	if handle != "" {
		ms.byHandle[handle] = append(ms.byHandle[handle], e)
	}
	e.handle = handle
}

// show tells the other syncs that va, which may be nil, has e's name, and that e's call is over.
func (ms *memories) show(e *entry, va *storagev1.VolumeAttachment) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if e.source != nil {
		ms.index(e, e.source.VolumeHandle)
	}
	e.sending = Step{}
	e.shown = others{lateUnpublish: e.lateUnpublish}
	e.shown.add(va)
	e.needsPV = ""
	if va != nil && hasFinalizer(va) && va.UID != e.finished {
		e.needsPV = ptr.Deref(va.Spec.Source.PersistentVolumeName, "")
	}
}

// othersOf sums up what the other entries of e's volume show.
func (ms *memories) othersOf(e *entry) (all others) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, other := range ms.byHandle[e.handle] {
		if other == e {
			continue
		}
		all.wantedOn = append(all.wantedOn, other.shown.wantedOn...)
		all.attached = all.attached || other.shown.attached
		if other.shown.lateUnpublish.After(all.lateUnpublish) {
			all.lateUnpublish = other.shown.lateUnpublish
		}
	}
	return all
}

// begin reports whether e's call may be sent. If so, it blocks the calls that clash with it until the next show.
func (ms *memories) begin(e *entry, call plan) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, other := range ms.byHandle[e.handle] {
		if other != e && other.clashes(call) {
			return false
		}
	}
	e.sending = call.Step
	return true
}

// clashes reports whether a call for another name could undo e's call or attachment, or be undone by
// e's call. Some drivers ignore the node ID of an unpublish, so a repeat must leave every node alone.
func (e *entry) clashes(call plan) bool {
	sameID := e.sending.NodeID == call.NodeID
	publishing := e.sending.Action == CallPublish
	switch {
	case call.Action == CallPublish:
		return e.sending.Action == CallUnpublish && (sameID || e.sending.FollowUp)
	case call.again && (publishing || e.shown.attached):
		return true
	}
	return publishing && sameID || e.shown.want(call.NodeID)
}

// needs reports whether an attach that was begun still needs the PersistentVolume of a handle.
func (ms *memories) needs(handle, pv string) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.ContainsFunc(ms.byHandle[handle], func(e *entry) bool { return e.needsPV == pv })
}
