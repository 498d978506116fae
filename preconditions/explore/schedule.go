package explore

import (
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/csistate/csistate/internal/apiserver"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

const (
	maxSteps  = 1000
	maxRounds = 20
)

var errPruned = errors.New("pruned")

// A schedule is one play of a scenario, from Setup on.
type schedule struct {
	*explorer
	server     *apiserver.Server
	world      World
	actors     []actor
	faultsLeft int
	stepOrder  uint64 // stands in for World.State
	described  uint64 // a hash of World.State, or zero if the world's code has run since
	taken      []choice
	trace      []entry
	settled    bool
	checked    uint64 // the state in which the invariants last held
	timer      *time.Timer
}

type actor struct {
	Actor
	runsLeft int
	seen     uint64   // a hash of the answers that it has had, which decide all that it does
	process  *process // nil once it has finished
}

// play runs one schedule. pick returns the next choice, or nil when all actors have finished.
func (e *explorer) play(pick func(*schedule) (*choice, error)) (*schedule, error) {
	s := &schedule{explorer: e, server: e.replays.NewServer(), faultsLeft: e.Faults}
	var err error
	if s.world, err = e.Setup((*fakeapi.Server)(s.server)); err == nil {
		err = s.world.check()
	}
	if err != nil {
		return nil, fmt.Errorf("explore: setup: %w", err)
	}
	s.timer = time.NewTimer(e.Patience)
	defer s.timer.Stop()
	defer s.stopAll() //nolint:errcheck // for a panic in an invariant; otherwise all have stopped

	err = s.interleave(pick)
	if err == nil {
		s.settled = true
		err = s.settle()
	}
	if stopErr := s.stopAll(); err == nil || errors.Is(err, errPruned) {
		err = stopErr
	}
	if e.ctx.Err() != nil { // the actors may have given up, so the schedule shows nothing
		return nil, fmt.Errorf("%w: %w", ErrIncomplete, e.ctx.Err())
	}
	if err != nil {
		return s, s.failure(err)
	}
	return s, nil
}

func (s *schedule) interleave(pick func(*schedule) (*choice, error)) error {
	s.actors = make([]actor, len(s.world.Actors))
	for i, a := range s.world.Actors {
		s.actors[i] = actor{Actor: a, runsLeft: max(a.Runs, 1)}
		if err := s.start(&s.actors[i]); err != nil {
			return err
		}
	}
	if err := s.checkInvariants(); err != nil {
		return err
	}
	for {
		c, err := pick(s)
		if c == nil {
			return err
		}
		s.taken = append(s.taken, *c)
		if err := s.take(*c); err != nil {
			return err
		}
	}
}

// settle reruns the actors in turn until a round changes nothing, and checks the goals.
func (s *schedule) settle() error {
	roundStart := 0
	// Without World.State, memory can change unseen, so a round must also repeat the one before.
	snapshot := func() uint64 {
		sum, _ := s.server.Sums()
		if s.world.State != nil {
			return apiserver.Mix(sum, s.memory())
		}
		for _, e := range s.trace[roundStart:] {
			sum = apiserver.Mix(sum, maphash.String(s.seed, describeAnswer(e.answer))^e.sum(s.seed))
		}
		return sum
	}
	for range maxRounds {
		before := snapshot()
		roundStart = len(s.trace)
		for i := range s.actors {
			if err := s.rerun(i); err != nil {
				return err
			}
		}
		if snapshot() == before {
			s.trace = s.trace[:roundStart]
			return checkAll("goal", s.world.Goals)
		}
	}
	return fmt.Errorf("%w: the actors still change things after %d reruns without faults", ErrViolated, maxRounds)
}

func (s *schedule) rerun(i int) error {
	a := &s.actors[i]
	if a.Once {
		return nil
	}
	a.runsLeft = 1
	steps := len(s.trace)
	err := s.start(a)
	if err == nil {
		err = s.checkInvariants()
	}
	for err == nil && a.process != nil {
		err = s.take(choice{actor: i})
	}
	for i := range s.trace[steps:] {
		s.trace[steps+i].rerun = true
	}
	return err
}

// take lets one actor make one step.
func (s *schedule) take(c choice) (err error) {
	if len(s.trace) >= maxSteps {
		return fmt.Errorf("%w: a schedule has more than %d steps; does an actor loop?", ErrIncomplete, maxSteps)
	}
	a := &s.actors[c.actor]
	s.trace = append(s.trace, entry{actor: a.Name, operation: a.process.waiting, choice: c})
	if c.fault != 0 {
		s.faultsLeft--
	}
	if c.fault == Crash {
		err = s.crash(a)
	} else {
		err = s.resume(a, c)
	}
	if err != nil {
		return err
	}
	return s.checkInvariants()
}

func (s *schedule) checkInvariants() error {
	present, _ := s.server.Sums()
	if s.world.State == nil && present != s.checked { // an invariant may remember what it has seen
		s.checked, s.stepOrder = present, apiserver.Mix(s.stepOrder, present)
	} else if s.world.State != nil {
		now := apiserver.Mix(present, s.memory())
		if now == s.checked {
			return nil
		}
		s.checked, s.described = now, 0
	}
	return checkAll("invariant", s.world.Invariants)
}

func checkAll(kind string, checks []func() error) error {
	for _, check := range checks {
		if err := check(); err != nil {
			return fmt.Errorf("%s %w: %w", kind, ErrViolated, err)
		}
	}
	return nil
}

func (s *schedule) failure(err error) *Failure {
	return &Failure{Err: err, Trace: s.words(), Token: formatToken(s.taken), choices: s.taken}
}
