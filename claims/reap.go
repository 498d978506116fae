package claims

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ReapOnStart makes one pass over the store. It resumes every unfinished release, and releases
// every claim whose holder is confirmed gone. Call it on becoming leader, or use a [Watcher].
//
// It resumes a release at once, even one that another replica is still making. It then leaves a fence, so that
// [Acquire] and [Ledger.Publish] are refused until that replica's unpublish can no longer land.
//
// One failing claim or unreadable record does not stop the pass. The report says what was
// released, kept and failed, and why, even when there is an error. The error is nil only if the
// pass reached the end of the store and no [Outcome] has an error.
//
// RBAC, with [NewConfigMapStore]: get, list, patch and delete on configmaps; and what Gone and InUse need.
func ReapOnStart(ctx context.Context, cfg Config) (Report, error) {
	if err := cfg.completeForReaping(); err != nil {
		return Report{}, err
	}
	var (
		mu       sync.Mutex
		report   Report
		problems firstError
	)
	err := newReleaser(cfg, starting).pass(ctx, func(o Outcome) {
		mu.Lock()
		defer mu.Unlock()
		report.add(o)
		problems.add(o)
		cfg.observe(o)
	})
	return report, errors.Join(err, problems.err())
}

// pass reaps every record. It returns an error if it did not reach the end.
func (r *releaser) pass(ctx context.Context, emit func(Outcome)) error {
	work := func(ctx context.Context, record Record) {
		if ctx.Err() != nil {
			return
		}
		volume := record.Volume
		record, err := r.removeExpired(ctx, record)
		if err != nil {
			emit(storeFailure(volume, err))
			return
		}
		for _, it := range r.release(ctx, record, record.Claims) {
			emit(it.Outcome)
		}
	}
	if r.Workers == 1 { // with no goroutine, the explorer can follow it
		return r.eachRecord(ctx, func(record Record) { work(ctx, record) }, emit)
	}
	records := make(chan Record, r.Workers)
	var workers sync.WaitGroup
	for range r.Workers {
		workers.Go(func() {
			ctx, cancel := context.WithCancel(ctx) // so that the workers' deadlines share no lock
			defer cancel()
			for record := range records {
				work(ctx, record)
			}
		})
	}
	err := func() error {
		defer workers.Wait()
		defer close(records)
		return r.eachRecord(ctx, func(record Record) { records <- record }, emit)
	}()
	if err == nil {
		err = ctx.Err()
	}
	return err
}

func (c *Config) eachRecord(ctx context.Context, visit func(Record), emit func(Outcome)) error {
	for record, err := range c.Store.List(ctx) {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrUnreadable):
			emit(storeFailure(record.Volume, err))
		case err != nil:
			return fmt.Errorf("list claims: %w", err)
		default:
			visit(record)
		}
	}
	return ctx.Err()
}

func storeFailure(volume string, err error) Outcome {
	return Outcome{Volume: volume, Verdict: Failed, Reason: "the store failed", Err: err}
}
