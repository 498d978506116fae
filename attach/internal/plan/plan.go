package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/preconditions"
)

const (
	// earlierIDsLimit is how long all of a node's earlier IDs together may hold up a detach.
	earlierIDsLimit = 30 * time.Second
	// followUpLimit is how long a follow-up unpublish may keep its volume's publishes waiting.
	followUpLimit = 30 * time.Second
	// maxFailures bounds the tries of an unpublish that no VolumeAttachment waits for.
	maxFailures = 10
)

// An Action is a kind of step.
type Action int

// The actions.
const (
	Stop Action = iota
	Publish
	Unpublish
	MarkAttached
	MarkDetached
	RecordError
)

// A Reason is why a step is taken. Package attach describes each.
type Reason string

// The reasons.
const (
	Wanted      Reason = "Wanted"
	Terminating Reason = "Terminating"
	RollBack    Reason = "RollBack"
	Vanished    Reason = "Vanished"
	Forced      Reason = "Forced"
)

// A Step is an action and what it applies to.
type Step struct {
	Action   Action
	Reason   Reason
	NodeID   string
	FollowUp bool
	// Leftover is true for an unpublish that no VolumeAttachment waits for.
	Leftover bool
	// Repeat is true for a leftover that is not the first unpublish of its detach. Some drivers ignore the
	// node ID, so none is sent while the volume is attached anywhere.
	Repeat bool
}

// A Plan is the next step.
type Plan struct {
	Step
	// Limit, unless zero, bounds all that an unpublish takes, its requests included.
	Limit time.Duration
	// Later has the node IDs that a MarkDetached leaves to be unpublished from afterwards.
	Later []string
	// GiveUp has the node IDs that will not be unpublished from.
	GiveUp []string
	// Err is the error to record, or to stop with. Idle is why there is nothing to do.
	Err  error
	Idle string
}

// Next returns what to do next. It changes nothing. Whatever else holds, it plans no unpublish while the
// object is wanted, and none from a node ID that another wanted VolumeAttachment of the volume records.
func Next(f *Facts, m *Memory) Plan {
	if f.ForceUnpublish != nil {
		if p := f.forcedUnpublish(); p.Action != Stop || p.Err != nil {
			return p
		}
	}
	switch {
	case f.Object.Wanted():
		return f.attach(m)
	case f.Object.detaching():
		return f.detach(m)
	default:
		return f.leftovers(m)
	}
}

// attach decides for a wanted object:
//
//  1. One that is attached needs nothing but a follow-up, whatever its node ID or finalizers are.
//  2. Any other is published to the node's present ID, once in a sync. A failure goes on the object.
func (f *Facts) attach(m *Memory) Plan {
	published := f.Object.isPublished() && (!f.ForcePublish || f.NoCalls)
	publish := Step{Action: Publish, Reason: Wanted, NodeID: f.NodeID}
	if f.ForcePublish {
		publish.Reason = Forced
	}
	switch {
	case f.Done.Attach && f.Object.isPublished():
		return Plan{}
	case f.Done.Attach:
		return Plan{Err: f.Done.Err}
	case published && m.republish.due(f.Now) && f.PublishErr == nil && f.NodeID == last(f.Object.NodeIDs):
		publish.FollowUp = true
	case published:
		return Plan{Idle: "the volume is attached"}
	case f.NoCalls:
		return Plan{Step: Step{Action: MarkAttached, Reason: Wanted}}
	case cmp.Or(f.PublishErr, f.NodeErr, f.AttachErr) != nil:
		return recordError(cmp.Or(f.PublishErr, f.NodeErr, f.AttachErr))
	}
	return Plan{Step: publish}
}

// detach decides for a terminating object that has the finalizer:
//
//  1. The unpublish from the node's present ID must succeed, as external-attacher's must. If the node has
//     none, that from the recorded ID must. It comes first, so that no other can be in its way.
//  2. The other recorded IDs share 30 seconds, newest first.
//  3. The finalizer goes. The IDs that are left over are tried afterwards.
func (f *Facts) detach(m *Memory) Plan {
	required := cmp.Or(f.NodeID, last(f.Object.NodeIDs))
	switch {
	case f.Done.Detach:
		return Plan{Err: f.Done.Err}
	case f.UnpublishErr != nil:
		return recordError(f.UnpublishErr)
	case required == "":
		return recordError(f.NodeErr)
	case f.mayTry(required):
		return unpublish(required, Terminating)
	case f.Done.Unpublished[required] != nil:
		return recordError(f.Done.Unpublished[required])
	}
	done := Plan{Step: Step{Action: MarkDetached, Reason: Terminating}}
	for _, id := range slices.Backward(Distinct(m.Pending(), f.Object.NodeIDs, []string{required})) {
		err, tried := f.Done.Unpublished[id]
		switch {
		case tried && err == nil:
		case f.Others.want(id):
			done.GiveUp = append(done.GiveUp, id)
		case tried, m.earlierIDsTook >= earlierIDsLimit:
			done.Later = append(done.Later, id)
		default:
			p := unpublish(id, Terminating)
			p.Limit = earlierIDsLimit - m.earlierIDsTook
			return p
		}
	}
	return done
}

// leftovers decides when no object has the name, or a terminating one has lost the finalizer:
//
//  1. It unpublishes from each node ID that the memory has a reason for, up to ten times.
//  2. It repeats an unpublish that a late publish may have undone.
//  3. It clears the status after its own unpublish. If an operator removed the finalizer, the status stays.
func (f *Facts) leftovers(m *Memory) Plan {
	if f.Done.Detach { // what is left over gets a sync of its own
		return Plan{}
	}
	stop := Plan{Idle: "no VolumeAttachment of this driver has the name"}
	if f.Object.Terminating {
		stop.Idle = "it is being deleted and does not have the finalizer"
	}
	for _, n := range m.nodes {
		step, due := n.leftover(f.Now)
		forbidden := f.UnpublishErr != nil || f.Others.want(n.id) || step.Repeat && f.Others.Attached
		switch {
		case !due, forbidden && step.FollowUp:
		case forbidden, n.failures >= maxFailures && !step.FollowUp:
			stop.GiveUp = append(stop.GiveUp, n.id)
		case f.mayTry(n.id) && step.FollowUp:
			return Plan{Step: step, Limit: followUpLimit}
		case f.mayTry(n.id):
			return Plan{Step: step}
		default:
			stop.Err = errors.Join(stop.Err, f.Done.Unpublished[n.id])
		}
	}
	ours := m.Ended(f.Object.UID) && m.outcome == detached || f.ForceUnpublish != nil
	if ours && f.Object.Attached && f.Object.Held {
		return Plan{Step: Step{Action: MarkDetached, Reason: Terminating}}
	}
	return stop
}

// forcedUnpublish unpublishes from each node ID on the caller's copy, and from the node's present one.
func (f *Facts) forcedUnpublish() Plan {
	ids := Distinct(f.ForceUnpublish.NodeIDs, []string{f.NodeID})
	switch {
	case f.Object.Wanted():
		return Plan{Err: fmt.Errorf("%w: it is not being deleted", preconditions.ErrSuperseded)}
	case f.UnpublishErr != nil:
		return Plan{Err: f.UnpublishErr}
	case len(ids) == 0:
		return Plan{Err: f.NodeErr}
	}
	var errs []error
	for _, id := range ids {
		switch {
		case f.mayTry(id):
			return unpublish(id, Forced)
		case f.Others.want(id):
			refusal := fmt.Errorf("%w: another VolumeAttachment wants it on %q", preconditions.ErrSuperseded, id)
			errs = append(errs, refusal)
		default:
			errs = append(errs, f.Done.Unpublished[id])
		}
	}
	return Plan{Err: errors.Join(errs...)}
}

// mayTry reports whether this sync may still unpublish from a node ID.
func (f *Facts) mayTry(nodeID string) bool {
	_, tried := f.Done.Unpublished[nodeID]
	return !tried && !f.Others.want(nodeID)
}

func unpublish(nodeID string, reason Reason) Plan {
	return Plan{Step: Step{Action: Unpublish, Reason: reason, NodeID: nodeID}}
}

func recordError(err error) Plan { return Plan{Step: Step{Action: RecordError}, Err: err} }

// Distinct returns the first of each node ID that is not empty.
func Distinct(lists ...[]string) (kept []string) {
	for _, id := range slices.Concat(lists...) {
		if id != "" && !slices.Contains(kept, id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func last(nodeIDs []string) string {
	if len(nodeIDs) == 0 {
		return ""
	}
	return nodeIDs[len(nodeIDs)-1]
}
