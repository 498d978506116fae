package explore

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
)

// A tally is what some schedules say about whether a scenario tests anything.
type tally struct {
	actors      []actorTally
	wrote       bool
	unsupported string // the first request that the server does not model
	blindStep   string // the first step that every rerun repeats, when World.State is nil
}

type actorTally struct {
	name      string
	succeeded bool
	failed    error // the first
}

// notePass counts a pass that has returned. One with a fault says nothing of the actor: after a stale
// NotFound, even a broken reconciler returns nil.
func (s *schedule) notePass(p *process) {
	switch t := p.actor.tally; {
	case meta.IsNoMatchError(p.err):
		s.tally.unsupported = fmt.Sprintf("%s uses a kind that needs Server.Define in Setup: %v", t.name, p.err)
	case p.faulted:
	case p.err == nil:
		t.succeeded = true
	case t.failed == nil:
		t.failed = p.err
	}
}

func (t *tally) add(more tally) {
	if len(t.actors) < len(more.actors) {
		t.actors = append(t.actors, more.actors[len(t.actors):]...)
	}
	for i, a := range more.actors {
		t.actors[i].succeeded = t.actors[i].succeeded || a.succeeded
		if t.actors[i].failed == nil {
			t.actors[i].failed = a.failed
		}
	}
	t.wrote = t.wrote || more.wrote
	t.unsupported = cmp.Or(t.unsupported, more.unsupported)
	t.blindStep = cmp.Or(t.blindStep, more.blindStep)
}

func (t *tally) warnings() string {
	var lines []string
	if t.unsupported != "" {
		lines = append(lines, t.unsupported)
	}
	for _, a := range t.actors {
		if !a.succeeded && a.failed != nil {
			const format = "%s returns an error from every pass; return nil if it is meant to: %v"
			lines = append(lines, fmt.Sprintf(format, a.name, a.failed))
		}
	}
	if !t.wrote {
		lines = append(lines, "no actor ever changes an object or World.State")
	}
	if t.blindStep != "" {
		const remedy = "set World.State, so that the explorer can tell whether that changes anything"
		lines = append(lines, t.blindStep+" in every rerun; "+remedy)
	}
	return strings.Join(lines, "\n")
}
