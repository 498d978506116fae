package claims

import (
	"cmp"
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/csistate/csistate/preconditions"
)

// Unpublish releases every claim on a node: it stores a checkpoint, calls Config.NodeUnpublish if
// there is one, calls unpublish with a deadline of Config.Timeout, and frees the claims. It succeeds
// only if unpublish does, and calls that even if the node has no claim.
//
// An empty node ID means every node. unpublish is then called for each node that has a claim, and
// last with the empty ID, for any that the ledger does not know of.
//
// It takes over at once from another replica that began the same release. The volume is then free for
// other nodes, but this one is refused until that replica's deadline has passed, which takes up to two
// Timeouts. After an unpublish that got no response, the node is refused until that call's deadline.
//
// The error wraps [ErrPending] if a publish to the node may be on its way, or comes between.
//
// RBAC, with [NewConfigMapStore]: get, create, patch and delete on configmaps.
func (l *Ledger) Unpublish(ctx context.Context, volume, nodeID string, unpublish func(ctx context.Context, nodeID string) error) error {
	if err := l.check(); err != nil {
		return err
	}
	err := cmp.Or(checkVolume(volume), checkNodeID(nodeID))
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", errInvalid, err)
	case unpublish == nil:
		err = fmt.Errorf("%w: the unpublish function is nil", errInvalid)
	default:
		err = l.serve(target{volume: volume, nodeID: nodeID}, func(q *queue) error {
			return newUnpublishCall(*l.releaser, q, nodeID, unpublish).do(ctx, l.newID)
		})
	}
	if err != nil {
		return fmt.Errorf("unpublish volume %q from node %q: %w", volume, nodeID, err)
	}
	return nil
}

func checkNodeID(nodeID string) error {
	if nodeID == allNodes || !utf8.ValidString(nodeID) {
		return fmt.Errorf("the node ID %q is reserved or not valid UTF-8", nodeID)
	}
	return nil
}

// An unpublishCall is one run of Unpublish. It acts only on the claims that its first read shows, so
// one that is held up cannot undo a later publish.
type unpublishCall struct {
	*releaser
	queue  *queue
	nodeID string          // empty for all
	called map[string]bool // by node ID
}

func newUnpublishCall(r releaser, q *queue, nodeID string, unpublish func(context.Context, string) error) *unpublishCall {
	u := &unpublishCall{releaser: &r, queue: q, nodeID: nodeID, called: map[string]bool{}}
	cfg := *r.Config
	cfg.DryRun = false
	cfg.PrepareControllerUnpublish = nil
	cfg.ControllerUnpublish = func(ctx context.Context, _ string, c Claim) error {
		u.called[c.NodeID] = true
		return unpublish(ctx, c.NodeID)
	}
	r.Config = &cfg
	r.asked = true
	return u
}

func (u *unpublishCall) concerns(c *Claim) bool {
	return (u.nodeID == "" || c.NodeID == u.nodeID) && !c.isFence()
}

func (u *unpublishCall) do(ctx context.Context, newID func() string) error {
	record, err := u.queue.read(ctx, 0)
	if err != nil {
		return err
	}
	var claims []Claim
	for i := range record.Claims {
		if u.concerns(&record.Claims[i]) {
			claims = append(claims, record.Claims[i])
		}
	}
	var pending error
	for _, it := range u.release(ctx, record, claims) {
		switch {
		case it.Verdict == Failed:
			err = cmp.Or(err, it.Err)
		case pending != nil:
		case it.Verdict == Kept:
			pending = fmt.Errorf("%w: the claim of %v stays, since %s", ErrPending, it.Claim.Holder, it.Reason)
		case !u.called[it.Claim.NodeID]: // only the backend's success proves a detach
			pending = fmt.Errorf("%w: the claims on %q changed meanwhile", ErrPending, it.Claim.NodeID)
		}
	}
	err = cmp.Or(err, pending)
	if err != nil || len(claims) > 0 && u.nodeID != "" {
		return err
	}
	return u.unpublishUnclaimed(ctx, newFence(cmp.Or(u.nodeID, allNodes), newID()))
}

// unpublishUnclaimed calls the backend for a node that has no claim, behind a fence.
func (u *unpublishCall) unpublishUnclaimed(ctx context.Context, fence Claim) error {
	var (
		quiet  time.Time
		raised bool
	)
	err := preconditions.Call{
		Timeout: u.Timeout,
		Authorize: func(ctx context.Context) error {
			var refusal error
			saved := u.queue.update(ctx, u.Timeout, func(d *draft) { quiet, refusal = u.raise(d, fence) })
			raised = saved.err == nil && refusal == nil
			return cmp.Or(saved.err, refusal)
		},
		Send: func(ctx context.Context) error {
			err := u.ControllerUnpublish(ctx, u.queue.volume, Claim{NodeID: u.nodeID})
			quiet = latest(quiet, quietAfter(ctx, err))
			return err
		},
	}.Do(ctx)
	if !raised {
		return err
	}
	u.sightings.wrote(u.queue.volume, &fence, quiet, false)
	lowered := u.queue.update(ctx, u.Timeout, func(d *draft) {
		if stored, ok := d.find(fence); ok {
			u.sightings.clear(d, &stored)
		}
	})
	return cmp.Or(err, lowered.err)
}

// raise puts a fence in the draft, and returns the deadline of the one that it replaces.
func (u *unpublishCall) raise(d *draft, fence Claim) (quiet time.Time, err error) {
	for c := range d.all() {
		if u.concerns(c) {
			return quiet, fmt.Errorf("%w: %v has acquired it meanwhile", ErrPending, c.Holder)
		}
	}
	if earlier, ok := d.find(fence); ok {
		quiet = u.sightings.of(d.base.Volume, &earlier).quiet
	}
	d.set(fence)
	return quiet, nil
}
