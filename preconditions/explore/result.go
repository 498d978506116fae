package explore

import (
	"errors"
	"fmt"
	"strings"
)

// A Result says how much was explored.
type Result struct {
	// Complete is true only if every schedule within the bounds was explored, and held.
	Complete bool
	// Schedules is how many there are, if Complete. It can pass the range of an integer. Those in which time
	// passes, or a rerun has a fault, are explored but not counted.
	Schedules float64
	// Played is how many were run. Every step of the others was run in one of these, in the same state.
	Played int
	// Warnings has a line for each sign that a search shows too little to pass: an actor
	// that always returns an error, no actor that writes, a request that the server does not
	// support, or a step in every rerun while [World.State] is nil. The search ends with [ErrUnseen].
	Warnings string
}

func (r Result) String() string {
	if !r.Complete {
		return fmt.Sprintf("stopped after %d schedules: not a proof", r.Played)
	}
	return fmt.Sprintf("all %.12g schedules held (%d played, the rest equivalent)", r.Schedules, r.Played)
}

// The errors of [Run] and [Replay] wrap one of these, unless the scenario is malformed.
var (
	// ErrViolated means that an invariant or a goal failed, or the reruns never came to rest.
	ErrViolated = errors.New("violated")
	// ErrPanicked means that an actor panicked or exited its goroutine.
	ErrPanicked = errors.New("an actor panicked")
	// ErrBlocked means that an actor reached no step within the scenario's Patience.
	ErrBlocked = errors.New("an actor blocked")
	// ErrNondeterministic means that the same choices led to different states.
	ErrNondeterministic = errors.New("the scenario is not deterministic")
	// ErrUnseen means that a request, a step or a goroutine was outside the explorer's control, or
	// that there are [Result.Warnings]. The error names the cause and the remedy.
	ErrUnseen = errors.New("the explorer cannot see all of the scenario")
	// ErrIncomplete means that the search was cut short: by MaxSchedules, by the context, or by a
	// schedule of more than 1,000 steps.
	ErrIncomplete = errors.New("the search was cut short")
)

// A Failure is one schedule that went wrong.
type Failure struct {
	Err error
	// Trace is the schedule in plain words, a line for each step.
	Trace []string
	// Token makes [Replay] play this schedule.
	Token string

	choices []choice
}

func (f *Failure) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%v\n", f.Err)
	for i, line := range f.Trace {
		fmt.Fprintf(&b, "%3d. %s\n", i+1, line)
	}
	fmt.Fprintf(&b, "replay token: %s", f.Token)
	return b.String()
}

func (f *Failure) Unwrap() error { return f.Err }
