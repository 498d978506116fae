package attach

import (
	"context"
	"errors"

	"github.com/csistate/csistate/preconditions"
)

// A stage is how far a call got.
type stage int

const (
	// withheld is a call that a conflict, a deadline or the term stopped. The object gets no error.
	withheld stage = iota
	// unprepared is a call whose Prepare failed, such as for a missing Secret.
	unprepared
	// unauthorized is a call whose authorizing request failed for another reason than a conflict.
	unauthorized
	// sent is a call that reached the driver's client.
	sent
)

var errClash = errors.New("a call for another VolumeAttachment of the volume is in the way")

// call makes a plan's call to the driver, and adds it to the result if it was sent.
func (s *syncer) call(ctx context.Context, p plan, call preconditions.Call) (stage, error) {
	reached := withheld
	err := preconditions.Call{
		Timeout: call.Timeout,
		Term:    s.a.Term,
		Prepare: func(ctx context.Context) error {
			err := call.Prepare(ctx)
			if err != nil && ctx.Err() == nil {
				reached = unprepared
			}
			return err
		},
		Authorize: func(ctx context.Context) error {
			err := call.Authorize(ctx)
			switch {
			case err == nil && !s.a.memories.begin(s.entry, p):
				return errClash
			case err != nil && ctx.Err() == nil && !movedOn(err) && !preconditions.IsStale(err):
				reached = unauthorized
			}
			return err
		},
		Send: func(ctx context.Context) error {
			reached = sent
			step := p.Step
			step.Err = call.Send(ctx)
			s.result.Steps = append(s.result.Steps, step)
			return step.Err
		},
	}.Do(ctx)
	return reached, err
}
