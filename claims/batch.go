package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// A batch takes claims of one volume along the checkpoints together. One write stores a checkpoint
// for all of them, and authorizes the unpublishes that follow it.
type batch struct {
	*releaser
	queue  *queue
	record Record // from before the checks, until the first write
	items  []*item

	proof proof
}

// A proof is the last write, if it authorizes the unpublishes that are being made.
type proof struct {
	valid bool
	term  uint64
	sent  stopwatch.Instant
	seen  stopwatch.Instant // when a response last showed that it stands
}

func (b *batch) run(ctx context.Context) {
	for _, it := range b.active() {
		it.reached = b.nextCall(max(it.reached, it.Claim.Checkpoint, Releasing))
		it.release = it.Claim.Release
		if it.Claim.Checkpoint == Held {
			it.release = derivedID(b.record.Version, it.Claim) // the volume never has that version again
		}
	}
	b.unpublishAt(ctx, Releasing)
	b.unpublishAt(ctx, NodeDetached)
	if active := b.active(); len(active) > 0 {
		if _, err := b.save(ctx); err != nil {
			b.fail(active, err)
		}
	}
	for _, it := range b.items {
		if it.owned && it.Verdict == Failed && b.sightings != nil {
			b.sightings.wrote(it.Volume, &it.Claim, it.quiet, !b.asked)
		}
	}
}

func (it *item) active() bool { return !it.over && !it.again }

func (b *batch) active() []*item {
	return slices.DeleteFunc(slices.Clone(b.items), func(it *item) bool { return !it.active() })
}

// nextCall returns the first checkpoint, from c on, that the driver has an unpublish for, or Freed.
func (b *batch) nextCall(c Checkpoint) Checkpoint {
	for c < Freed && !b.hasUnpublish(c) {
		c++
	}
	return c
}

// unpublishAt makes the unpublishes that follow a checkpoint. It prepares all before it authorizes any.
func (b *batch) unpublishAt(ctx context.Context, checkpoint Checkpoint) {
	b.proof.valid = false
	for _, it := range b.items {
		if it.active() && it.reached == checkpoint {
			b.prepare(ctx, it)
		}
	}
	for _, it := range b.items {
		if it.active() && it.reached == checkpoint {
			b.unpublish(ctx, it)
		}
	}
}

func (b *batch) prepare(ctx context.Context, it *item) {
	claim := it.Claim.settled()
	claim.Checkpoint, claim.Release = it.reached, it.release
	var err error
	it.send, err = b.prepareUnpublish(ctx, it.Volume, claim)
	err = csi.Prepared(it.send != nil, err)
	if err != nil {
		b.takeResult(it, csi.NotSent(object.Unrelated(err)))
	}
}

func (b *batch) unpublish(ctx context.Context, it *item) {
	var unsaved bool
	err := preconditions.Call{
		Timeout: b.Timeout,
		Term:    b.leaderTerm(),
		Authorize: func(ctx context.Context) error {
			err := b.authorize(ctx)
			unsaved = err != nil
			return err
		},
		Send: func(ctx context.Context) error {
			if !it.active() { // the write found that it needs no call
				return nil
			}
			err := it.send(ctx)
			it.quiet = latest(it.quiet, quietAfter(ctx, err))
			return err
		},
	}.Do(ctx)
	if unsaved {
		b.fail(b.active(), err)
	} else if it.active() {
		b.takeResult(it, err)
	}
}

func (b *batch) leaderTerm() *preconditions.Term {
	if b.asked {
		return nil // any replica may serve a CSI call
	}
	return b.Term
}

// authorize writes the checkpoints, unless the last write still authorizes another call:
//
//  1. A write authorizes calls for half a Timeout, since a watcher may take over after a whole one.
//  2. Another caller may take over at once, and only a Ledger then fences the node. So any other
//     releaser first checks that the record is unchanged, unless it saw it a moment ago.
func (b *batch) authorize(ctx context.Context) error {
	term, _ := b.leaderTerm().Current() // Call reports the error
	moment := b.Timeout / 1000
	p := &b.proof
	p.valid = p.valid && p.term == term && p.sent.Age() < b.Timeout/2
	if p.valid && !b.fences && p.seen.Age() >= moment {
		live, err := b.queue.read(ctx, b.Timeout)
		p.valid = err == nil && live.Version == b.record.Version && p.sent.Age() < b.Timeout/2
		p.seen = stopwatch.Now()
	}
	if p.valid {
		stopwatch.RestsOn(ctx, p.sent)
		return nil
	}
	sent, err := b.save(ctx)
	*p = proof{valid: err == nil, term: term, sent: sent, seen: stopwatch.Now()}
	return err
}

// takeResult moves an item to its next checkpoint, or fails it, by the result of its unpublish.
func (b *batch) takeResult(it *item, err error) {
	switch {
	case it.reached == Releasing && errors.Is(err, ErrNodeGone):
		it.Reason += "; its node is gone for good"
	case it.reached == Releasing && err != nil:
		it.end(Failed, fmt.Errorf("node unpublish: %w", err))
		return
	case err != nil:
		it.end(Failed, fmt.Errorf("controller unpublish: %w", err))
		return
	}
	it.reached = b.nextCall(it.reached + 1)
}

func (b *batch) fail(items []*item, err error) {
	for _, it := range items {
		it.end(Failed, err)
	}
}

// quietAfter returns the deadline of a call that got no response, and so may land until then.
// For one that the backend responded to, even with "busy" or "too many requests", it returns zero.
func quietAfter(ctx context.Context, err error) (quiet time.Time) {
	code := drivererr.CodeOf(err)
	responded := code.Final() || code == drivererr.Aborted || code == drivererr.ResourceExhausted
	if err != nil && !responded && !errors.Is(err, ErrNodeGone) {
		quiet, _ = ctx.Deadline()
	}
	return quiet
}
