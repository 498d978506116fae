package explore

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clienttesting "k8s.io/client-go/testing"
)

// The remedies for what the explorer cannot see.
const (
	useOwnClient  = "use the client that this pass of Run was given, or make the request inside a Step"
	useOwnContext = "pass it the context that this pass of Run was given, or one derived from that"
	useNoRoutine  = "make that goroutine an Actor of its own, or start it and wait for it inside one Step"
	useNoInformer = "make it an Actor; in place of an informer use CachedConfig, " +
		"and of an event broadcaster a FakeRecorder"
)

// A sight notices the requests and steps that bypass one player's scheduling. Each is carried out, so
// that its caller does not hang, and the search then ends with ErrUnseen.
type sight struct {
	// Every goroutine that Setup or an actor starts inherits one of these profiler labels.
	label, actorLabel string
	asActor           context.Context

	running atomic.Pointer[process] // nil between the actors' turns
	refusal atomic.Pointer[error]   // the first
	closed  atomic.Bool
}

// sights holds every sight that is open. It is how a Step with another context finds its explorer.
var sights struct {
	open sync.Map
	size atomic.Int64
}

const labelKey = "csistate/explore"

func openSight(ctx context.Context) *sight {
	s := &sight{}
	s.label = fmt.Sprintf("%p", s)
	s.actorLabel = s.label + " actor"
	s.asActor = pprof.WithLabels(ctx, pprof.Labels(labelKey, s.actorLabel))
	sights.open.Store(s, nil)
	sights.size.Add(1)
	return s
}

func (s *sight) close() {
	s.closed.Store(true)
	sights.open.Delete(s)
	sights.size.Add(-1)
}

func (s *sight) refuse(cause, remedy string) {
	err := fmt.Errorf("%w: %s: %s", ErrUnseen, cause, remedy)
	s.refusal.CompareAndSwap(nil, &err)
}

func (s *sight) err() error {
	if err := s.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// culprit names the actor whose turn it is.
func (s *sight) culprit() string {
	if p := s.running.Load(); p != nil {
		return p.actor.Name
	}
	return "an actor"
}

// guardServer checks a use of the server through a client of Setup. action is nil if it is not a request.
func (s *schedule) guardServer(action clienttesting.Action) {
	p := s.sight.running.Load()
	inStep := p != nil && p.schedule == s && p.inStep.Load()
	if s.sight.closed.Load() || inStep || p == nil && s.retracing.Load() {
		return
	}
	what := "a method of the Server"
	if action != nil {
		what = "the request " + operation{request: action}.quoted()
	}
	switch roleOfCaller() {
	case explorerRole:
	case actorRole, stepRole:
		s.sight.refuse(s.sight.culprit()+" went through Setup's client or Server for "+what, useOwnClient)
	default:
		s.sight.refuse("a goroutine that is not an actor made "+what, useNoInformer)
	}
}

// owns reports whether the caller is this pass, on its own goroutine. If not, it refuses the search.
func (p *process) owns(op operation) bool {
	s := p.schedule
	running := s.sight.running.Load() == p
	if running && s.retracing.Load() {
		return true
	}
	what := "context for the step "
	remedy := useOwnContext
	if op.request != nil {
		what = "client for the request "
		remedy = useOwnClient
	}
	var cause string
	switch role := roleOfCaller(); {
	case role == actorRole && running:
		return true
	case role == otherRole:
		cause = "a goroutine that " + p.actor.Name + " started used its "
		remedy = useNoRoutine
	case role == explorerRole && op.request != nil:
		cause = "a check or a hook used " + p.actor.Name + "'s "
		remedy = "use a client of Setup"
	default:
		cause = "code outside a pass of " + p.actor.Name + " used its "
	}
	s.sight.refuse(cause+what+op.quoted(), remedy)
	return false
}

// checkForeignContext refuses the search, if there is one, under which the caller runs with no actor's context.
// Setup, a check and a step may do that, since nothing else runs meanwhile.
func checkForeignContext(op operation) {
	if sights.size.Load() == 0 {
		return
	}
	role := roleOfCaller()
	if role == explorerRole || role == stepRole {
		return
	}
	own := ownStack()
	what := op.quoted()
	for key := range sights.open.Range {
		switch s := key.(*sight); {
		case hasLabel(own, s.actorLabel) && role == actorRole:
			s.refuse(s.culprit()+" gave "+what+" a context that is not its own", useOwnContext)
		case hasLabel(own, s.actorLabel):
			s.refuse("a goroutine that an actor started reached "+what, useNoRoutine)
		case hasLabel(own, s.label):
			s.refuse("a goroutine that is not an actor reached "+what, "make it an Actor")
		}
	}
}

func hasLabel(stack, value string) bool {
	return strings.Contains(stack, fmt.Sprintf("%q:%q", labelKey, value))
}

// runningStack returns the stack of the actor that is not waiting for its turn.
func (s *sight) runningStack() string {
	for _, stack := range allStacks() {
		inActor := hasLabel(stack, s.actorLabel) && strings.Contains(stack, "explore.asActor")
		if inActor && !strings.Contains(stack, "(*process).park") {
			return stack
		}
	}
	return ""
}

// awaitGoroutines waits for all that the actors have started, so that what they do last is noticed too.
func awaitGoroutines(patience time.Duration, players []*player) error {
	start := time.Now()
	for pause := 50 * time.Microsecond; ; pause *= 2 {
		stacks := allStacks()
		left := ""
		for _, pl := range players {
			if err := pl.sight.err(); err != nil {
				return err
			}
			for _, stack := range stacks {
				if hasLabel(stack, pl.sight.actorLabel) {
					left = stack
				}
			}
		}
		switch {
		case left == "":
			return nil
		case time.Since(start) >= patience:
			return fmt.Errorf("%w: a goroutine that an actor started outlives its pass: %s\n%s",
				ErrUnseen, useNoRoutine, left)
		}
		time.Sleep(min(pause, patience/10))
	}
}
