package explore

import (
	"hash/maphash"

	"github.com/csistate/csistate/internal/apiserver"
)

// A state is hashes of all that decides what can happen next.
type state struct {
	shared     uint64   // the server's objects and the world's memory
	past       uint64   // what a stale read could return
	actors     []uint64 // what each actor has seen
	faultsLeft int
}

// A situation is the part of a state that decides which choices an actor has.
type situation struct {
	actor, shared uint64
	faulty        bool
}

// A move is the part of a state that decides what one choice does. The other actors are not in it,
// so a move that was played once is known wherever they happen to stand.
type move struct {
	actor, shared, past uint64
	choice              choice
}

// An effect is what a move leads to, and what it XORs into the past.
type effect struct{ actor, shared, addsToPast uint64 }

func (st state) situation(actor int) situation {
	return situation{st.actors[actor], st.shared, st.faultsLeft > 0}
}

func (st state) move(c choice) move {
	m := move{actor: st.actors[c.actor], shared: st.shared, choice: c}
	if c.fault == StaleRead {
		m.past = st.past
	}
	return m
}

// after returns the next state. Its actors are stored in buffer.
func (st state) after(c choice, e effect, buffer []uint64) state {
	next := state{e.shared, st.past ^ e.addsToPast, append(buffer[:0], st.actors...), st.faultsLeft}
	next.actors[c.actor] = e.actor
	if c.fault != 0 {
		next.faultsLeft--
	}
	return next
}

func (e *explorer) sum(st state) uint64 {
	if st.faultsLeft == 0 || e.Kinds&StaleRead == 0 {
		st.past = 0
	}
	return apiserver.Mix(st.shared, st.past, uint64(st.faultsLeft), apiserver.Mix(st.actors...))
}

func (s *schedule) state() state {
	present, past := s.server.Sums()
	st := state{shared: apiserver.Mix(present, s.memory()), past: past, actors: make([]uint64, len(s.actors)), faultsLeft: s.faultsLeft}
	for i := range s.actors {
		a := &s.actors[i]
		var next uint64
		if a.process != nil {
			next = a.process.waiting.sum(s.seed)
		}
		st.actors[i] = apiserver.Mix(uint64(i), a.seen, uint64(a.runsLeft), next)
		if s.world.State == nil { // an invariant may read what any actor has left in memory
			st.shared = apiserver.Mix(st.shared, st.actors[i])
		}
	}
	if s.unpruned {
		st.shared = apiserver.Mix(st.shared, maphash.String(s.seed, formatToken(s.taken)))
	}
	return st
}

func (s *schedule) memory() uint64 {
	if s.world.State == nil {
		return s.stepOrder
	}
	if s.described == 0 {
		s.described = maphash.String(s.seed, s.world.State())
	}
	return s.described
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
	if !op.idle {
		offer(Fail, 0)
	}
	if !op.idle && !op.reads() {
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
