package explore

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"github.com/csistate/csistate/internal/apiserver"
)

// A process is one pass of an actor, on a goroutine of its own. It and the explorer hand control
// to each other over channels, so only one of them touches the schedule at a time.
type process struct {
	schedule *schedule
	actor    *actor
	cancel   context.CancelFunc

	waiting operation // what it is about to do
	line    int       // of its latest step in the trace
	inStep  bool
	begun   bool // whether it has made a step in this pass
	parked  chan operation
	resume  chan choice // closed to stop it
	ended   chan struct{}

	stopped, parking, overlapped atomic.Bool

	err, died error // what Run returned, or why it did not; set before ended is closed
}

// start runs the actor's next pass up to its first step.
func (s *schedule) start(a *actor) error {
	if a.process = nil; a.runsLeft == 0 {
		return nil
	}
	p := &process{schedule: s, actor: a, parked: make(chan operation, 1), resume: make(chan choice), ended: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.WithValue(s.ctx, processKey{}, p))
	p.cancel, a.process = cancel, p
	go func() {
		defer close(p.ended)
		defer func() {
			if v := recover(); v != nil {
				p.died = fmt.Errorf("%w: %s: %v\n%s", ErrPanicked, a.Name, v, debug.Stack())
			}
		}()
		p.died = errExited
		p.err = a.Run(ctx, apiserver.NewClient(p.request, refuseWatch))
		if a.OnCrash != nil && !a.Reliable && !s.settled && s.Faults > 0 && s.Kinds&Crash != 0 {
			p.park(operation{step: "end its pass", idle: true}) // a crash would still cost it its memory
		}
		p.died = nil
	}()
	return s.await(a)
}

var errExited = fmt.Errorf("%w: it exited its goroutine, as t.Fatal does", ErrPanicked)

func (s *schedule) resume(a *actor, c choice) error {
	if p := a.process; !p.waiting.idle || !p.begun {
		p.begun, p.line = true, len(s.trace)-1
	}
	a.process.resume <- c
	return s.await(a)
}

// await waits for the running actor to reach its next step or to return.
func (s *schedule) await(a *actor) error {
	p := a.process
	defer func() { s.described = 0 }()
	s.timer.Reset(s.Patience)
	select {
	case p.waiting = <-p.parked:
		return p.checkOverlap()
	case <-s.timer.C:
		p.stop()
		a.process = nil
		return fmt.Errorf("%w: %s reached no step in %v", ErrBlocked, a.Name, s.Patience)
	case <-p.ended:
	}
	p.stop()
	a.process = nil
	if p.died != nil {
		return p.died
	}
	if err := p.checkOverlap(); err != nil {
		return err
	}
	if p.begun {
		s.trace[p.line].returned = p.err
	}
	a.runsLeft--
	s.endPass(a, 0)
	return s.start(a)
}

// endPass forgets what the actor has seen, if World.State vouches for all that is left of it.
// The next pass starts from that memory, and may keep some of it in variables of its own.
func (s *schedule) endPass(a *actor, how Fault) {
	switch s.described = 0; {
	case s.world.State == nil:
		a.seen = apiserver.Mix(a.seen, uint64(how))
	case a.runsLeft > 0:
		a.seen = s.memory()
	default:
		a.seen = 0
	}
}

func (s *schedule) crash(a *actor) error {
	if err := s.kill(a); err != nil {
		return err
	}
	if a.OnCrash != nil {
		a.OnCrash()
	}
	s.endPass(a, Crash)
	return s.start(a)
}

// kill stops a parked actor and waits for its goroutine.
func (s *schedule) kill(a *actor) error {
	p := a.process
	if a.process = nil; p == nil {
		return nil
	}
	p.stop()
	s.timer.Reset(s.Patience)
	select {
	case <-p.ended:
		return p.checkOverlap()
	case <-s.timer.C:
		return fmt.Errorf("%w: %s did not stop within %v of its context's end", ErrBlocked, a.Name, s.Patience)
	}
}

func (s *schedule) stopAll() (first error) {
	for i := range s.actors {
		if err := s.kill(&s.actors[i]); first == nil {
			first = err
		}
	}
	return first
}

func (p *process) stop() {
	p.stopped.Store(true)
	p.cancel()
	close(p.resume)
}

func (p *process) checkOverlap() error {
	if p.overlapped.Load() {
		return fmt.Errorf("%w: %s made two steps at once, from two goroutines", ErrNondeterministic, p.actor.Name)
	}
	return nil
}

// park hands control to the explorer, and returns when it is this actor's turn.
// If the actor is stopped instead, the calling goroutine exits.
func (p *process) park(op operation) choice {
	if p.stopped.Load() {
		runtime.Goexit()
	}
	if !p.parking.CompareAndSwap(false, true) {
		p.overlapped.Store(true)
		runtime.Goexit()
	}
	p.parked <- op
	c, ok := <-p.resume
	if !ok {
		runtime.Goexit()
	}
	p.parking.Store(false)
	return c
}
