package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/stopwatch"
)

// A fence is an entry that needs no release, and only keeps claims out while an unpublish may be on its way.
const (
	fenceKind = "ControllerUnpublishVolume"
	// allNodes is the node ID of the fence for an unpublish from every node.
	allNodes = "*"
)

func fenceHolder() Holder { return Holder{Kind: fenceKind, Name: "fence"} }

func newFence(node, nodeID, id string) Claim {
	return Claim{Holder: fenceHolder(), Node: node, NodeID: nodeID, Checkpoint: NodeDetached, Release: id}
}

func (c *Claim) isFence() bool { return c.Checkpoint == NodeDetached && c.Holder == fenceHolder() }

// fences reports whether the fence c keeps a claim out. The driver of a single-node volume may ignore an
// unpublish's node ID, so any fence keeps that off every node.
func (c *Claim) fences(wanted *Claim) bool {
	return c.NodeID == wanted.NodeID || c.NodeID == allNodes || wanted.Mode <= SingleNode
}

// authorize is the write before a call. edit must stamp each claim that the call is for.
func (r *releaser) authorize(ctx context.Context, w *writer, edit func(d *draft, now time.Time)) written {
	var stamped time.Time
	saved := w.Update(ctx, r.Timeout, func(d *draft) {
		stamped = r.calls.now().Round(0) // the wall clock, which is what a stamp has
		edit(d, stamped)
	})
	if saved.Err == nil && r.calls.now().Sub(stamped) > maxWriteDelay {
		saved.Err = fmt.Errorf("the write took more than %v: %w", maxWriteDelay, context.DeadlineExceeded)
	}
	return saved
}

// stamp has c say how long a call of this process can last, or an earlier one that may land until landsBy.
func (r *releaser) stamp(c Claim, now, landsBy time.Time) Claim {
	return c.withStamp(callStamp{timeout: max(r.Timeout, landsBy.Sub(r.calls.now())/2), written: now})
}

// send calls the backend, and returns until when that call may still land. That is a whole Timeout if it got
// no response, however soon its caller gave up. An error after the context has ended is no response, whatever
// its code. "Busy" and "too many requests" are responses.
func (r *releaser) send(ctx context.Context, call func(context.Context) error) (landsBy time.Time, err error) {
	limit := r.calls.now().Add(r.Timeout)
	err = call(ctx)
	code := drivererr.CodeOf(err)
	refused := code.Final() || code == drivererr.Aborted || code == drivererr.ResourceExhausted ||
		errors.Is(err, ErrNodeGone)
	if err == nil || refused && stopwatch.Ended(ctx) == nil {
		return time.Time{}, err
	}
	return limit, err
}

// expired reports whether c is a fence, or has a publish pending, though no call can be on its way.
func (r *releaser) expired(volume string, c *Claim) bool {
	return (c.isFence() || c.isPending()) && r.callsAreOver(volume, c)
}

// callsAreOver reports whether no call that c has authorized can land any more.
func (r *releaser) callsAreOver(volume string, c *Claim) bool {
	return r.calls.passed(r.calls.of(volume, c, r.Timeout).landsBy)
}

// expire removes a fence, or the flag of a pending publish, if it has expired.
func (r *releaser) expire(d *draft, c *Claim) {
	switch {
	case !r.expired(d.base.Volume, c):
	case c.isFence():
		d.remove(*c)
	default:
		d.set(c.withNoCall())
	}
}

// removeExpired returns a record without what has expired. It also stamps a call that it must wait for and that
// has no stamp, so that the wait ends even if this process does not last that long.
func (r *releaser) removeExpired(ctx context.Context, record Record) (Record, error) {
	if !slices.ContainsFunc(record.Claims, func(c Claim) bool { return c.Checkpoint != Held || c.isPending() }) {
		return record, nil
	}
	return r.amend(ctx, record, func(d *draft) {
		for c := range d.all() {
			waits := c.isFence() || c.isPending() || c.Checkpoint != Held && r.trigger == watching
			if waits && c.stamp().written.IsZero() {
				d.set(r.stamp(*c, r.calls.now(), r.calls.of(record.Volume, c, r.Timeout).landsBy))
			}
			r.expire(d, c)
		}
	})
}
