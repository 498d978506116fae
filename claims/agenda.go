package claims

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
)

// An agenda is the volumes that a term must look at, and why.
type agenda struct {
	queue workqueue.TypedDelayingInterface[string] // it takes mu, so never call it under that

	mu      sync.Mutex
	tasks   map[string]task
	holders holderIndex
	listing *listing // while a sweep lists the store
}

// A task is the reasons to look at a volume that have come since its last turn. One that is queued
// without any is due for a retry.
type task struct {
	changed bool
	holders map[Holder]bool // that were notified
	sweep   bool
	listed  *Record // by the sweep, if it has not changed since
}

// A listing is what has happened since a sweep began to list.
type listing struct {
	seen     map[string]bool // true for a volume that has changed, whose listed copy may be older
	notified map[Holder]bool // whose volumes may not be known yet
}

func newAgenda() *agenda {
	a := &agenda{tasks: map[string]task{}}
	order := &lanes{priorityOf: a.priorityOf, places: map[string]place{}}
	a.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[string]{
		Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[string]{Queue: order}),
	})
	return a
}

func (a *agenda) priorityOf(volume string) priority {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch t := a.tasks[volume]; {
	case len(t.holders) > 0:
		return notified
	case t.sweep && !t.changed:
		return swept
	default:
		return changed
	}
}

// note edits a volume's task under the lock, and queues it.
func (a *agenda) note(volume string, edit func(*task)) {
	a.mu.Lock()
	t := a.tasks[volume]
	edit(&t)
	a.tasks[volume] = t
	a.mu.Unlock()
	a.queue.Add(volume)
}

func (t *task) notify(holder Holder) {
	if t.holders == nil {
		t.holders = map[Holder]bool{}
	}
	t.holders[holder] = true
}

func (a *agenda) noteChange(volume string) {
	a.note(volume, func(t *task) {
		t.changed = true
		t.listed = nil
		if a.listing != nil {
			a.listing.seen[volume] = true
		}
	})
}

func (a *agenda) notify(holder Holder) {
	a.mu.Lock()
	volumes := slices.Collect(maps.Keys(a.holders.volumes[holder]))
	if a.listing != nil {
		a.listing.notified[holder] = true
	}
	a.mu.Unlock()
	for _, volume := range volumes {
		a.note(volume, func(t *task) { t.notify(holder) })
	}
}

func (a *agenda) beginListing() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.listing = &listing{seen: map[string]bool{}, notified: map[Holder]bool{}}
}

func (a *agenda) noteListed(r Record) {
	a.note(r.Volume, func(t *task) {
		t.sweep = true
		if !a.listing.seen[r.Volume] {
			a.listing.seen[r.Volume] = false
			a.holders.set(r)
			t.listed = &r
		}
		for _, c := range r.Claims {
			if a.listing.notified[c.Holder] {
				t.notify(c.Holder)
			}
		}
	})
}

// endListing ends a listing. If it was complete, the volumes that it lacked are read again: they were
// removed while the subscription was broken.
func (a *agenda) endListing(complete bool) {
	a.mu.Lock()
	var missing []string
	for volume := range a.holders.holders {
		if _, seen := a.listing.seen[volume]; complete && !seen {
			missing = append(missing, volume)
		}
	}
	a.listing = nil
	a.mu.Unlock()
	for _, volume := range missing {
		a.noteChange(volume)
	}
}

// take returns a volume's task, and forgets it.
func (a *agenda) take(volume string) task {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.tasks[volume]
	delete(a.tasks, volume)
	return t
}

// postpone puts back a task that could not be begun.
func (a *agenda) postpone(volume string, back task, wait time.Duration) {
	a.mu.Lock()
	t := a.tasks[volume]
	t.sweep = t.sweep || back.sweep
	for holder := range back.holders {
		t.notify(holder)
	}
	a.tasks[volume] = t
	a.mu.Unlock()
	a.queue.AddAfter(volume, wait)
}

// index runs before a record's liveness checks, so a holder that stops after its check is found.
func (a *agenda) index(r Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holders.set(r)
}
