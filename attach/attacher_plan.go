package attach

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// facts are the inputs of plan.
type facts struct {
	va *storagev1.VolumeAttachment // nil if no object has the name
	target
	request
	progress
	memory      *memory
	others      others
	callsDriver bool
	now         time.Time
}

// A request is what the caller asks beyond what the object does.
type request struct {
	forcePublish   bool
	forceUnpublish *storagev1.VolumeAttachment
}

// progress is what this sync has done so far.
type progress struct {
	publishes   int
	attachErr   error            // the error of the last publish, or of the write after it
	unpublished map[string]error // the outcome for each node ID that was tried

	attachOver, detachOver bool // whether the outcome is on the object, or no longer belongs there
}

// A plan is the next step or, without an Action, the end of the sync.
type plan struct {
	Step
	earlier bool // whether this unpublish is for a node's earlier ID, and so must not block a detach
	again   bool // whether it was tried before, and no VolumeAttachment asks for it now

	idle   string   // for Result.Idle
	err    error    // to record, or to end the sync with
	giveUp []string // for Result.GivenUp
}

// recordError is the Action that puts plan.err on the object. No Result shows it.
const recordError Action = "RecordError"

// plan returns what to do next. It makes no request and changes nothing.
func (f *facts) plan() plan {
	if f.forceUnpublish != nil {
		if p, ok := f.planForcedUnpublish(); ok {
			return p
		}
	}
	switch {
	case wanted(f.va):
		return f.planAttach()
	case f.va != nil && hasFinalizer(f.va):
		return f.planDetach()
	default:
		return f.planLeftovers()
	}
}

// planAttach decides for a wanted VolumeAttachment:
//
//  1. One that is attached needs nothing but a follow-up, whatever its node ID or finalizers are.
//  2. Any other is published to the node's present ID, once in a sync.
//  3. If the driver refuses that, see planRefusal.
func (f *facts) planAttach() plan {
	attached := StateOf(f.va) == Attached
	settled := attached && (!f.forcePublish || !f.callsDriver)
	sameID := f.nodeErr == nil && RecordedNodeID(f.va) == f.nodeID
	followUp := settled && sameID && f.publishes == 0 && f.memory.publishAgain.due(f.now)
	switch {
	case settled && !followUp:
		return plan{idle: "the volume is attached"}
	case f.attachOver:
		return plan{err: f.attachErr}
	case !f.callsDriver:
		return plan{Step: Step{Action: MarkAttached, Reason: Wanted}}
	case f.attachErr != nil:
		return f.planRefusal()
	case f.volumeErr != nil, f.nodeErr != nil:
		return fail(cmp.Or(f.volumeErr, f.nodeErr))
	case f.pv != nil && f.pv.DeletionTimestamp != nil && !followUp:
		return fail(fmt.Errorf("%s is being deleted", object.Describe(f.pv)))
	}
	return f.publish(followUp)
}

// planRefusal decides after a failed publish. FailedPrecondition says that the volume is on another
// node, which may be this one under an earlier ID. It is unpublished from those if the caller forced
// the publish, or if it was never reported as attached. Then the publish is tried once more.
func (f *facts) planRefusal() plan {
	elsewhere := drivererr.CodeOf(f.attachErr) == drivererr.FailedPrecondition && !preconditions.IsNotSent(f.attachErr)
	mayMove := f.forcePublish && StateOf(f.va) != Attached || !f.wasAttached()
	if !elsewhere || !mayMove || f.publishes > 1 || RecordedNodeID(f.va) != f.nodeID {
		return fail(f.attachErr)
	}
	earlier := without(recordedNodeIDs(f.va), f.nodeID)
	for _, id := range earlier {
		switch {
		case !f.mayTry(id):
		case f.forcePublish:
			return unpublish(id, Forced)
		case !f.memory.exhausted(id):
			return unpublish(id, RollBack)
		}
	}
	if slices.ContainsFunc(earlier, f.isUnpublished) {
		return f.publish(false)
	}
	return fail(f.attachErr)
}

// planDetach decides for a terminating VolumeAttachment that has the finalizer:
//
//  1. It unpublishes from the recorded node ID, or the node's present one if there is none.
//  2. If the node now has another ID, and the driver does not know the recorded one or has failed on it
//     ten times or for five minutes, an unpublish from the present one is enough. That is the only one
//     that external-attacher tries.
//  3. It tries each earlier ID once, and removes the finalizer whatever the answer.
//
// It leaves out a node ID that another wanted VolumeAttachment of the volume records.
func (f *facts) planDetach() plan {
	done := plan{Step: Step{Action: MarkDetached, Reason: Terminating}}
	recorded := recordedNodeIDs(f.va)
	first := cmp.Or(RecordedNodeID(f.va), f.nodeID, last(recorded))
	required := first
	if f.nodeID != "" && f.isObsolete(first) {
		required = f.nodeID
	}
	var err error
	switch {
	case !f.callsDriver:
		return done
	case f.source == nil:
		err = f.volumeErr
	case first == "":
		err = f.nodeErr
	case f.mayTry(required):
		return unpublish(required, Terminating)
	default:
		err = f.unpublished[required]
	}
	if err != nil {
		return f.failDetach(err)
	}
	for _, id := range distinct(slices.Concat(recorded, f.memory.pendingIDs(), []string{first})) {
		switch {
		case f.mayTry(id):
			p := unpublish(id, Terminating)
			p.earlier = true
			return p
		case !f.isUnpublished(id) && (id == first || f.mustGiveUp(id)):
			done.giveUp = append(done.giveUp, id)
		}
	}
	return done
}

// planLeftovers decides when no object has the name, or a terminating one has lost the finalizer:
//
//  1. It unpublishes from each pending node ID, up to ten times.
//  2. It repeats an unpublish that a late publish may have undone.
//  3. It makes no retry or repeat while the volume is attached anywhere: some drivers ignore the node ID.
//  4. It clears the status after its own unpublish. If an operator removed the finalizer, the status stays.
func (f *facts) planLeftovers() plan {
	end := plan{idle: "no VolumeAttachment of this driver has the name"}
	if f.va != nil {
		end.idle = "it is being deleted and does not have the finalizer"
	}
	for _, n := range f.memory.nodes {
		followUp := n.unpublishAgain.due(f.now) && !f.others.attached
		switch {
		case f.source == nil, n.pending == "" && !followUp:
		case n.pending != "" && (f.mustGiveUp(n.id) || n.failures > 0 && f.others.attached):
			end.giveUp = append(end.giveUp, n.id)
		case !f.mayTry(n.id):
			if !f.detachOver { // an earlier ID does not fail the detach
				end.err = errors.Join(end.err, f.unpublished[n.id])
			}
		case n.pending != "":
			p := unpublish(n.id, n.pending)
			p.earlier = n.pending == Terminating
			p.again = n.failures > 0
			return p
		default:
			p := unpublish(n.id, n.undoneFor)
			p.FollowUp = true
			p.again = true
			return p
		}
	}
	ours := f.va != nil && (f.va.UID == f.memory.finished || f.forceUnpublish != nil)
	if ours && f.va.Status.Attached && len(f.va.Finalizers) > 0 && !f.detachOver {
		return plan{Step: Step{Action: MarkDetached, Reason: Terminating}}
	}
	return end
}

// planForcedUnpublish decides for ForceUnpublish. It returns false once every node ID on the caller's
// copy, and the node's present one, has been unpublished from.
func (f *facts) planForcedUnpublish() (plan, bool) {
	ids := distinct(append(nodeIDsOn(f.forceUnpublish), f.nodeID))
	switch {
	case wanted(f.va):
		return plan{err: superseded(f.va, "it is not being deleted")}, true
	case !f.callsDriver:
		return plan{}, false
	case f.source == nil:
		return plan{err: f.volumeErr}, true
	case len(ids) == 0:
		return plan{err: f.nodeErr}, true
	}
	var err error
	for _, id := range ids {
		if f.mayTry(id) {
			return unpublish(id, Forced), true
		}
		if f.others.want(id) {
			refusal := fmt.Errorf("%w: another VolumeAttachment wants it on %q", preconditions.ErrSuperseded, id)
			err = errors.Join(err, refusal)
		}
		err = errors.Join(err, f.unpublished[id])
	}
	return plan{err: err}, err != nil
}

func (f *facts) publish(followUp bool) plan {
	reason := Wanted
	if f.forcePublish {
		reason = Forced
	}
	return plan{Step: Step{Action: CallPublish, Reason: reason, NodeID: f.nodeID, FollowUp: followUp}}
}

func unpublish(nodeID string, reason Reason) plan {
	return plan{Step: Step{Action: CallUnpublish, Reason: reason, NodeID: nodeID}}
}

func fail(err error) plan { return plan{Step: Step{Action: recordError}, err: err} }

func (f *facts) failDetach(err error) plan {
	if f.detachOver {
		return plan{err: err}
	}
	return fail(err)
}

func (f *facts) wasAttached() bool { return wasAttached(f.va) || f.memory.attached == f.va.UID }

// mayTry reports whether this sync may still unpublish from a node ID.
func (f *facts) mayTry(nodeID string) bool {
	_, tried := f.unpublished[nodeID]
	return !tried && !f.others.want(nodeID)
}

func (f *facts) isUnpublished(nodeID string) bool {
	err, tried := f.unpublished[nodeID]
	return tried && err == nil
}

func (f *facts) mustGiveUp(nodeID string) bool {
	return f.others.want(nodeID) || f.memory.exhausted(nodeID)
}

// isObsolete reports whether this sync's unpublish from a node ID failed in a way that no retry will repair.
func (f *facts) isObsolete(nodeID string) bool {
	err := f.unpublished[nodeID]
	code := drivererr.CodeOf(err)
	unknown := code == drivererr.NotFound || code == drivererr.InvalidArgument
	return err != nil && (unknown || f.memory.exhausted(nodeID) || f.memory.failedTooLong(nodeID, f.now))
}

func last(nodeIDs []string) string {
	if len(nodeIDs) == 0 {
		return ""
	}
	return nodeIDs[len(nodeIDs)-1]
}
