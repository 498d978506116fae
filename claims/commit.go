package claims

import (
	"context"
	"errors"
	"time"

	"github.com/csistate/csistate/internal/stopwatch"
)

// maxAttempts bounds a compare-and-swap loop. Each conflict is another writer's progress.
const maxAttempts = 100

// A commit is one caller's turn at a queue.
type commit struct {
	*queue
	own *update // the caller's, whose context the requests have
	// live says that the latest copy came from a request of this turn, which was sent at that instant.
	live bool
	sent stopwatch.Instant
}

// run gives each update of a batch its result, unless the context ends.
func (c *commit) run(batch []*update) {
	record, err := c.swap(batch)
	for attempt := 1; attempt < maxAttempts && errors.Is(err, ErrConflict); attempt++ {
		record, err = c.swap(batch)
	}
	switch {
	case err != nil && stopwatch.Ended(c.own.ctx) != nil: // the others wait for the next turn
	case noRoom(err) && len(batch) > 1: // find the updates that it concerns
		c.run(batch[:len(batch)/2])
		c.run(batch[len(batch)/2:])
	default:
		c.finish(batch, result{Record: record, sent: c.sent, err: err})
	}
}

// noRoom reports whether a store refused a record, without a write, for a claim that it adds.
func noRoom(err error) bool { return errors.Is(err, ErrFull) || errors.Is(err, errTerminating) }

// swap makes one compare-and-swap. It tries the latest copy first. If that leads to no write, only
// a read can show that the copy is current.
func (c *commit) swap(batch []*update) (Record, error) {
	if d := c.apply(batch); d != nil && (d.changed || c.live) {
		record, err := c.write(batch, d)
		if c.live || !noRoom(err) {
			return record, err
		}
	}
	_, err := c.request(batch, func(ctx context.Context) (Record, error) { return c.store.Get(ctx, c.volume) })
	if err != nil {
		return Record{}, err
	}
	return c.write(batch, c.apply(batch))
}

// apply runs the edits on the latest copy, if there is one.
func (c *commit) apply(batch []*update) *draft {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		return nil
	}
	d := &draft{base: *c.latest}
	for _, u := range batch {
		if err := stopwatch.Ended(u.ctx); err != nil {
			u.end(result{err: err})
		}
		if !u.over {
			u.edit(d)
		}
	}
	return d
}

func (c *commit) write(batch []*update, d *draft) (Record, error) {
	if !d.changed {
		return d.base, nil
	}
	return c.request(batch, func(ctx context.Context) (record Record, err error) {
		record = d.record()
		record.Version, err = c.store.Put(ctx, record)
		return record, err
	})
}

// request calls the store, within the shortest timeout of the batch, and keeps the copy that it gives.
func (c *commit) request(batch []*update, do func(context.Context) (Record, error)) (record Record, err error) {
	var timeout time.Duration
	for _, u := range batch {
		if timeout == 0 || 0 < u.timeout && u.timeout < timeout {
			timeout = u.timeout
		}
	}
	ctx := c.own.ctx
	if len(batch) > 1 || batch[0] != c.own {
		ctx = withoutDeadline{ctx}
	}
	sent, err := stopwatch.Request(ctx, timeout, func(ctx context.Context) (err error) {
		record, err = do(ctx)
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case err == nil:
		c.latest = &record
		c.live = true
		c.sent = sent
	case !noRoom(err):
		c.latest = nil
		c.live = false
	}
	return record, err
}

// withoutDeadline is a context that does not say when it will end. client-go's rate limiter refuses at
// once a request that would miss its deadline, and that must not fail other callers' updates.
type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
