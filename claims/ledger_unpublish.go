package claims

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/csistate/csistate/claims/internal/caches"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// Unpublish releases every claim on a node: it stores a checkpoint, calls Config.NodeUnpublish if
// there is one, calls unpublish with a deadline of Config.Timeout, and frees the claims. It succeeds
// only if unpublish does, and calls that even if the node has no claim.
//
// An empty node ID means every node. unpublish is then called for each node that has a claim, and
// last with the empty ID, for any that the ledger does not know of.
//
// It takes over at once from another replica that began the same release, and then leaves a fence until that
// replica's call can no longer land, which takes up to two Timeouts. After an unpublish that got no response,
// the fence lasts one Timeout from that call. It keeps a single-node volume off every node, and any other
// off this one.
//
// The error wraps [ErrPending] if a publish to the node may be on its way, or comes between. With a [Cluster] it
// also does if the volume is in use there and no VolumeAttachment asks for the detach.
//
// RBAC, with [NewConfigMapStore]: get, create, patch and delete on configmaps.
func (l *Ledger) Unpublish(ctx context.Context, volume, nodeID string, unpublish func(ctx context.Context, nodeID string) error) error {
	err := cmp.Or(checkVolume(volume), checkNodeID(nodeID))
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", errInvalid, err)
	case unpublish == nil:
		err = fmt.Errorf("%w: the unpublish function is nil", errInvalid)
	default:
		err = l.serve(target{volume: volume, nodeID: nodeID}, func(w *writer) error {
			call := unpublishCall{Ledger: l, writer: w, volume: volume, unpublish: unpublish}
			call.from.NodeID = nodeID
			return call.do(ctx)
		})
	}
	if err != nil {
		return fmt.Errorf("unpublish volume %q from node %q: %w", volume, nodeID, err)
	}
	return nil
}

// An unpublishCall is one run of Unpublish. It acts only on the claims that its first read shows, so
// one that is held up cannot undo a later publish.
type unpublishCall struct {
	*Ledger
	writer    *writer
	volume    string
	from      Claim // only its node counts; an empty node ID stands for all
	unpublish func(ctx context.Context, nodeID string) error
}

func (u *unpublishCall) concerns(c *Claim) bool {
	return !c.isFence() && (u.from.NodeID == "" || u.cluster.sameMachine(c, &u.from))
}

func (u *unpublishCall) do(ctx context.Context) (err error) {
	var cached *caches.Caches
	if u.cluster != nil {
		cached, err = u.cluster.await(ctx, u.releaser.Timeout)
		if err != nil {
			return err
		}
		u.from = onRegisteredNode(cached, u.volume, u.from)
	}
	record, err := u.writer.Read(ctx, u.releaser.Timeout)
	if err != nil {
		return err
	}
	var claims []Claim
	for i := range record.Claims {
		if u.concerns(&record.Claims[i]) {
			claims = append(claims, record.Claims[i])
		}
	}
	if u.cluster != nil {
		if err := u.checkStillRequested(ctx, cached, claims); err != nil {
			return err
		}
	}
	if err := u.release(ctx, record, claims); err != nil || len(claims) > 0 && u.from.NodeID != "" {
		return err
	}
	return u.unpublishUnclaimed(ctx, newFence(u.from.Node, cmp.Or(u.from.NodeID, allNodes), u.newID()))
}

// release releases claims with the request's own call, under the request's node ID if it has one.
func (u *unpublishCall) release(ctx context.Context, record Record, claims []Claim) (err error) {
	called := map[string]bool{} // by the claim's node ID
	r := *u.releaser
	r.trigger = requested
	r.Term = nil
	r.DryRun = false
	r.PrepareControllerUnpublish = nil
	r.ControllerUnpublish = func(ctx context.Context, _ string, c Claim) error {
		called[c.NodeID] = true
		return u.unpublish(ctx, cmp.Or(u.from.NodeID, c.NodeID))
	}
	var pending error
	for _, it := range r.release(ctx, record, claims) {
		switch {
		case it.Verdict == Failed:
			err = cmp.Or(err, it.Err)
		case pending != nil:
		case it.Verdict == Kept:
			pending = fmt.Errorf("%w: the claim of %v stays, since %s", ErrPending, it.Claim.Holder, it.Reason)
		case !called[it.Claim.NodeID]: // only the backend's success proves a detach
			pending = fmt.Errorf("%w: the claims on %q changed meanwhile", ErrPending, it.Claim.NodeID)
		}
	}
	return cmp.Or(err, pending)
}

// unpublishUnclaimed calls the backend for a node that has no claim, behind a fence.
func (u *unpublishCall) unpublishUnclaimed(ctx context.Context, fence Claim) error {
	var (
		landsBy time.Time
		fenced  bool
	)
	r := u.releaser
	err := preconditions.Call{
		Timeout: r.Timeout,
		Authorize: func(ctx context.Context) error {
			var refusal error
			saved := r.authorize(ctx, u.writer, func(d *draft, now time.Time) {
				landsBy, refusal = u.addFence(d, fence, now)
			})
			fenced = saved.Err == nil && refusal == nil
			return cmp.Or(saved.Err, refusal)
		},
		Send: func(ctx context.Context) error {
			until, err := r.send(ctx, func(ctx context.Context) error { return u.unpublish(ctx, u.from.NodeID) })
			landsBy = latest(landsBy, until)
			return err
		},
	}.Do(ctx)
	if !fenced {
		return err
	}
	r.calls.wrote(u.volume, &fence, landsBy, false)
	ctx, cancel := stopwatch.Outlive(ctx, r.Timeout)
	defer cancel()
	saved := u.writer.Update(ctx, r.Timeout, func(d *draft) {
		if stored, ok := d.find(fence); ok {
			r.expire(d, &stored)
		}
	})
	return cmp.Or(err, saved.Err)
}

// addFence puts a fence in the draft, and returns the end of the one that it replaces.
func (u *unpublishCall) addFence(d *draft, fence Claim, now time.Time) (landsBy time.Time, err error) {
	for c := range d.all() {
		if u.concerns(c) {
			return landsBy, fmt.Errorf("%w: %v has acquired it meanwhile", ErrPending, c.Holder)
		}
	}
	r := u.releaser
	if earlier, ok := d.find(fence); ok {
		landsBy = r.calls.of(u.volume, &earlier, r.Timeout).landsBy
	}
	d.set(r.stamp(fence, now, landsBy))
	return landsBy, nil
}
