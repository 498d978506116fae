package preconditions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/csistate/csistate/internal/csi"
)

// How long Lead waits for an elector's first request, and for each later one.
const (
	firstRequestWithin = 30 * time.Second
	nextRequestWithin  = 5 * time.Minute
)

// Lead calls work whenever the term begins, with a context that ends when the term is no longer held. It
// returns nil when ctx has ended and work has returned, or when work returns by itself. A nil Term is
// always held.
//
// It fails for a Term that can never be held: one that has seen a second Lease acquired, one that no elector
// has used after 30 seconds, as when leader election is off, and one whose elector has been silent for five minutes.
func (t *Term) Lead(ctx context.Context, work func(context.Context)) error {
	if work == nil {
		return errors.New("lead: the work function is nil")
	}
	if t == nil {
		work(ctx)
		return nil
	}
	if t.elector != nil {
		defer t.elector.join(ctx)()
	}
	for {
		number, err := t.next(ctx)
		if err != nil || ctx.Err() != nil || !t.during(ctx, number, work) {
			return err
		}
	}
}

// next waits until a term is held or ctx has ended.
func (t *Term) next(ctx context.Context) (number uint64, _ error) {
	for number == 0 && ctx.Err() == nil {
		before, _ := t.activity()
		limit := nextRequestWithin
		if before == 0 {
			limit = firstRequestWithin
		}
		waiting, cancel := context.WithTimeout(ctx, limit)
		number = t.until(waiting, func(number uint64) bool {
			_, misused := t.activity()
			return number != 0 || misused != nil
		})
		cancel()
		requests, misused := t.activity()
		switch {
		case misused != nil:
			return 0, misused
		case number == 0 && requests == before && ctx.Err() == nil:
			return 0, csi.ErrNoElector
		}
	}
	return number, nil
}

func (t *Term) activity() (requests uint64, misused error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.requests, t.misused
}

// during calls work for one term, and reports whether it was told to stop.
func (t *Term) during(ctx context.Context, number uint64, work func(context.Context)) (stopped bool) {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	watching.Go(func() {
		defer stop()
		t.until(ctx, func(current uint64) bool { return current != number })
	})
	work(ctx)
	return ctx.Err() != nil
}

// until waits for ctx to end, or for done to be true of the term that is held, or of zero. It returns that number.
func (t *Term) until(ctx context.Context, done func(uint64) bool) uint64 {
	for {
		changed, due := t.nextChange()
		if number, _ := t.Current(); done(number) || ctx.Err() != nil {
			return number
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
		}
	}
}

// nextChange returns what tells that Current may have changed: a request or a response, or the passing of time.
func (t *Term) nextChange() (changed <-chan struct{}, due <-chan time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	switch {
	case t.held == nil:
	case time.Until(t.held.begins) > 0:
		due = time.After(time.Until(t.held.begins))
	case t.held.left() > 0:
		due = time.After(t.held.left())
	}
	return t.changed, due
}

// notify wakes those who wait for a change. The caller holds t.mu.
func (t *Term) notify() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}
