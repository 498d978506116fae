package claims

import (
	"context"
	"errors"
	"time"

	"github.com/csistate/csistate/internal/stopwatch"
)

// save stores the checkpoint that each active item has reached, in one write, and returns when that was sent.
func (b *batch) save(ctx context.Context) (stopwatch.Instant, error) {
	active := b.active()
	moved := make([]item, len(active))
	write := func(full bool) written {
		return b.authorize(ctx, b.writer, func(d *draft, now time.Time) {
			next := checkpointWrite{batch: b, draft: d, now: now, full: full}
			for i, it := range active {
				moved[i] = *it
				if next.stillApplies(&moved[i]) {
					next.move(&moved[i])
				}
			}
		})
	}
	saved := write(false)
	if errors.Is(saved.Err, ErrFull) {
		saved = write(true)
	}
	if saved.Err != nil {
		return saved.Sent, saved.Err
	}
	b.record = saved.Record
	for i, it := range active {
		*it = moved[i]
		if it.fence.isFence() {
			b.calls.wrote(it.Volume, &it.fence, it.landsBy, false)
		}
	}
	return saved.Sent, nil
}

// A checkpointWrite is one draft of a batch's next checkpoints.
type checkpointWrite struct {
	*batch
	draft *draft
	now   time.Time
	full  bool // whether the record has no room to grow
}

// stillApplies compares an item with the stored claim. If the release must not go on as it is, it ends
// the item or has it checked again:
//
//  1. A claim that has left the record was released by someone else.
//  2. One that was acquired again stays.
//  3. The first checkpoint needs the version from before the liveness check. In any other, the claim
//     may have been freed and acquired anew, and look the same.
//  4. If another caller has written the claim since, a watcher leaves it to that one. Any other releaser
//     goes on from the later of the two checkpoints, and will fence that caller's calls.
func (w checkpointWrite) stillApplies(it *item) bool {
	seen := it.Claim
	stored, ok := w.draft.find(seen)
	same := ok && stored.revision() == seen.revision()
	switch {
	case !ok, seen.Checkpoint != Held && stored.Release != seen.Release:
		it.end(Released, nil)
	case stored.Checkpoint == Held && !same:
		it.keep("it was acquired again", nil)
	case stored.Checkpoint == Held && w.trigger != requested && w.draft.base.Version != w.record.Version:
		it.again = true
	case same:
		it.Claim = stored
	case w.trigger == watching:
		it.keep(reasonOtherCaller, nil)
	default:
		it.Claim = stored
		it.landsBy = latest(it.landsBy, w.calls.of(it.Volume, &stored, w.Timeout).landsBy)
		it.again = seen.Checkpoint == Held || stored.Checkpoint > it.reached
		it.owned = false
	}
	return it.active()
}

// move puts an item's checkpoint in the draft. A write always changes the claim, so that others can
// tell that its release is not abandoned.
func (w checkpointWrite) move(it *item) {
	c := it.Claim.withNoCall()
	switch {
	case it.reached == Freed:
		w.free(it)
		return
	case it.reached == NodeDetached && w.nodeStillUsed(c):
		w.free(it)
		w.keepPending(c.NodeID)
		return
	case it.reached > c.Checkpoint:
		c.Checkpoint, c.Release = it.reached, it.release
	case w.full:
		c.Acquired = c.Acquired%9 + 1 // another value, with no more digits
	default:
		c.Acquired++
	}
	it.Claim = w.set(c, it.landsBy)
	it.owned = true
}

// set puts a claim in the draft, with a stamp if there is room.
func (w checkpointWrite) set(c Claim, landsBy time.Time) Claim {
	if !w.full {
		c = w.stamp(c, w.now, landsBy)
	}
	w.draft.set(c)
	return c
}

// nodeStillUsed reports whether another claim will come to the controller unpublish after c. One that
// is NodeDetached may have made the same choice, so it does not count.
func (w checkpointWrite) nodeStillUsed(c Claim) bool {
	for other := range w.draft.on(c.NodeID) {
		if other.Checkpoint < NodeDetached && other.Holder != c.Holder {
			return true
		}
	}
	return false
}

// keepPending changes the claims on a node whose publish is under way. The volume is left attached for
// them, so they must stay even if that publish is refused.
func (w checkpointWrite) keepPending(nodeID string) {
	for c := range w.draft.on(nodeID) {
		if c.isPending() {
			renewed := *c
			renewed.Acquired++
			w.set(renewed, w.calls.of(w.record.Volume, c, w.Timeout).landsBy)
		}
	}
}

// free removes an item's claim. If an unpublish may still be on its way, a fence takes its place.
func (w checkpointWrite) free(it *item) {
	w.draft.remove(it.Claim)
	if w.now.Before(it.landsBy) {
		fence := newFence(it.Claim.Node, it.Claim.NodeID, derivedID(w.draft.base.Version, it.Claim))
		if earlier, ok := w.draft.find(fence); ok {
			it.landsBy = latest(it.landsBy, w.calls.of(it.Volume, &earlier, w.Timeout).landsBy)
		}
		it.fence = w.set(fence, it.landsBy)
	}
	it.end(Released, nil)
}
