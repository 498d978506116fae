package explore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// shorteningSchedules is how many more schedules may be played in search of a shorter failure.
const shorteningSchedules = 20_000

// A graph is what the schedules played so far have shown. The search walks it breadth first, and
// plays a schedule only to learn what it lacks. A goroutine cannot be copied, so each schedule
// starts from Setup.
type graph struct {
	*explorer
	root    state
	options map[situation][]choice
	effects map[move]effect
	settled map[uint64]bool // the shared states in which the goals were met

	played, limit int
	shortest      *Failure
}

// A node is a state, and the shortest way there.
type node struct {
	state
	parent *node
	via    choice
	depth  int
}

func (n *node) path() []choice {
	path := make([]choice, n.depth, n.depth+1)
	for ; n.parent != nil; n = n.parent {
		path[n.depth-1] = n.via
	}
	return path
}

func newGraph(e *explorer) *graph {
	return &graph{explorer: e, limit: e.MaxSchedules, options: map[situation][]choice{}, effects: map[move]effect{}, settled: map[uint64]bool{}}
}

// search visits every state. It leaves a violation or a panic in g.shortest, and returns any other problem.
func (g *graph) search() error {
	if err := g.learn(nil); err != nil || g.root.actors == nil {
		return err
	}
	visited := map[uint64]bool{g.sum(g.root): true}
	buffer := make([]uint64, len(g.root.actors))
	for queue := []*node{{state: g.root}}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if g.ctx.Err() != nil {
			return fmt.Errorf("%w: %w", ErrIncomplete, g.ctx.Err())
		}
		err := g.eachMove(n, func(c choice, e effect) {
			next := n.after(c, e, buffer)
			if sum := g.sum(next); !visited[sum] {
				visited[sum], next.actors = true, slices.Clone(next.actors)
				queue = append(queue, &node{next, n, c, n.depth + 1})
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachMove visits each move from n that does not fail, and checks the goals if there is none.
func (g *graph) eachMove(n *node, visit func(choice, effect)) error {
	faults, finished := g.Faults-n.faultsLeft, true
	if !g.couldBeShorter(n.depth, faults) {
		return nil
	}
	for i := range n.actors {
		choices, known := g.options[n.situation(i)]
		if !known {
			if err := g.learn(n.path()); err != nil {
				return err
			}
			choices = g.options[n.situation(i)]
		}
		for _, c := range choices {
			finished = false
			e, known := g.effects[n.move(c)]
			if !known && g.couldBeShorter(n.depth+1, faults) {
				if err := g.learn(append(n.path(), c)); err != nil {
					return err
				}
				e, known = g.effects[n.move(c)]
			}
			if known {
				visit(c, e)
			}
		}
	}
	if finished && !g.settled[n.shared] {
		return g.learn(n.path())
	}
	return nil
}

func (g *graph) couldBeShorter(steps, faults int) bool {
	return g.shortest == nil || cmp.Or(steps-len(g.shortest.Trace), faults-countFaults(g.shortest.choices)) < 0
}

// learn plays a path, and goes on for as long as there is a move that the graph lacks.
func (g *graph) learn(path []choice) error {
	if g.limit > 0 && g.played >= g.limit {
		return fmt.Errorf("%w: MaxSchedules is %d", ErrIncomplete, g.limit)
	}
	g.played++
	var at state
	s, err := g.play(func(s *schedule) (c *choice, err error) {
		if at, err = g.record(s, at); err != nil {
			return nil, err
		}
		if len(s.taken) < len(path) {
			return &path[len(s.taken)], nil
		}
		return g.unknownMove(at)
	})
	var failure *Failure
	switch {
	case err == nil && s.settled:
		if g.settled[at.shared] = true; g.played == 1 { // even a search of one schedule tests for determinism
			return g.confirm(s.taken, s.words(), nil)
		}
	case errors.As(err, &failure) && (errors.Is(err, ErrViolated) || errors.Is(err, ErrPanicked)):
		if g.shortest == nil && (g.limit == 0 || g.limit > g.played+shorteningSchedules) {
			g.limit = g.played + shorteningSchedules
		}
		if g.couldBeShorter(len(failure.Trace), countFaults(failure.choices)) {
			g.shortest = failure
		}
		return nil
	}
	return err
}

// record adds the schedule's last step, taken from before, to the graph. It returns the new state.
func (g *graph) record(s *schedule, before state) (state, error) {
	now, same := s.state(), true
	if len(s.taken) == 0 {
		if g.root.actors == nil {
			g.root = now
		}
		same = g.sum(now) == g.sum(g.root)
	} else {
		c := s.taken[len(s.taken)-1]
		e := effect{actor: now.actors[c.actor], shared: now.shared, addsToPast: before.past ^ now.past}
		if known, ok := g.effects[before.move(c)]; ok {
			same = known == e
		}
		g.effects[before.move(c)] = e
	}
	if !same {
		return now, fmt.Errorf("%w, or World.State leaves something out: the last step has had another effect in the same state", ErrNondeterministic)
	}
	for i := range now.actors {
		if _, known := g.options[now.situation(i)]; !known {
			g.options[now.situation(i)] = s.choices(i)
		}
	}
	return now, nil
}

// unknownMove returns a choice whose effect is unknown, or nil if the actors have finished in a
// state that is new.
func (g *graph) unknownMove(at state) (*choice, error) {
	finished := true
	for i := range at.actors {
		for _, c := range g.options[at.situation(i)] {
			if _, known := g.effects[at.move(c)]; !known {
				return &c, nil
			}
			finished = false
		}
	}
	if finished && !g.settled[at.shared] {
		return nil, nil
	}
	return nil, errPruned
}

// count returns the number of schedules from a state of a complete graph.
func (g *graph) count(from state, counted map[uint64]float64) (schedules float64) {
	sum := g.sum(from)
	if n, ok := counted[sum]; ok {
		return n
	}
	buffer := make([]uint64, len(from.actors))
	for i := range from.actors {
		for _, c := range g.options[from.situation(i)] {
			schedules += g.count(from.after(c, g.effects[from.move(c)], buffer), counted)
		}
	}
	counted[sum] = max(schedules, 1)
	return counted[sum]
}
