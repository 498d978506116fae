package claims

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// Schedule says when a [Watcher] looks again without being told to.
type Schedule struct {
	// RetryStart is the wait after a volume's first failure. It doubles up to RetryMax.
	// Zero means one second, and five minutes.
	RetryStart, RetryMax time.Duration
	// Sweep is the time between looks at every record, in case a notification was lost.
	// Zero means ten minutes.
	Sweep time.Duration
}

// A Watcher reaps claims for as long as its process is the leader. In a CSI driver, use [Ledger.Run]
// instead, which also keeps a volume off a node while an unpublish may be on its way there.
type Watcher struct {
	releaser *releaser
	schedule Schedule

	turn chan struct{} // held for a whole term
	mu   sync.Mutex
	term *term
}

// NewWatcher checks its arguments and returns a Watcher that is not yet running.
func NewWatcher(cfg Config, schedule Schedule) (*Watcher, error) {
	if err := cfg.completeForReaping(); err != nil {
		return nil, err
	}
	return newWatcher(cfg, schedule)
}

func newWatcher(cfg Config, schedule Schedule) (*Watcher, error) {
	if min(schedule.RetryStart, schedule.RetryMax, schedule.Sweep) < 0 {
		return nil, errors.New("the Schedule's times must not be negative")
	}
	schedule.RetryStart = cmp.Or(schedule.RetryStart, time.Second)
	schedule.RetryMax = max(cmp.Or(schedule.RetryMax, 5*time.Minute), schedule.RetryStart)
	schedule.Sweep = cmp.Or(schedule.Sweep, 10*time.Minute)
	r := &releaser{Config: &cfg, queues: queuesOf(cfg.Store), sightings: newSightings(cfg.Timeout)}
	return &Watcher{releaser: r, schedule: schedule, turn: make(chan struct{}, 1)}, nil
}

// Run serves one term of leadership, and fits client-go's OnStartedLeading. It subscribes to the
// store and then sweeps it, so no change falls between the two. It looks at a claim:
//
//   - when the claim changes, or [Watcher.Notify] names its holder. These go before a sweep.
//   - with backoff, after a failure and while Config.InUse keeps it.
//   - in each sweep.
//
// A release belongs to the caller that is making it, in whichever replica. Run takes one over only
// after it has seen it unchanged for Config.Timeout. It works on Config.Workers volumes at once, with
// one operation at a time on each. Every outcome and error goes to Config.Observe.
//
// Run returns when ctx has ended and its workers have returned. A second Run waits for the first.
// It returns at once for a Watcher that [NewWatcher] did not make.
//
// RBAC: that of the store, and what Gone needs.
func (w *Watcher) Run(ctx context.Context) {
	if w == nil || w.releaser == nil {
		return
	}
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return
	}
	t := newTerm(w.releaser, w.schedule)
	w.setTerm(t)
	defer w.setTerm(nil)
	t.run(ctx)
}

// Notify says that a holder may have stopped. Call it from an informer that is running before Run
// starts. It does not block. It ends the backoff of that holder's claims. Outside a term it does
// nothing, since the next term's first sweep will find them.
func (w *Watcher) Notify(holder Holder) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.term != nil {
		w.term.notify(holder)
	}
}

func (w *Watcher) setTerm(t *term) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.term = t
}
