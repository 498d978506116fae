package claims

import (
	"context"
	"sync"
	"time"

	"github.com/csistate/csistate/claims/internal/groupwrite"
)

// A lastCheck is what a leader remembers of the last time that it checked a claim.
type lastCheck struct {
	revision revision
	pending  bool
	due      time.Time // of the next check, if it needs one before a sweep
	retry    bool      // whether that is by the volume's backoff
}

// lastChecks has the last check of each claim on a volume.
type lastChecks map[identity]lastCheck

// needsAnother reports whether a claim needs another check:
//
//  1. It does if it has changed, or its holder was notified.
//  2. One that is waiting does when it is due. So a failing release's own checkpoint does not wake it.
//  3. Any other does in a sweep.
func (last lastCheck) needsAnother(c *Claim, todo task, now time.Time) bool {
	switch {
	case last.revision != c.revision(), last.pending != c.isPending(), todo.Notified.Has(c.Holder):
		return true
	case !last.due.IsZero():
		return !now.Before(last.due)
	default:
		return todo.Swept
	}
}

// next returns when the first claim is due, or zero, and whether any is waiting for the backoff.
func (all lastChecks) next() (due time.Time, retry bool) {
	for _, last := range all {
		retry = retry || last.retry
		if !last.due.IsZero() && (due.IsZero() || last.due.Before(due)) {
			due = last.due
		}
	}
	return due, retry
}

// sync works on one volume. It returns an error if the store fails before any claim is checked.
func (l *leader) sync(ctx context.Context, volume string, todo task) error {
	l.mu.Lock()
	before := l.checked[volume]
	l.mu.Unlock()
	if due, _ := before.next(); due.IsZero() && !todo.Changed && !todo.Swept && len(todo.Notified) == 0 {
		return nil // the timer of a wait that has ended
	}
	record, err := l.current(ctx, volume, todo.Record)
	if err != nil {
		return err
	}
	l.backlog.SetHolders(volume, record.holders())

	after := lastChecks{}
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
	retryAt := sync.OnceValue(func() time.Time { return time.Now().Add(l.backoff.When(volume)) })
	for _, it := range l.releaser.release(ctx, record, chosen) {
		l.report(ctx, it.Outcome)
		last := lastCheck{revision: it.Claim.revision(), pending: it.Claim.isPending(), due: it.due}
		if it.Err != nil || it.inUse {
			last.due = retryAt()
			last.retry = true
		}
		if it.Claim.Checkpoint != Freed {
			after[it.Claim.identity()] = last
		}
	}
	l.remember(volume, after)
	return nil
}

// current returns a volume's record, ready for its checks. It reads one only if it is given no copy.
func (l *leader) current(ctx context.Context, volume string, given *Record) (record Record, err error) {
	if given != nil {
		record = *given
	} else {
		get := func(ctx context.Context) (Record, error) { return l.releaser.Store.Get(ctx, volume) }
		record, err = groupwrite.Send(ctx, groupwrite.TheStore, get)
	}
	if err == nil {
		record, err = l.releaser.removeExpired(ctx, record)
	}
	if err == nil && l.cluster != nil {
		record, err = l.cluster.adopt(ctx, l.releaser, record)
	}
	return record, err
}

// remember keeps a volume's checks, and queues it for when the first is due again.
func (l *leader) remember(volume string, checks lastChecks) {
	l.mu.Lock()
	l.checked[volume] = checks
	if len(checks) == 0 {
		delete(l.checked, volume)
	}
	l.mu.Unlock()
	due, retry := checks.next()
	if !retry {
		l.backoff.Forget(volume)
	}
	if !due.IsZero() {
		l.backlog.After(time.Until(due), volume, task{})
	}
}
