package claims

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Schedule says when a [Watcher] checks a claim again without being told to.
type Schedule struct {
	// RetryStart is the wait after a volume's first failure. It doubles up to RetryMax.
	// Zero means one second, and five minutes.
	RetryStart, RetryMax time.Duration
	// Sweep is the time between checks of every claim, in case a notification was lost.
	// Zero means ten minutes.
	Sweep time.Duration
}

// A Watcher reaps claims for as long as its process is the leader. A [Ledger] has one of its own.
type Watcher struct {
	releaser *releaser
	schedule Schedule
	cluster  *cluster // nil without one

	turn      chan struct{} // held by Run
	leader    atomic.Pointer[leader]
	observing sync.Mutex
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
	return &Watcher{releaser: newReleaser(cfg, watching), schedule: schedule, turn: make(chan struct{}, 1)}, nil
}

// Run works whenever Config.Term is held, so every replica can call it. With no Term it works at once, and fits
// client-go's OnStartedLeading. In each term it subscribes to the store and then sweeps it, so no change falls
// between the two. It checks a claim:
//
//   - when the claim changes, or [Watcher.Notify] names its holder. These go before a sweep.
//   - with backoff, after a failure and while Config.InUse keeps it.
//   - in each sweep.
//
// A release belongs to the caller that is making it, in whichever replica. Run takes one over only after it has
// been unchanged for that caller's Timeout. It works on Config.Workers volumes at once. It reports each error
// through runtime.HandleErrorWithContext, and each outcome to Config.Observe.
//
// Run returns when ctx has ended and its workers have returned. A second Run waits for the first.
//
// RBAC: that of the store, and what Gone and InUse need.
func (w *Watcher) Run(ctx context.Context) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
		return
	}
	if w.cluster != nil {
		defer w.cluster.start(ctx)()
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := w.releaser.Term.Lead(ctx, w.lead); err != nil {
			w.report(ctx, Outcome{Verdict: Failed, Reason: "this replica cannot become the leader", Err: err})
		}
	}, time.Minute)
}

// lead serves one term.
func (w *Watcher) lead(ctx context.Context) {
	l := newLeader(w)
	w.leader.Store(l)
	defer w.leader.Store(nil)
	l.run(ctx)
}

// Notify says that a holder may have stopped. Call it from an informer that is running before Run
// starts. It does not block. It ends the backoff of that holder's claims. Outside a term it does
// nothing, since the next term's first sweep will find them.
func (w *Watcher) Notify(holder Holder) {
	if l := w.leader.Load(); l != nil {
		l.backlog.Notify(holder)
	}
}

func (w *Watcher) report(ctx context.Context, o Outcome) {
	if o.Err != nil && ctx.Err() == nil {
		utilruntime.HandleErrorWithContext(ctx, o.err(), "Will retry")
	}
	w.observing.Lock()
	defer w.observing.Unlock()
	w.releaser.observe(o)
}
