package claims

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/csistate/csistate/internal/stopwatch"
)

// queues holds the queue of each volume that this process is working on. The zero value is ready.
type queues struct {
	mu       sync.Mutex
	byVolume map[string]*queue
}

// queuesOf returns the queues that all callers of one of this package's stores share. Any other
// store has none, so each caller gets its own.
func queuesOf(store Store) *queues {
	switch store := store.(type) {
	case *configMapStore:
		return &store.queues
	case *MemoryStore:
		return &store.queues
	default:
		return &queues{}
	}
}

// open returns a volume's queue, and the function to call when the caller has finished with it.
func (qs *queues) open(store Store, volume string) (q *queue, leave func()) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.byVolume == nil {
		qs.byVolume = map[string]*queue{}
	}
	q = qs.byVolume[volume]
	if q == nil {
		q = &queue{store: store, volume: volume, turn: make(chan struct{}, 1)}
		qs.byVolume[volume] = q
	}
	q.users++
	return q, func() {
		qs.mu.Lock()
		defer qs.mu.Unlock()
		q.users--
		if q.users == 0 {
			delete(qs.byVolume, volume)
		}
	}
}

// A queue combines one process's updates of a record, so that they do not conflict with each other.
// One caller at a time takes all the updates that are waiting, and stores them in one write.
type queue struct {
	store  Store
	volume string
	users  int           // guarded by queues.mu
	turn   chan struct{} // held by the caller that is making requests

	mu      sync.Mutex
	waiting []*update
	latest  *Record // the last copy that was read or written; never changed in place
}

type update struct {
	ctx     context.Context
	timeout time.Duration
	edit    func(*draft)

	over   bool
	result result
	done   chan struct{} // closed once it is over
}

// A result is the record after an update, and when the request that shows it was sent.
type result struct {
	Record
	sent stopwatch.Instant
	err  error
}

// suggest offers a copy of the record, such as a listed one, to save the first write its read.
func (q *queue) suggest(record Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.latest == nil {
		q.latest = &record
	}
}

// read returns the live record, which the caller must not change. timeout is as for update.
func (q *queue) read(ctx context.Context, timeout time.Duration) (Record, error) {
	live := q.update(ctx, timeout, func(*draft) {})
	return live.Record, live.err
}

// update applies edit to the live record, and stores the result if it differs. The server has timeout
// to respond to each request, unless that is zero.
//
// edit may run several times, on any goroutine, but not once update has returned. Its last run is
// the one that counts. After an error, that run may have been stored or not.
func (q *queue) update(ctx context.Context, timeout time.Duration, edit func(*draft)) result {
	u := &update{ctx: ctx, timeout: timeout, edit: edit, done: make(chan struct{})}
	q.mu.Lock()
	q.waiting = append(q.waiting, u)
	q.mu.Unlock()
	select {
	case q.turn <- struct{}{}:
		q.serve(u)
	case <-u.done:
	case <-ctx.Done():
	}
	q.finish([]*update{u}, result{err: stopwatch.Ended(ctx)}) // nothing else leaves u without a result
	stopwatch.RestsOn(ctx, u.result.sent)
	return u.result
}

// serve stores the waiting updates, unless u has its result already. If u's context ends first,
// the others wait for the next turn.
func (q *queue) serve(u *update) {
	defer func() { <-q.turn }()
	var batch []*update
	q.mu.Lock()
	if !u.over {
		q.waiting = slices.DeleteFunc(q.waiting, func(w *update) bool { return w.over })
		batch = slices.Clone(q.waiting)
	}
	q.mu.Unlock()
	if len(batch) > 0 {
		c := commit{queue: q, own: u}
		c.run(batch)
	}
}

// finish gives a result to each update that has none.
func (q *queue) finish(batch []*update, r result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, u := range batch {
		u.end(r)
	}
}

func (u *update) end(r result) {
	if !u.over {
		u.over = true
		u.result = r
		close(u.done)
	}
}
