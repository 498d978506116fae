package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// Acquire stores a claim on a volume. Call it before the backend. It is idempotent, and acquiring
// again defeats a release that has not reached its first checkpoint. In ControllerPublishVolume,
// use [Ledger.Publish] instead: it also keeps an unpublish from being reordered with the backend's call.
//
// The same compare-and-swap enforces the [Mode]. The error wraps [ErrRefused], and names the holder in the
// way, if the modes clash, a release is under way on the same node, or an earlier unpublish may still land.
// A claim counts until it is freed. Acquiring again with another node name, mode or attributes is refused too.
//
// RBAC, with [NewConfigMapStore]: get, create and patch on configmaps.
func Acquire(ctx context.Context, store Store, volume string, claim Claim) error {
	claim.Checkpoint = Held
	claim.Acquired = 1
	claim.Release = ""
	claim.Attributes = maps.Clone(claim.Attributes)
	err := errors.Join(checkVolume(volume), claim.check(), claim.checkReserved())
	if store == nil {
		err = errors.New("the store is nil")
	}
	if err == nil {
		s := sharedBy(store)
		w := s.open(store, volume)
		defer w.Close()
		var refusal error
		stored := w.Update(ctx, 0, func(d *draft) { refusal = acquire(d, claim, &s.calls) })
		err = cmp.Or(stored.Err, refusal)
	}
	if err != nil {
		return fmt.Errorf("acquire volume %q for %v: %w", volume, claim.Holder, err)
	}
	return nil
}

// checkReserved refuses a caller's claim that would pass for one of this package's own.
func (c Claim) checkReserved() error {
	for key := range c.Attributes {
		if strings.HasPrefix(key, reservedPrefix) {
			return fmt.Errorf("the attribute %q is reserved, as is any that begins with %q", key, reservedPrefix)
		}
	}
	if c.Holder.Kind == fenceKind || c.Holder.Kind == publishKind {
		return fmt.Errorf("the holder kind %q is reserved", c.Holder.Kind)
	}
	return checkNodeID(c.NodeID)
}

func acquire(d *draft, claim Claim, calls *callTimes) error {
	if held, ok := d.find(claim); ok && held.Checkpoint == Held {
		if held.Node != claim.Node || held.Mode != claim.Mode || !maps.Equal(held.ownAttributes(), claim.Attributes) {
			return fmt.Errorf("%w: %v already holds it with another node name, mode or attributes",
				ErrRefused, held.Holder)
		}
		held.Acquired++
		d.set(held.with(nodeMissingKey, ""))
		return nil
	}
	var expired []Claim
	for other := range d.all() {
		switch {
		case other.isFence() && !other.fences(&claim):
		case other.isFence():
			// Nothing here can stand in for the Timeout of a writer that left no stamp.
			if other.stamp().written.IsZero() || !calls.passed(calls.of(d.base.Volume, other, 0).landsBy) {
				return fmt.Errorf("%w: an unpublish from the node %q may still land", ErrRefused, other.NodeID)
			}
			expired = append(expired, *other)
		case other.Checkpoint != Held && (other.NodeID == claim.NodeID || !other.shares(&claim)):
			return fmt.Errorf("%w: the claim of %v on the node %q is being released",
				ErrRefused, other.Holder, other.NodeID)
		case !other.shares(&claim):
			return fmt.Errorf("%w: %v holds it as %v on the node %q",
				ErrRefused, other.Holder, other.Mode, other.NodeID)
		}
	}
	for _, fence := range expired {
		d.remove(fence)
	}
	d.set(claim)
	return nil
}

// shares reports whether the modes of two claims allow both.
func (c *Claim) shares(other *Claim) bool {
	return c.Mode == other.Mode && c.Mode != SingleWriter && (c.Mode != SingleNode || c.NodeID == other.NodeID)
}
