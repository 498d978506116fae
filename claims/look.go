package claims

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A look is what a term remembers of the last time that it examined a claim.
type look struct {
	revision revision
	pending  bool
	due      time.Time // of the next look, if it needs one before a sweep
	retry    bool      // whether that is by the volume's backoff
}

// looks holds the last look at each claim on a volume.
type looks map[identity]look

// needsAnother reports whether a claim needs another look:
//
//  1. It does if it has changed, or its holder was notified.
//  2. One that is waiting does when it is due. So a failing release's own checkpoint does not wake it.
//  3. Any other does in a sweep.
func (l look) needsAnother(c *Claim, todo task, now time.Time) bool {
	switch {
	case l.revision != c.revision(), l.pending != c.isPending(), todo.holders[c.Holder]:
		return true
	case !l.due.IsZero():
		return !now.Before(l.due)
	default:
		return todo.sweep
	}
}

// look works on one volume. It returns an error if it cannot read the record.
func (t *term) look(ctx context.Context, volume string, todo task) error {
	record, err := t.current(ctx, volume, todo.listed)
	if err != nil {
		return err
	}
	t.index(record)
	before := t.swapLooks(volume, nil)
	after := looks{}
	now := time.Now()
	var chosen []Claim
	for i := range record.Claims {
		c := &record.Claims[i]
		if last := before[c.identity()]; last.needsAnother(c, todo, now) {
			chosen = append(chosen, *c)
		} else {
			after[c.identity()] = last
		}
	}

	retryAt := sync.OnceValue(func() time.Time { return time.Now().Add(t.backoff.When(volume)) })
	for _, it := range t.release(ctx, record, chosen) {
		t.observe(it.Outcome)
		l := look{revision: it.Claim.revision(), pending: it.Claim.isPending(), due: it.due}
		if it.Err != nil || it.inUse {
			l.due = retryAt()
			l.retry = true
		}
		if it.Claim.Checkpoint != Freed {
			after[it.Claim.identity()] = l
		}
	}
	t.swapLooks(volume, after)
	t.wake(volume, after)
	return nil
}

// current returns a volume's record, without the fences and pending publishes whose deadlines have passed.
func (t *term) current(ctx context.Context, volume string, listed *Record) (record Record, err error) {
	if listed != nil {
		record = *listed
	} else {
		record, err = t.Store.Get(ctx, volume)
	}
	if err != nil {
		return record, err
	}
	expired := func(c Claim) bool { return t.sightings.expired(volume, &c) }
	if t.DryRun || !slices.ContainsFunc(record.Claims, expired) {
		return record, nil
	}
	q, leave := t.queues.open(t.Store, volume)
	defer leave()
	q.suggest(record)
	saved := q.update(ctx, t.Timeout, func(d *draft) {
		for c := range d.all() {
			t.sightings.clear(d, c)
		}
	})
	return saved.Record, saved.err
}

// swapLooks stores a volume's looks, and returns those that it had.
func (t *term) swapLooks(volume string, updated looks) looks {
	t.looking.Lock()
	defer t.looking.Unlock()
	old := t.looks[volume]
	delete(t.looks, volume)
	if len(updated) > 0 {
		t.looks[volume] = updated
	}
	return old
}

// wake queues a volume for when its first claim is due, and ends its backoff if none needs that.
func (t *term) wake(volume string, all looks) {
	var first time.Time
	retry := false
	for _, l := range all {
		retry = retry || l.retry
		if !l.due.IsZero() && (first.IsZero() || l.due.Before(first)) {
			first = l.due
		}
	}
	if !retry {
		t.backoff.Forget(volume)
	}
	if !first.IsZero() {
		t.queue.AddAfter(volume, time.Until(first))
	}
}
