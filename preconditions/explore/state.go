package explore

import "hash/maphash"

// A state is hashes of all that decides what can happen next.
type state struct {
	shared     uint64   // the server's objects and the world's memory
	past       uint64   // what a stale read could return; zero once none can be injected
	actors     []uint64 // what each actor has seen
	faultsLeft int
}

// A situation is the part of a state that decides which choices an actor has.
type situation struct {
	actor, past uint64
	faulty      bool
}

// A move is the part of a state that decides what one choice does. The other actors are not in it,
// so a move that was played once is known wherever they happen to stand.
type move struct {
	actor, shared, past uint64
	choice              choice
}

// An effect is what a move leads to.
type effect struct{ actor, shared, past uint64 }

func (st state) situation(actor int) situation {
	return situation{st.actors[actor], st.past, st.faultsLeft > 0}
}

func (st state) move(c choice) move { return move{st.actors[c.actor], st.shared, st.past, c} }

// after returns the next state. Its actors are stored in buffer.
func (st state) after(c choice, e effect, buffer []uint64) state {
	next := state{e.shared, e.past, append(buffer[:0], st.actors...), st.faultsLeft}
	next.actors[c.actor] = e.actor
	if c.fault != 0 {
		next.faultsLeft--
	}
	if next.faultsLeft == 0 {
		next.past = 0
	}
	return next
}

func (e *explorer) sum(st state) uint64 {
	var actors uint64
	for _, a := range st.actors {
		actors ^= a // each is a hash that includes the actor's index
	}
	return maphash.Comparable(e.seed, [4]uint64{st.shared, st.past, actors, uint64(st.faultsLeft)})
}

// state returns where the schedule stands, with its past even if no fault is left.
func (s *schedule) state() state {
	present, past := s.server.Sums()
	st := state{shared: s.mix(present, s.memory()), actors: make([]uint64, len(s.actors)), faultsLeft: s.faultsLeft}
	if s.Kinds&StaleRead != 0 {
		st.past = s.mix(past, 1)
	}
	for i := range s.actors {
		a := &s.actors[i]
		var next uint64
		if a.process != nil {
			next = a.process.waiting.sum(s.seed)
		}
		st.actors[i] = maphash.Comparable(s.seed, [4]uint64{uint64(i), a.seen, uint64(a.runsLeft), next})
		if s.world.State == nil { // an invariant may read what any actor has left in memory
			st.shared = s.mix(st.shared, st.actors[i])
		}
	}
	if s.unpruned {
		st.shared = s.mix(st.shared, maphash.String(s.seed, formatToken(s.taken)))
	}
	return st
}

func (s *schedule) memory() uint64 {
	if s.world.State == nil {
		return s.stepOrder
	}
	return maphash.String(s.seed, s.world.State())
}

// choices returns what an actor can do next, the step without a fault first.
func (s *schedule) choices(i int) []choice {
	a := &s.actors[i]
	if a.process == nil {
		return nil
	}
	choices, op := []choice{{actor: i}}, a.process.waiting
	if s.faultsLeft == 0 || a.Reliable || op.midDelete {
		return choices
	}
	offer := func(fault Fault, missed int) {
		if s.Kinds&fault != 0 {
			choices = append(choices, choice{i, fault, missed})
		}
	}
	offer(Fail, 0)
	if !op.reads() {
		offer(LoseReply, 0)
	}
	if a.process.begun || a.OnCrash != nil {
		offer(Crash, 0)
	}
	for missed := range s.server.Missable(op.request) {
		offer(StaleRead, missed+1)
	}
	return choices
}
