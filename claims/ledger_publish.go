package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/preconditions"
)

// A Publication is what a ControllerPublishVolume request asks for.
type Publication struct {
	Volume, NodeID string
	AccessMode     AccessMode
	ReadOnly       bool

	// Holder and Node are optional. With a holder, such as the VolumeAttachment, [Ledger.Run] unpublishes
	// the volume once Config.Gone says so. Node is the node's name, which [VolumeInUse] needs.
	Holder Holder
	Node   string
}

// Publish records a publication, calls publish with a deadline of Config.Timeout, and records that the
// call has ended. It calls publish each time that it is repeated, so that must be idempotent.
//
// It refuses, with no call, with [ErrPublishedElsewhere], [ErrIncompatible] or [ErrPending]. After an
// error from publish the claim stays until [Ledger.Unpublish], since the volume may be attached.
// Only if the backend refuses a first publish, with InvalidArgument, NotFound, AlreadyExists,
// FailedPrecondition or ResourceExhausted, is the claim removed. If the call got no response, the publish
// stays pending until its deadline.
//
// To record a volume that was attached before the ledger existed, pass a publish that does nothing.
//
// RBAC, with [NewConfigMapStore]: get, create, patch and delete on configmaps.
func (l *Ledger) Publish(ctx context.Context, p Publication, publish func(context.Context) error) error {
	if err := l.check(); err != nil {
		return err
	}
	claim := p.claim(l.newID())
	err := p.check(claim)
	if err == nil && publish == nil {
		err = fmt.Errorf("%w: the publish function is nil", errInvalid)
	}
	if err == nil {
		err = l.serve(target{volume: p.Volume, nodeID: p.NodeID}, func(q *queue) error {
			call := publishCall{releaser: l.releaser, queue: q, claim: claim}
			return call.do(ctx, publish)
		})
	}
	if err != nil {
		return fmt.Errorf("publish volume %q to node %q: %w", p.Volume, p.NodeID, err)
	}
	return nil
}

func (p Publication) claim(id string) Claim {
	c := Claim{
		Holder:     cmp.Or(p.Holder, Holder{Kind: publishKind, Name: p.NodeID}),
		Node:       p.Node,
		NodeID:     p.NodeID,
		Mode:       p.AccessMode.mode(),
		Attributes: map[string]string{accessModeKey: p.AccessMode.String(), publishKey: id, pendingKey: "true"},
		Acquired:   1,
	}
	if p.ReadOnly {
		c.Attributes[readOnlyKey] = "true"
	}
	return c
}

func (p Publication) check(claim Claim) error {
	err := cmp.Or(checkVolume(p.Volume), checkNodeID(p.NodeID))
	switch {
	case err != nil:
	case p.NodeID == "":
		err = errors.New("the node ID is empty")
	case p.AccessMode < singleNodeWriter || p.AccessMode > singleNodeMultiWriter:
		err = fmt.Errorf("the access mode is %v", p.AccessMode)
	case p.Holder.Kind == fenceKind:
		err = fmt.Errorf("the holder kind %q is reserved", fenceKind)
	default:
		err = claim.check()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errInvalid, err)
	}
	return nil
}

// A publishCall is one run of Publish.
type publishCall struct {
	*releaser
	queue *queue
	claim Claim

	recorded Claim     // as the first write has it
	first    bool      // whether the node had no claim before
	deadline time.Time // of the call
	quiet    time.Time // when the last publish that may still land has passed its deadline
}

func (p *publishCall) do(ctx context.Context, publish func(context.Context) error) error {
	var (
		refusal    error
		authorized bool
	)
	err := preconditions.Call{
		Timeout: p.Timeout,
		Authorize: func(ctx context.Context) error {
			var refused error
			saved := p.queue.update(ctx, p.Timeout, func(d *draft) { refused = p.begin(d) })
			if saved.err == nil {
				refusal = refused
				authorized = refused == nil
			}
			return cmp.Or(saved.err, refusal)
		},
		Send: func(ctx context.Context) error {
			err := publish(ctx)
			p.deadline, _ = ctx.Deadline()
			p.quiet = latest(p.quiet, quietAfter(ctx, err))
			return err
		},
	}.Do(ctx)
	if refusal != nil {
		return refusal
	}
	var endErr error
	if authorized {
		var lost error
		saved := p.queue.update(ctx, p.Timeout, func(d *draft) { lost = p.end(d, err) })
		endErr = cmp.Or(saved.err, lost)
	}
	if p.recorded.isPending() && (!authorized || endErr != nil || !p.sightings.passed(p.quiet)) {
		p.sightings.wrote(p.queue.volume, &p.recorded, p.quiet, false) // the record may still say that it is pending
	}
	return cmp.Or(err, endErr)
}

// begin adds the claim, or renews it, with a publish pending.
func (p *publishCall) begin(d *draft) error {
	c := p.claim
	held, renewed := d.find(c)
	if renewed && held.isPending() && held.revision() == p.recorded.revision() {
		held.Acquired++ // an earlier run was stored after all; this write is the one that authorizes the call
		p.recorded = held
		d.set(held)
		return nil
	}
	if err := p.admit(d); err != nil {
		return err
	}
	if fence, ok := d.find(newFence(c.NodeID, "")); ok {
		d.remove(fence) // admit found that its deadline has passed
	}
	p.quiet = time.Time{}
	p.first = true
	for range d.on(c.NodeID) {
		p.first = false
		break
	}
	if renewed {
		if held.isPending() {
			p.quiet = p.sightings.of(d.base.Volume, &held).quiet
		}
		c.Node = cmp.Or(held.Node, c.Node)
		c.Mode = held.Mode
		c.Acquired = held.Acquired + 1
		c.Attributes = maps.Clone(c.Attributes)
		maps.Copy(c.Attributes, held.ownAttributes())
	}
	p.recorded = c
	d.set(c)
	return nil
}

// admit returns the error that the CSI specification has for the first claim that is in the way. A
// claim that Acquire made on this node has no capability to differ from.
func (p *publishCall) admit(d *draft) error {
	wanted := p.claim.capability()
	for other := range d.all() {
		if other.isFence() {
			if other.covers(p.claim.NodeID) && !p.sightings.isQuiet(d.base.Volume, other) {
				return fmt.Errorf("%w: an earlier unpublish may land until its deadline", ErrPending)
			}
			continue
		}
		here := other.NodeID == p.claim.NodeID
		has := other.capability()
		switch {
		case here && other.Checkpoint != Held:
			return fmt.Errorf("%w: the claim of %v is being released", ErrPending, other.Holder)
		case here && has.mode != 0 && !has.matches(wanted):
			return fmt.Errorf("%w: %v, not %v", ErrIncompatible, has, wanted)
		case !here && has.mode != 0 && !has.shares(wanted):
			return fmt.Errorf("%w: %q has it as %v", ErrPublishedElsewhere, other.NodeID, has)
		case !here && has.mode == 0 && !other.shares(&p.claim):
			return fmt.Errorf("%w: %v holds it as %v on %q",
				ErrPublishedElsewhere, other.Holder, other.Mode, other.NodeID)
		}
	}
	return nil
}

// end records that this publish, which gave callErr, is no longer on its way:
//
//  1. If the claim was released, the call is no success. Nor is it if the claim has changed and the
//     call's deadline has passed, since a release may have come between.
//  2. If another caller has changed the claim, or a publish may still land, it stays pending.
//  3. If the node had no claim and the call took no effect, it has none again.
func (p *publishCall) end(d *draft, callErr error) error {
	stored, ok := d.find(p.claim)
	same := stored.revision() == p.recorded.revision()
	switch {
	case !ok, stored.Checkpoint != Held, !same && !time.Now().Before(p.deadline):
		return fmt.Errorf("%w: it may have been unpublished since the call", ErrPending)
	case !same, !p.sightings.passed(p.quiet): // it stays pending
	case p.first && tookNoEffect(callErr):
		d.remove(stored)
	default:
		d.set(stored.settled())
	}
	return nil
}

// tookNoEffect reports whether a publish was not sent, or got one of the refusals that CSI lists.
func tookNoEffect(err error) bool {
	switch drivererr.CodeOf(err) {
	case drivererr.InvalidArgument, drivererr.NotFound, drivererr.AlreadyExists,
		drivererr.FailedPrecondition, drivererr.ResourceExhausted:
		return true
	default:
		return preconditions.IsNotSent(err)
	}
}
