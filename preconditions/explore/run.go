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

// Run explores every schedule of a scenario. The error is nil only if the search was complete and
// every schedule held. If one did not, it is a [*Failure] with the shortest trace that was found.
func Run(ctx context.Context, s Scenario) (Result, error) {
	e, err := newExplorer(ctx, s)
	if err != nil {
		return Result{}, err
	}
	return e.run()
}

// Replay plays the one schedule that a [Failure]'s token names, and returns what [Run] would for it.
// The token "s" runs the actors one after another, without faults.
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
}

func newExplorer(ctx context.Context, s Scenario) (*explorer, error) {
	s.Kinds = cmp.Or(s.Kinds, Crash|Fail|LoseReply|StaleRead)
	s.Patience = cmp.Or(s.Patience, 10*time.Second)
	return &explorer{Scenario: s, ctx: ctx, seed: maphash.MakeSeed(), replays: apiserver.NewReplays()}, s.check()
}

func (e *explorer) run() (Result, error) {
	g := newGraph(e)
	err := g.search()
	if g.shortest != nil && (err == nil || errors.Is(err, ErrIncomplete)) {
		err = e.confirm(g.shortest.choices, g.shortest.Trace, g.shortest)
	}
	if err != nil {
		return Result{Played: g.played}, err
	}
	return Result{Complete: true, Schedules: g.count(g.root, map[uint64]float64{}), Played: g.played}, nil
}

// confirm plays a schedule again. It returns verdict if the trace is the same.
func (e *explorer) confirm(choices []choice, trace []string, verdict error) error {
	again, err := e.replay(choices)
	switch {
	case e.ctx.Err() != nil:
		return cmp.Or(verdict, err)
	case again != nil && (err == nil) == (verdict == nil) && slices.Equal(again.words(), trace):
		return verdict
	}
	return &Failure{Err: fmt.Errorf("%w: these steps went differently a second time", ErrNondeterministic), Trace: trace, Token: formatToken(choices)}
}

func (e *explorer) replay(choices []choice) (*schedule, error) {
	return e.play(func(s *schedule) (*choice, error) {
		var possible []choice
		for i := range s.actors {
			possible = append(possible, s.choices(i)...)
		}
		switch step := len(s.taken); {
		case step >= len(choices) && len(possible) == 0:
			return nil, nil
		case step >= len(choices):
			return &possible[0], nil
		case !slices.Contains(possible, choices[step]):
			return nil, fmt.Errorf("the token does not fit this scenario at step %d", step+1)
		default:
			return &choices[step], nil
		}
	})
}
