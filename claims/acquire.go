package claims

import (
	"context"
	"errors"
	"fmt"
	"maps"
)

// Acquire stores a claim on a volume. Call it before the backend. It is idempotent, and acquiring
// again defeats a release that has not reached its first checkpoint.
//
// The same compare-and-swap enforces the [Mode]. The error wraps [ErrRefused], and names the
// holder in the way, if the modes clash or a release is under way on the same node. A claim counts
// until it is freed. Acquiring again with another node name, mode or attributes is refused too.
//
// RBAC, with [NewConfigMapStore]: get, create and patch on configmaps.
func Acquire(ctx context.Context, store Store, volume string, claim Claim) error {
	claim.Checkpoint, claim.Acquired, claim.Release = Held, 1, ""
	err := errors.Join(checkVolume(volume), claim.check())
	if store == nil {
		err = errors.New("the store is nil")
	}
	if err == nil {
		err = ErrConflict
		for attempt := 0; attempt < maxAttempts && errors.Is(err, ErrConflict); attempt++ {
			err = tryAcquire(ctx, store, volume, claim)
		}
	}
	if err != nil {
		return fmt.Errorf("acquire volume %q for %v: %w", volume, claim.Holder, err)
	}
	return nil
}

func tryAcquire(ctx context.Context, store Store, volume string, claim Claim) error {
	record, err := store.Get(ctx, volume)
	if err != nil {
		return err
	}
	if i := record.index(claim); i >= 0 && record.Claims[i].Checkpoint == Held {
		held := &record.Claims[i]
		if held.Node != claim.Node || held.Mode != claim.Mode || !maps.Equal(held.Attributes, claim.Attributes) {
			return fmt.Errorf("%w: %v already holds it with another node name, mode or attributes", ErrRefused, held.Holder)
		}
		held.Acquired++
	} else {
		for _, other := range record.Claims {
			if err := other.admits(claim); err != nil {
				return err
			}
		}
		record.Claims = append(record.Claims, claim)
	}
	_, err = store.Put(ctx, record)
	return err
}

// admits returns an error if c is in the way of a new claim.
func (c Claim) admits(claim Claim) error {
	sameNode := c.NodeID == claim.NodeID
	shares := c.Mode == claim.Mode && c.Mode != SingleWriter && (c.Mode != SingleNode || sameNode)
	switch {
	case c.Checkpoint != Held && (sameNode || !shares):
		return fmt.Errorf("%w: the claim of %v on the node %q is being released", ErrRefused, c.Holder, c.NodeID)
	case !shares:
		return fmt.Errorf("%w: %v holds it as %v on the node %q", ErrRefused, c.Holder, c.Mode, c.NodeID)
	}
	return nil
}
