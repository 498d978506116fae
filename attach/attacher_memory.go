package attach

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach/internal/plan"
)

// sweepInterval is how often the entries of names that are no longer synced are checked for expiry.
const sweepInterval = 10 * time.Minute

// memories holds an Attacher's memory of every name, and shows each sync what it must know of the
// other VolumeAttachments of its volume.
type memories struct {
	mu       sync.Mutex
	byName   map[string]*entry
	byHandle map[string][]*entry
	swept    time.Time
}

// An entry is all that an Attacher remembers of one name.
type entry struct {
	name string

	// These belong to the sync that has taken the entry.
	memory  plan.Memory
	version string                            // the resourceVersion that was last observed
	wrote   time.Time                         // when this process last wrote the object
	pv      string                            // the PersistentVolume that it names
	source  *corev1.CSIPersistentVolumeSource // only what an unpublish needs
	copy    *storagev1.VolumeAttachment       // the last one, kept while an unpublish may need it
	// wantedIn is the last term during which the cache showed a wanted object.
	wantedIn uint64

	// These are guarded by memories.mu.
	taken     bool
	cached    bool // whether the cache had the object at the last sync
	deletions []deletion
	handle    string
	summary   summary
}

// A deletion is a delete event that waits for its sync.
type deletion struct {
	va *storagev1.VolumeAttachment
	// missedAt is when the event came, if that was on a standby.
	missedAt time.Time
}

// expired reports whether a standby has kept d for ten minutes, by when the leader has acted on it or has died.
func (d deletion) expired(now time.Time) bool {
	return !d.missedAt.IsZero() && now.Sub(d.missedAt) > 10*time.Minute
}

// A summary is what the syncs of a volume's other VolumeAttachments see of an entry.
type summary struct {
	object        plan.Object
	pv            string
	lateUnpublish time.Time
	sending       *plan.Step // the call that is under way
}

// entry returns the entry for a name, which it adds if there is none. The caller holds ms.mu.
func (ms *memories) entry(name string) *entry {
	if ms.byName == nil {
		ms.byName = map[string]*entry{}
		ms.byHandle = map[string][]*entry{}
	}
	if ms.byName[name] == nil {
		ms.byName[name] = &entry{name: name}
	}
	return ms.byName[name]
}

func (ms *memories) post(d deletion) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	e := ms.entry(d.va.Name)
	e.deletions = append(e.deletions, d)
	ms.sweep(time.Now())
}

// take returns the entry for a name and its delete events, or nil if another sync has it.
func (ms *memories) take(name string) (*entry, []deletion) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	e := ms.entry(name)
	if e.taken {
		return nil, nil
	}
	deletions := e.deletions
	e.taken, e.deletions = true, nil
	return e, deletions
}

// putBack ends a sync.
func (ms *memories) putBack(e *entry, cached bool, now time.Time) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	e.taken, e.cached = false, cached
	e.summary.sending = nil
	ms.prune(e, now)
	ms.sweep(now)
}

func (ms *memories) sweep(now time.Time) {
	if now.Sub(ms.swept) > sweepInterval {
		ms.swept = now
		for _, e := range ms.byName {
			ms.prune(e, now)
		}
	}
}

func (ms *memories) prune(e *entry, now time.Time) {
	if e.taken {
		return
	}
	e.deletions = slices.DeleteFunc(e.deletions, func(d deletion) bool { return d.expired(now) })
	mayUnpublish, needed := e.memory.Prune(now)
	if !mayUnpublish {
		e.copy = nil
	}
	if !needed && !e.cached && len(e.deletions) == 0 {
		ms.drop(e)
	}
}

// forget drops what is remembered of a name. No sync may be under way.
func (ms *memories) forget(name string) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if e := ms.byName[name]; e != nil {
		ms.drop(e)
	}
}

func (ms *memories) drop(e *entry) {
	ms.index(e, "")
	delete(ms.byName, e.name)
}

func (ms *memories) names() []string {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.Collect(maps.Keys(ms.byName))
}

// leftovers returns the last copy of each object that is gone with unpublishes still to come, and their node IDs.
// No sync may be under way.
func (ms *memories) leftovers() map[*storagev1.VolumeAttachment][]string {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	all := map[*storagev1.VolumeAttachment][]string{}
	for _, e := range ms.byName {
		if pending := e.memory.Pending(); len(pending) > 0 && e.memory.Last().UID == "" && e.copy != nil {
			all[e.copy] = pending
		}
	}
	return all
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

// share tells the other syncs what e's has learned, and that its call is over.
func (ms *memories) share(e *entry) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if e.source != nil {
		ms.index(e, e.source.VolumeHandle)
	}
	e.summary = summary{object: e.memory.Last(), pv: e.pv, lateUnpublish: e.memory.LateUnpublish()}
}

// othersOf sums up what the other entries of e's volume show.
func (ms *memories) othersOf(e *entry) (others plan.Others) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, other := range ms.byHandle[e.handle] {
		if other != e {
			others.Add(other.summary.object, other.summary.lateUnpublish)
		}
	}
	return others
}

// begin reports whether e's call may be sent. If so, it blocks the calls that clash with it until the next share.
func (ms *memories) begin(e *entry, call plan.Step) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	for _, other := range ms.byHandle[e.handle] {
		if other != e && plan.Clash(call, other.summary.object, other.summary.sending) {
			return false
		}
	}
	e.summary.sending = &call
	return true
}

// needs reports whether an attach that was begun still needs the PersistentVolume of a handle.
func (ms *memories) needs(handle, pv string) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	needsIt := func(e *entry) bool { return e.summary.pv == pv && e.summary.object.Finalizer }
	return slices.ContainsFunc(ms.byHandle[handle], needsIt)
}
