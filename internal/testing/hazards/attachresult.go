package hazards

import (
	"time"

	"github.com/csistate/csistate/attach"
)

// An Outcome is an [attach.Result] and its error. Of each error it keeps only that there was one.
type Outcome struct {
	Steps        []Step
	Idle         string
	GivenUp      []string
	RequeueAfter time.Duration
	Failed       bool
}

// A Step is the same for an [attach.Step].
type Step struct {
	Action           attach.Action
	Reason           attach.Reason
	NodeID           string
	FollowUp, Failed bool
}

// The usual steps and outcomes on an [AttachRig].
var (
	MarkAttached = Step{Action: attach.MarkAttached, Reason: attach.Wanted}
	MarkDetached = Step{Action: attach.MarkDetached, Reason: attach.Terminating}

	Attached        = Did(Publish("m1", attach.Wanted), MarkAttached)
	Detached        = Did(Unpublish("m1", attach.Terminating), MarkDetached)
	AlreadyAttached = Outcome{Idle: "the volume is attached"}
	NoObject        = Outcome{Idle: "no VolumeAttachment of this driver has the name"}
)

// OutcomeOf converts what a method of an Attacher returns.
func OutcomeOf(result attach.Result, err error) Outcome {
	o := Outcome{Idle: result.Idle, GivenUp: result.GivenUp, RequeueAfter: result.RequeueAfter, Failed: err != nil}
	for _, s := range result.Steps {
		step := Step{Action: s.Action, Reason: s.Reason, NodeID: s.NodeID, FollowUp: s.FollowUp, Failed: s.Err != nil}
		o.Steps = append(o.Steps, step)
	}
	return o
}

// Reconcile syncs the VolumeAttachment.
func (r *AttachRig) Reconcile(a *attach.Attacher) Outcome {
	return OutcomeOf(a.Reconcile(r.T.Context(), r.Name))
}

// Publish is a ControllerPublishVolume that succeeds.
func Publish(nodeID string, reason attach.Reason) Step {
	return Step{Action: attach.CallPublish, Reason: reason, NodeID: nodeID}
}

// Unpublish is a ControllerUnpublishVolume that succeeds.
func Unpublish(nodeID string, reason attach.Reason) Step {
	return Step{Action: attach.CallUnpublish, Reason: reason, NodeID: nodeID}
}

// Failing is the same call with an error from the driver.
func (s Step) Failing() Step {
	s.Failed = true
	return s
}

// Did is a sync that takes these steps and returns no error.
func Did(steps ...Step) Outcome { return Outcome{Steps: steps} }

// FailedAt is a sync that makes one call, which fails, and returns an error.
func FailedAt(call Step) Outcome { return Outcome{Steps: []Step{call.Failing()}, Failed: true} }

// AgainIn is the same outcome with a RequeueAfter.
func (o Outcome) AgainIn(d time.Duration) Outcome {
	o.RequeueAfter = d
	return o
}

// GivingUpOn is the same outcome with GivenUp.
func (o Outcome) GivingUpOn(nodeIDs ...string) Outcome {
	o.GivenUp = nodeIDs
	return o
}
