package claims_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// An rpc is one CSI call, which the attacher sends to either replica until one returns success.
type rpc struct {
	publish bool
	node    int
}

// A pair is two replicas of a driver with no lock, one volume, and the nodes "0" and "1". Time passes
// in ticks of one Timeout. A call may land at any time until two ticks after the write that authorized it.
type pair struct {
	rpcs []rpc
	// The bounds: how many ticks are interleaved, and how many passes the leader makes among them.
	ticks, leaderRuns int
	noDeadlines       bool
	onlyLeaderFails   bool

	admin   claims.Store
	stores  [2]*hooked
	ledgers [2]*claims.Ledger

	now struct {
		tick, succeeded, detaches int // succeeded counts the rpcs
		attached                  [2]bool
		replicas                  [2]struct {
			wrote, ids int
			readings   string // of the clock in this pass, which its further steps depend on
			stale      bool
		}
	}
}

const tick = time.Hour

func (s *pair) clock() time.Time { return time.Date(2200, 1, 1, s.now.tick, 0, 0, 0, time.UTC) }

func (s *pair) boot(i int) {
	r := &s.now.replicas[i]
	s.stores[i] = &hooked{afterPut: func() { r.wrote = s.now.tick }}
	s.ledgers[i] = fixture.Must(claims.NewLedger(claims.Config{
		Store: s.stores[i], Timeout: tick,
		ControllerUnpublish: func(ctx context.Context, _ string, c claims.Claim) error {
			return s.backend(ctx, i, rpc{node: int(c.NodeID[0] - '0')})
		},
	}, claims.Schedule{}))
	now := func() time.Time {
		r.readings += fmt.Sprint(s.now.tick)
		return s.clock()
	}
	s.ledgers[i].Steer(now, func() string {
		r.ids++
		return fmt.Sprintf("%d%015d", i, r.ids)
	})
}

func (s *pair) backend(ctx context.Context, i int, w rpc) error {
	_, err := explore.Call(ctx, fmt.Sprintf("backend call %+v", w), func() (bool, error) {
		if s.now.tick >= s.now.replicas[i].wrote+2 && !s.noDeadlines {
			return false, context.DeadlineExceeded
		}
		if s.now.attached[w.node] && !w.publish {
			s.now.detaches++
		}
		s.now.attached[w.node] = w.publish
		return true, nil
	})
	return err
}

// serve serves one CSI call. The attacher may give up on it at any time after the replica's first read.
func (s *pair) serve(ctx context.Context, i, number int) error {
	w := s.rpcs[number]
	r := &s.now.replicas[i]
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	s.stores[i].afterGet = sync.OnceFunc(func() {
		r.stale = s.now.succeeded > number
		if r.stale {
			cancel()
		}
	})
	defer func() { s.stores[i].afterGet = nil }()

	var err error
	node := fmt.Sprint(w.node)
	send := func(ctx context.Context) error { return s.backend(ctx, i, w) }
	if w.publish {
		p := claims.Publication{Volume: "disk", NodeID: node, AccessMode: singleNodeWriter}
		err = s.ledgers[i].Publish(call, p, send)
	} else {
		err = s.ledgers[i].Unpublish(call, "disk", node, func(ctx context.Context, _ string) error { return send(ctx) })
	}
	if err == nil {
		s.now.succeeded = max(s.now.succeeded, number+1)
	}
	return err
}

// replica 0 serves one rpc. Replica 1 is the leader, and serves the rpcs in order until one fails.
func (s *pair) replica(i, runs int) explore.Actor {
	run := func(ctx context.Context, c kubernetes.Interface) error {
		defer func() { s.now.replicas[i].readings = "" }()
		s.stores[i].Store = configMapStore(c)
		if i == 1 {
			if err := s.ledgers[i].Sync(ctx, "disk"); err != nil {
				return err
			}
		}
		first, err := explore.Call(ctx, "take a CSI call", func() (int, error) { return s.now.succeeded, nil })
		for number := first; number < len(s.rpcs) && err == nil; number++ {
			err = s.serve(ctx, i, number)
			if i == 0 {
				break
			}
		}
		return err
	}
	return explore.Actor{
		Name: fmt.Sprint("replica ", i), Run: run, Runs: runs, OnCrash: func() { s.boot(i) },
		Once: i == 0, Reliable: i == 0 && s.onlyLeaderFails,
	}
}

func (s *pair) stored() []claims.Claim {
	return fixture.Must(s.admin.Get(context.Background(), "disk")).Claims
}

func (s *pair) invariant() error {
	for node, attached := range s.now.attached {
		recorded := func(c claims.Claim) bool { return c.NodeID == fmt.Sprint(node) && c.Holder.Name != "fence" }
		if attached && !slices.ContainsFunc(s.stored(), recorded) {
			return errors.New("the disk is attached with no claim")
		}
	}
	switch last := s.rpcs[len(s.rpcs)-1]; {
	case s.now.attached[0] && s.now.attached[1]:
		return errors.New("the disk is on two nodes")
	case s.now.succeeded == len(s.rpcs) && !s.now.attached[last.node], s.now.detaches > 1:
		return errors.New("a live disk was detached")
	}
	return nil
}

func (s *pair) goal() error {
	stored := s.stored()
	if s.now.succeeded < len(s.rpcs) || len(stored) != 1 || stored[0].Attributes["csistate/pending"] != "" {
		return fmt.Errorf("%d calls succeeded, and the record has %v", s.now.succeeded, stored)
	}
	return nil
}

func (s *pair) passATimeout(ctx context.Context, _ kubernetes.Interface) error {
	_, err := explore.Call(ctx, "a Timeout passes", func() (bool, error) {
		if s.goal() != nil {
			s.now.tick++
		}
		return true, nil
	})
	return err
}

func (s pair) scenario(faults int, kinds explore.Fault) explore.Scenario {
	return explore.Scenario{Faults: faults, Kinds: kinds, Setup: func(api *fakeapi.Server) (explore.World, error) {
		s := s
		s.admin = configMapStore(api.Client())
		s.boot(0)
		s.boot(1)
		s.stores[0].Store = s.admin
		s.now.attached[0] = true
		first := claims.Publication{Volume: "disk", NodeID: "0", AccessMode: singleNodeWriter}
		err := s.ledgers[0].Publish(context.Background(), first, noPublish)

		clock := explore.Actor{Name: "time", Runs: s.ticks, Reliable: true, Run: s.passATimeout}
		return explore.World{
			Actors:     []explore.Actor{s.replica(0, 1), s.replica(1, s.leaderRuns), clock},
			Invariants: []func() error{s.invariant},
			Goals:      []func() error{s.goal},
			State: func() string {
				return fmt.Sprint(s.now, s.ledgers[0].Memory(s.clock()), s.ledgers[1].Memory(s.clock()))
			},
		}, err
	}}
}

func reattach() []rpc { return []rpc{{publish: false, node: 0}, {publish: true, node: 0}} }

func TestExploreTwoReplicasDetachAndReattach(t *testing.T) {
	t.Parallel()
	s := pair{rpcs: reattach(), ticks: 1, leaderRuns: 1}
	explore.Check(t, s.scenario(fixture.InCI(fixture.Faults(1)), allButTime))
}

func TestExploreTwoReplicasWhileADeadlinePasses(t *testing.T) {
	t.Parallel()
	s := pair{rpcs: reattach(), ticks: 2, leaderRuns: 1, onlyLeaderFails: fixture.Narrowed(true, false)}
	explore.Check(t, s.scenario(fixture.InCI(1), fixture.Narrowed(explore.LoseReply, allButTime)))
}

func TestExploreLimitACallThatLandsAfterItsDeadline(t *testing.T) {
	t.Parallel()
	s := pair{rpcs: reattach(), ticks: 2, leaderRuns: 1, noDeadlines: true}
	_, err := explore.Run(t.Context(), s.scenario(0, noFault))
	require.ErrorContains(t, err, "a live disk was detached")
}
