package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// A batch takes claims of one volume along the checkpoints together. One write stores a checkpoint
// for all of them, and authorizes the unpublishes that follow it.
type batch struct {
	*releaser
	writer *writer
	record Record // from before the checks, until the first write
	items  []*item

	proof proof
}

// A proof is the last write, if it authorizes the unpublishes that are being made.
type proof struct {
	valid bool
	term  uint64
	sent  stopwatch.Instant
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
	b.finish(ctx)
	for _, it := range b.items {
		if it.owned && it.Verdict == Failed {
			b.calls.wrote(it.Volume, &it.Claim, it.landsBy, b.trigger != requested)
		}
	}
}

// finish frees the claims whose unpublishes have succeeded, even if whoever asked for that has given up.
func (b *batch) finish(ctx context.Context) {
	active := b.active()
	if len(active) == 0 {
		return
	}
	if b.trigger == requested {
		var cancel context.CancelFunc
		ctx, cancel = stopwatch.Outlive(ctx, b.Timeout)
		defer cancel()
	}
	if _, err := b.save(ctx); err != nil {
		b.fail(active, err)
	}
}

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
	claim := it.Claim.withNoCall()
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
		Term:    b.Term,
		Authorize: func(ctx context.Context) error {
			err := b.prove(ctx)
			unsaved = err != nil
			return err
		},
		Send: func(ctx context.Context) error {
			if !it.active() { // the write found that it needs no call
				return nil
			}
			landsBy, err := b.send(ctx, it.send)
			it.landsBy = latest(it.landsBy, landsBy)
			return err
		},
	}.Do(ctx)
	if unsaved {
		b.fail(b.active(), err)
	} else if it.active() {
		b.takeResult(it, err)
	}
}

// prove writes the checkpoints, unless the last write still authorizes another call. It does so for half a
// Timeout, since a watcher may take over after a whole one.
func (b *batch) prove(ctx context.Context) error {
	term, _ := b.Term.Current() // Call reports the error
	if p := b.proof; p.valid && p.term == term && p.sent.Age() < b.Timeout/2 {
		stopwatch.RestsOn(ctx, p.sent)
		return nil
	}
	sent, err := b.save(ctx)
	b.proof = proof{valid: err == nil, term: term, sent: sent}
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
