package explore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/apiserver"
)

// shorteningSchedules is how many more schedules go into looking for a shorter failure.
const shorteningSchedules = 20_000

// Run plays every schedule of a scenario. The error is nil only if the search was complete and
// every schedule held. If one did not, it is a [*Failure] with the shortest trace that was found.
func Run(ctx context.Context, s Scenario) (Result, error) {
	e, err := newExplorer(ctx, s)
	if err != nil {
		return Result{}, err
	}
	return e.run()
}

// Replay plays the one schedule that a [Failure]'s token names, and returns what [Run] would for it.
func Replay(ctx context.Context, s Scenario, token string) error {
	e, err := newExplorer(ctx, s)
	if err != nil {
		return err
	}
	choices, err := parseToken(token)
	if err != nil {
		return err
	}
	_, err = e.replay(choices)
	return err
}

type explorer struct {
	Scenario
	ctx      context.Context
	seed     maphash.Seed
	replays  *apiserver.Replays
	unpruned bool // set only by the tests of pruning

	schedules int
	shortest  *Failure
}

func newExplorer(ctx context.Context, s Scenario) (*explorer, error) {
	s.Kinds = cmp.Or(s.Kinds, Crash|Fail|LoseReply|StaleRead)
	s.Patience = cmp.Or(s.Patience, 10*time.Second)
	return &explorer{Scenario: s, ctx: ctx, seed: maphash.MakeSeed(), replays: apiserver.NewReplays()}, s.check()
}

func (e *explorer) run() (Result, error) {
	err := e.search(e.Faults, e.MaxSchedules)
	result := Result{Schedules: e.schedules, Complete: err == nil}
	if !shortenable(err) {
		return result, err
	}
	errors.As(err, &e.shortest)
	for faults, limit := 0, e.schedules+shorteningSchedules; faults <= e.Faults; faults++ {
		if e.search(faults, limit) != nil {
			break
		}
	}
	// A token that does not replay would send its reader after a ghost.
	choices, _ := parseToken(e.shortest.Token)
	if _, err := e.replay(choices); !shortenable(err) && e.ctx.Err() == nil {
		e.shortest.Err = fmt.Errorf("%w: this failure did not happen again: %s", ErrNondeterministic, e.shortest.Err.Error())
	}
	return result, e.shortest
}

func shortenable(err error) bool { return errors.Is(err, ErrViolated) || errors.Is(err, ErrPanicked) }

// A fork is a state on the current path, with the choices still to try there. The first is current.
type fork struct {
	state   uint64
	choices []choice
}

// search goes depth first. A goroutine cannot be copied, so each schedule starts from Setup and
// repeats the path to its fork. Once a failure is known, it looks only for shorter ones.
func (e *explorer) search(faults, limit int) error {
	var path []fork
	depthOf := map[uint64]int{}
	pick := func(s *schedule) (*choice, error) {
		depth, state := len(s.taken), s.state()
		if depth < len(path) {
			if state != path[depth].state {
				return nil, fmt.Errorf("%w: these steps led to another state before", ErrNondeterministic)
			}
			return &path[depth].choices[0], nil
		}
		if before, seen := depthOf[state]; seen && !e.unpruned && (e.shortest == nil || before <= depth) ||
			e.shortest != nil && depth > len(e.shortest.Trace) {
			return nil, errPruned
		}
		depthOf[state] = depth
		choices := s.choices()
		if len(choices) == 0 {
			return nil, nil
		}
		path = append(path, fork{state, choices})
		return &choices[0], nil
	}
	for {
		if limit > 0 && e.schedules >= limit {
			return fmt.Errorf("%w: MaxSchedules is %d", ErrIncomplete, limit)
		}
		s, err := e.play(faults, pick)
		if e.schedules++; e.schedules == 1 && err == nil {
			err = e.confirm(s)
		}
		if err = e.weigh(err); err != nil {
			return err
		}
		for len(path) > 0 && len(path[len(path)-1].choices) == 1 {
			path = path[:len(path)-1]
		}
		if len(path) == 0 {
			return nil
		}
		last := &path[len(path)-1]
		last.choices = last.choices[1:]
	}
}

// weigh returns the error of a schedule if it ends the search.
func (e *explorer) weigh(err error) error {
	var f *Failure
	if e.shortest == nil || !shortenable(err) || !errors.As(err, &f) {
		return err
	}
	if cmp.Or(len(f.Trace)-len(e.shortest.Trace), f.faults-e.shortest.faults) < 0 {
		e.shortest = f
	}
	return nil
}

// confirm plays a schedule again, so that even a search of one schedule tests for determinism.
func (e *explorer) confirm(first *schedule) error {
	second, err := e.replay(first.taken)
	if errors.Is(err, ErrIncomplete) || err == nil && slices.Equal(first.words(), second.words()) {
		return err
	}
	return first.failure(fmt.Errorf("%w: these steps went differently a second time", ErrNondeterministic))
}

func (e *explorer) replay(choices []choice) (*schedule, error) {
	return e.play(e.Faults, func(s *schedule) (*choice, error) {
		step, possible := len(s.taken), s.choices()
		switch {
		case step >= len(choices) && len(possible) == 0:
			return nil, nil
		case step >= len(choices):
			return &possible[0], nil // the failure did not come: go on to the end
		case !slices.Contains(possible, choices[step]):
			return nil, fmt.Errorf("the token does not fit this scenario at step %d", step+1)
		}
		return &choices[step], nil
	})
}
