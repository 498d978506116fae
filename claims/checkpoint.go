package claims

import (
	"context"
	"errors"

	"github.com/csistate/csistate/internal/stopwatch"
)

// save stores the checkpoint that each active item has reached, in one write, and returns when that was sent.
func (b *batch) save(ctx context.Context) (stopwatch.Instant, error) {
	active := b.active()
	moved := make([]item, len(active))
	write := func(full bool) result {
		return b.queue.update(ctx, b.Timeout, func(d *draft) {
			for i, it := range active {
				moved[i] = *it
				if b.stillApplies(d, &moved[i]) {
					b.move(d, &moved[i], full)
				}
			}
		})
	}
	saved := write(false)
	if errors.Is(saved.err, ErrFull) {
		saved = write(true)
	}
	if saved.err != nil {
		return saved.sent, saved.err
	}
	b.record = saved.Record
	for i, it := range active {
		*it = moved[i]
		if it.fence.isFence() {
			b.sightings.wrote(it.Volume, &it.fence, it.quiet, false)
		}
	}
	return saved.sent, nil
}

// stillApplies compares an item with the stored claim. If the release must not go on as it is, it ends
// the item or has it checked again:
//
//  1. A claim that has left the record was released by someone else.
//  2. One that was acquired again stays.
//  3. The first checkpoint needs the version from before the liveness check. In any other, the claim
//     may have been freed and acquired anew, and look the same.
//  4. If another caller has written the claim since, a releaser with sightings leaves it to that one.
//     Any other goes on from the later of the two checkpoints.
func (b *batch) stillApplies(d *draft, it *item) bool {
	seen := it.Claim
	stored, ok := d.find(seen)
	same := ok && stored.revision() == seen.revision()
	switch {
	case !ok, seen.Checkpoint != Held && stored.Release != seen.Release:
		it.end(Released, nil)
	case stored.Checkpoint == Held && !same:
		it.keep("it was acquired again", nil)
	case stored.Checkpoint == Held && !b.asked && d.base.Version != b.record.Version:
		it.again = true
	case !same && b.sightings != nil:
		it.keep(reasonOtherCaller, nil)
	case !same && (seen.Checkpoint == Held || stored.Checkpoint > it.reached):
		it.Claim = stored
		it.again = true
	default:
		it.Claim = stored
	}
	return it.active()
}

// move puts an item's checkpoint in the draft. A write always changes the claim, so that others can
// tell that its release is not abandoned. full says that the record has no room to grow.
func (b *batch) move(d *draft, it *item, full bool) {
	c := it.Claim.settled()
	switch {
	case it.reached == Freed:
		b.free(d, it)
		return
	case it.reached == NodeDetached && nodeStillUsed(d, c):
		b.free(d, it)
		keepPending(d, c.NodeID)
		return
	case it.reached > c.Checkpoint:
		c.Checkpoint, c.Release = it.reached, it.release
	case full:
		c.Acquired = c.Acquired%9 + 1 // another value, with no more digits
	default:
		c.Acquired++
	}
	d.set(c)
	it.Claim = c
	it.owned = true
}

// nodeStillUsed reports whether another claim will come to the controller unpublish after c. One that
// is NodeDetached may have made the same choice, so it does not count.
func nodeStillUsed(d *draft, c Claim) bool {
	for other := range d.on(c.NodeID) {
		if other.Checkpoint < NodeDetached && other.Holder != c.Holder {
			return true
		}
	}
	return false
}

// keepPending changes the claims on a node whose publish is under way. The volume is left attached for
// them, so they must stay even if that publish is refused.
func keepPending(d *draft, nodeID string) {
	for c := range d.on(nodeID) {
		if c.isPending() {
			renewed := *c
			renewed.Acquired++
			d.set(renewed)
		}
	}
}

// free removes an item's claim. If an unpublish may still be on its way, a fence takes its place.
func (b *batch) free(d *draft, it *item) {
	d.remove(it.Claim)
	if b.fences && !b.sightings.passed(it.quiet) {
		it.fence = newFence(it.Claim.NodeID, derivedID(d.base.Version, it.Claim))
		// The first release takes a fence for an unfinished release, which needs these.
		it.fence.Node, it.fence.Attributes = it.Claim.Node, it.Claim.ownAttributes()
		if earlier, ok := d.find(it.fence); ok {
			it.quiet = latest(it.quiet, b.sightings.of(it.Volume, &earlier).quiet)
		}
		d.set(it.fence)
	}
	it.end(Released, nil)
}
