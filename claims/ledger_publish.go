package claims

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// Publish records a publication, calls publish with a deadline of Config.Timeout, and records that the
// call has ended. It calls publish each time that it is repeated, so that must be idempotent.
//
// It refuses, with no call, with [ErrPublishedElsewhere], [ErrIncompatible] or [ErrPending]. After an
// error from publish the claim stays, since the volume may be attached. Only if the backend refuses a first
// publish, with InvalidArgument, NotFound, FailedPrecondition or ResourceExhausted, is the claim removed. If the
// call got no response, the publish stays pending for a Timeout.
//
// If ctx ends, Publish still finishes a release or a write that it has begun.
//
// RBAC, with [NewConfigMapStore]: get, create, patch and delete on configmaps.
func (l *Ledger) Publish(ctx context.Context, p Publication, publish func(context.Context) error) error {
	err := p.check()
	if err == nil && publish == nil {
		err = fmt.Errorf("%w: the publish function is nil", errInvalid)
	}
	if err == nil {
		err = l.serve(target{volume: p.Volume, nodeID: p.NodeID}, func(w *writer) error {
			call := publishCall{Ledger: l, writer: w, volume: p.Volume, claim: p.claim(l.newID())}
			return call.do(ctx, publish)
		})
	}
	if err != nil {
		return fmt.Errorf("publish volume %q to node %q: %w", p.Volume, p.NodeID, err)
	}
	return nil
}

// A publishCall is one run of Publish.
type publishCall struct {
	*Ledger
	writer *writer
	volume string
	claim  Claim

	recorded      Claim     // as the first write has it
	first         bool      // whether the claim is new
	newCapability bool      // whether its capability is new to the record
	deadline      time.Time // of the call
	landsBy       time.Time // until when a publish may still land
}

func (p *publishCall) do(ctx context.Context, publish func(context.Context) error) error {
	if p.cluster != nil {
		if err := p.checkCluster(ctx); err != nil {
			return err
		}
	}
	var (
		refusal    error
		authorized bool
	)
	r := p.releaser
	err := preconditions.Call{
		Timeout: r.Timeout,
		Authorize: func(ctx context.Context) error {
			var refused error
			saved := r.authorize(ctx, p.writer, func(d *draft, now time.Time) { refused = p.begin(d, now) })
			if saved.Err == nil {
				refusal = refused
				authorized = refused == nil
			}
			return cmp.Or(saved.Err, refusal)
		},
		Send: func(ctx context.Context) error {
			landsBy, err := r.send(ctx, publish)
			p.deadline, _ = ctx.Deadline()
			p.landsBy = latest(p.landsBy, landsBy)
			return err
		},
	}.Do(ctx)
	if refusal != nil || !p.recorded.isPending() {
		return cmp.Or(refusal, err)
	}

	// A write that was cancelled may have been stored, and its caller may never come back.
	var endErr error
	if authorized || ctx.Err() != nil {
		ctx, cancel := stopwatch.Outlive(ctx, r.Timeout)
		defer cancel()
		var lost error
		saved := p.writer.Update(ctx, r.Timeout, func(d *draft) { lost = p.end(d, err) })
		endErr = cmp.Or(saved.Err, lost)
	}
	if !authorized || endErr != nil || !r.calls.passed(p.landsBy) {
		r.calls.wrote(p.volume, &p.recorded, p.landsBy, false) // the record may still say that it is pending
	}
	return cmp.Or(err, endErr)
}

// begin adds the claim, or renews it, with a publish pending.
func (p *publishCall) begin(d *draft, now time.Time) error {
	r := p.releaser
	c := p.claim
	held, renewed := d.find(c)
	if renewed && held.isPending() && held.revision() == p.recorded.revision() {
		held.Acquired++ // an earlier run was stored after all; this write is the one that authorizes the call
		p.recorded = r.stamp(held, now, p.landsBy)
		d.set(p.recorded)
		return nil
	}
	for other := range d.all() {
		if err := p.conflict(other); err != nil {
			return err
		}
	}
	for other := range d.all() {
		if other.isFence() {
			r.expire(d, other)
		} else if other.Checkpoint != Held && p.succeeds(other) {
			d.set(other.heldAgain())
		}
	}
	p.first = !renewed
	p.landsBy = time.Time{}
	if held.isPending() {
		p.landsBy = r.calls.of(p.volume, &held, r.Timeout).landsBy
	}
	p.newCapability = !held.capability().known()
	if renewed {
		c.Node = cmp.Or(held.Node, c.Node)
		c.Mode = held.Mode
		c.Acquired = held.Acquired + 1
		c.Attributes = maps.Clone(c.Attributes)
		maps.Copy(c.Attributes, held.ownAttributes())
		c = c.with(systemUUIDKey, cmp.Or(c.Attributes[systemUUIDKey], held.Attributes[systemUUIDKey]))
	}
	p.recorded = r.stamp(c, now, p.landsBy)
	d.set(p.recorded)
	return nil
}

// conflict returns the error that the CSI specification has for an entry that is in the way.
func (p *publishCall) conflict(other *Claim) error {
	here := p.cluster.sameMachine(other, &p.claim)
	if other.isFence() {
		if (here || other.fences(&p.claim)) && !p.releaser.expired(p.volume, other) {
			return fmt.Errorf("%w: an unpublish from the node %q may still land", ErrPending, other.NodeID)
		}
		return nil
	}
	wanted, has := p.claim.capability(), other.capability()
	switch {
	case here && other.Checkpoint != Held && (!p.succeeds(other) || !p.releaser.callsAreOver(p.volume, other)):
		return fmt.Errorf("%w: the claim of %v is being released", ErrPending, other.Holder)
	case p.succeeds(other) && other.Holder.Kind == attachmentKind: // only the backend knows what that has left
	case here && has.known() && !has.matches(wanted):
		return fmt.Errorf("%w: %v, not %v", ErrIncompatible, has, wanted)
	case !here && has.known() && !has.shares(wanted):
		return fmt.Errorf("%w: %q has it as %v", ErrPublishedElsewhere, other.NodeID, has)
	case !here && !has.known() && !other.shares(&p.claim):
		return fmt.Errorf("%w: %v holds it as %v on %q", ErrPublishedElsewhere, other.Holder, other.Mode, other.NodeID)
	}
	return nil
}

// succeeds reports whether the publication is a VolumeAttachment's, and another claim on its machine is that of
// an earlier one or of none. That claim's release is no longer asked for, if it has begun.
func (p *publishCall) succeeds(other *Claim) bool {
	isPublication := other.Holder.Kind == attachmentKind || other.Holder.Kind == publishKind
	return p.claim.Holder.Kind == attachmentKind && isPublication && other.Holder != p.claim.Holder &&
		p.cluster.sameMachine(other, &p.claim)
}

// heldAgain returns c with its release withdrawn.
func (c Claim) heldAgain() Claim {
	c.Checkpoint, c.Release = Held, ""
	c.Acquired++
	return c.withNoCall()
}

// end records that this publish, which gave callErr, is no longer on its way:
//
//  1. If the claim was released, the call is no success. Nor is it if the claim has changed and the
//     call's deadline has passed, since a release may have come between.
//  2. If another caller has changed the claim, it stays pending.
//  3. AlreadyExists says that the node has the volume, and perhaps only the backend knows with which capability.
//  4. If a publish may still land, the claim stays pending.
//  5. If the claim is new and the call took no effect, it is removed.
func (p *publishCall) end(d *draft, callErr error) error {
	stored, ok := d.find(p.claim)
	same := stored.revision() == p.recorded.revision()
	landsBy := p.releaser.calls.passed(p.landsBy)
	switch {
	case !ok, stored.Checkpoint != Held, !same && !time.Now().Before(p.deadline):
		return fmt.Errorf("%w: it may have been unpublished since the call", ErrPending)
	case !same:
	case drivererr.CodeOf(callErr) == drivererr.AlreadyExists && p.newCapability:
		if landsBy {
			stored = stored.withNoCall()
		}
		d.set(stored.withCapability(capability{}))
	case !landsBy:
	case p.first && tookNoEffect(callErr):
		d.remove(stored)
	default:
		d.set(stored.withNoCall())
	}
	if callErr == nil {
		p.dropEarlier(d)
	}
	return nil
}

// dropEarlier removes the claims that a successful publish has taken the place of: those that it succeeds, and
// its own under an earlier node ID.
func (p *publishCall) dropEarlier(d *draft) {
	for other := range d.all() {
		renamed := other.Holder == p.claim.Holder && other.NodeID != p.claim.NodeID &&
			p.cluster.sameMachine(other, &p.claim)
		if (renamed || p.succeeds(other)) && other.Checkpoint == Held && !other.isPending() {
			d.remove(*other)
		}
	}
}

// tookNoEffect reports whether a publish was not sent, or got one of the refusals that CSI lists.
func tookNoEffect(err error) bool {
	switch drivererr.CodeOf(err) {
	case drivererr.InvalidArgument, drivererr.NotFound, drivererr.FailedPrecondition, drivererr.ResourceExhausted:
		return true
	default:
		return preconditions.IsNotSent(err)
	}
}
