package attach

import (
	"context"
	"errors"
	"time"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/preconditions"
)

// A stage is how far a call got.
type stage int

const (
	// notSent is a call that a conflict, a deadline or the term stopped. The object gets no error.
	notSent stage = iota
	// unprepared is a call that cannot be made as things are, such as for a missing Secret.
	unprepared
	// unauthorized is a call whose authorizing request failed for another reason than a conflict.
	unauthorized
	// sent is a call that reached the driver's client.
	sent
)

// An outcome is how a call went.
type outcome struct {
	plan.Call
	reached stage
	err     error
}

var errClash = errors.New("a call for another VolumeAttachment of the volume is in the way")

// call makes a plan's call to the driver, and adds it to the result if it was sent. It gives the call its
// Timeout and Term.
func (s *syncer) call(ctx context.Context, p plan.Plan, action Action, call preconditions.Call) (o outcome) {
	o.Began = time.Now()
	o.err = preconditions.Call{
		Timeout: s.a.Timeout,
		Term:    s.a.Term,
		Prepare: func(ctx context.Context) error {
			err := call.Prepare(ctx)
			if err != nil && ctx.Err() == nil {
				o.reached = unprepared
			}
			return err
		},
		Authorize: func(ctx context.Context) error {
			err := call.Authorize(ctx)
			switch {
			case err == nil && !s.a.memories.begin(s.entry, p.Step):
				return errClash
			case err != nil && ctx.Err() == nil && !movedOn(err) && !preconditions.IsStale(err):
				o.reached = unauthorized
			}
			return err
		},
		Send: func(ctx context.Context) error {
			o.reached = sent
			step := Step{Action: action, Reason: Reason(p.Reason), NodeID: p.NodeID, FollowUp: p.FollowUp}
			step.Err = call.Send(ctx)
			s.result.Steps = append(s.result.Steps, step)
			return step.Err
		},
	}.Do(ctx)
	if o.reached == notSent && errors.Is(o.err, csi.ErrNoElector) { // no wait will help, so the object shows it
		o.reached = unprepared
	}
	o.Ended = time.Now()
	o.Failed = o.err != nil
	o.MayLand = o.Failed && o.reached == sent && !drivererr.CodeOf(o.err).Final()
	o.TimedOut = errors.Is(o.err, context.DeadlineExceeded) || drivererr.CodeOf(o.err) == drivererr.DeadlineExceeded
	return o
}
