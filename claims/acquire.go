package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
)

// Acquire stores a claim on a volume. Call it before the backend. It is idempotent, and acquiring
// again defeats a release that has not reached its first checkpoint. In ControllerPublishVolume,
// use [Ledger.Publish] instead: it also keeps an unpublish from being reordered with the backend's call.
//
// The same compare-and-swap enforces the [Mode]. The error wraps [ErrRefused], and names the
// holder in the way, if the modes clash or a release is under way on the same node. A claim counts
// until it is freed. Acquiring again with another node name, mode or attributes is refused too.
//
// RBAC, with [NewConfigMapStore]: get, create and patch on configmaps.
func Acquire(ctx context.Context, store Store, volume string, claim Claim) error {
	claim.Checkpoint = Held
	claim.Acquired = 1
	claim.Release = ""
	claim.Attributes = maps.Clone(claim.Attributes)
	err := errors.Join(checkStore(store), checkVolume(volume), claim.check())
	if err == nil {
		q, leave := queuesOf(store).open(store, volume)
		defer leave()
		var refusal error
		stored := q.update(ctx, 0, func(d *draft) { refusal = acquire(d, claim) })
		err = cmp.Or(stored.err, refusal)
	}
	if err != nil {
		return fmt.Errorf("acquire volume %q for %v: %w", volume, claim.Holder, err)
	}
	return nil
}

func acquire(d *draft, claim Claim) error {
	if held, ok := d.find(claim); ok && held.Checkpoint == Held {
		sameAttributes := maps.Equal(held.ownAttributes(), claim.ownAttributes())
		if held.Node != claim.Node || held.Mode != claim.Mode || !sameAttributes {
			return fmt.Errorf("%w: %v already holds it with another node name, mode or attributes",
				ErrRefused, held.Holder)
		}
		held.Acquired++
		d.set(held)
		return nil
	}
	for other := range d.all() {
		switch {
		case other.isFence() && !other.covers(claim.NodeID): // it concerns another node
		case other.Checkpoint != Held && (other.covers(claim.NodeID) || !other.shares(&claim)):
			return fmt.Errorf("%w: the claim of %v on the node %q is being released",
				ErrRefused, other.Holder, other.NodeID)
		case !other.shares(&claim):
			return fmt.Errorf("%w: %v holds it as %v on the node %q",
				ErrRefused, other.Holder, other.Mode, other.NodeID)
		}
	}
	d.set(claim)
	return nil
}

// shares reports whether the modes of two claims allow both.
func (c *Claim) shares(other *Claim) bool {
	return c.Mode == other.Mode && c.Mode != SingleWriter && (c.Mode != SingleNode || c.NodeID == other.NodeID)
}
