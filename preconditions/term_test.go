package preconditions_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// An election is a server with a Lease, and the steps that client-go's elector takes on it.
type election struct {
	t       *testing.T
	admin   typedcoordinationv1.LeaseInterface
	config  *rest.Config
	seconds int // the Lease's duration
}

func newElection(t *testing.T) *election {
	api := fakeapi.New()
	leases := func() typedcoordinationv1.LeaseInterface {
		return api.Client().CoordinationV1().Leases(fixture.Namespace)
	}
	return &election{t: t, admin: leases(), config: serve(t, leaseHandler(leases())), seconds: 10}
}

type candidate struct {
	*election
	term preconditions.Term
	lock *resourcelock.LeaseLock
	// onReply, if set, runs when the server has answered. Its error loses the reply.
	onReply func() error
}

func (e *election) candidate(identity string) *candidate {
	c := &candidate{election: e}
	config := rest.CopyConfig(e.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(r)
			if err == nil && c.onReply != nil {
				if err := c.onReply(); err != nil {
					return nil, errors.Join(err, reply.Body.Close())
				}
			}
			return reply, err
		})
	})
	config.Wrap(c.term.Wrap)
	c.lock = &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: fixture.Namespace, Name: "leader"},
		Client:     typedcoordinationv1.NewForConfigOrDie(config),
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
	return c
}

func (c *candidate) record(holder string) resourcelock.LeaderElectionRecord {
	return resourcelock.LeaderElectionRecord{
		HolderIdentity:       holder,
		LeaseDurationSeconds: c.seconds,
		RenewTime:            metav1.Now(),
	}
}

// write creates, acquires or renews the Lease for holder. An empty holder releases it.
func (c *candidate) write(holder string) error {
	record := c.record(holder)
	onReply := c.onReply
	c.onReply = nil
	old, _, err := c.lock.Get(c.t.Context())
	c.onReply = onReply
	if err != nil {
		return c.lock.Create(c.t.Context(), record)
	}
	record.LeaderTransitions = old.LeaderTransitions
	if holder != "" && holder != old.HolderIdentity {
		record.LeaderTransitions++
	}
	return c.lock.Update(c.t.Context(), record)
}

func (c *candidate) renew() { require.NoError(c.t, c.write(c.lock.Identity())) }

// holds checks that the term is held, with this number.
func (c *candidate) holds(want uint64) {
	c.t.Helper()
	number, err := c.term.Current()
	require.NoError(c.t, err)
	require.Equal(c.t, want, number)
}

// holdsNone checks a part of why no term is held.
func (c *candidate) holdsNone(why string) {
	c.t.Helper()
	require.ErrorContains(c.t, fixture.ErrorOf(c.term.Current()), why)
}

// leader returns a candidate that has just taken over an old Lease.
func leader(t *testing.T) *candidate {
	e := newElection(t)
	e.candidate("first").renew()
	time.Sleep(time.Hour)
	c := e.candidate("us")
	c.holdsNone("no elector uses the Term")
	_, _, _ = c.lock.Get(t.Context())
	c.holdsNone("has not acquired")
	c.renew()
	c.holds(1)
	return c
}

func TestATerm(t *testing.T) {
	errLost := errors.New("lost")
	bubble(t, "lasts nine tenths of the Lease, and goes on after a late renewal", func(t *testing.T) {
		c := leader(t)
		time.Sleep(9*time.Second - time.Nanosecond)
		c.holds(1)
		time.Sleep(time.Nanosecond)
		c.holdsNone("last renewed 9s ago")
		c.renew()
		c.holds(1)
	})
	bubble(t, "counts from when the renewal was sent", func(t *testing.T) {
		c := leader(t)
		time.Sleep(time.Second)
		c.onReply = func() error { return taking(9 * time.Second)(t.Context()) }
		c.renew()
		c.holdsNone("last renewed 9s ago")
	})
	bubble(t, "counts from the first write of a second, even a lost one", func(t *testing.T) {
		c := leader(t)
		time.Sleep(time.Second)
		c.onReply = func() error { return errLost }
		require.ErrorIs(t, c.write("us"), errLost)
		c.onReply = nil
		time.Sleep(900 * time.Millisecond)
		c.renew() // other candidates see no change
		time.Sleep(8100 * time.Millisecond)
		c.holdsNone("last renewed 9s ago")
	})
	bubble(t, "is not extended by a read", func(t *testing.T) {
		c := leader(t)
		time.Sleep(9 * time.Second)
		_, _, err := c.lock.Get(t.Context())
		require.NoError(t, err)
		c.holdsNone("last renewed")
	})
	bubble(t, "lapses while the machine is suspended", func(t *testing.T) {
		c := leader(t)
		c.term.Suspend(time.Minute)
		c.holdsNone("last renewed 1m0s ago")
	})
	bubble(t, "ends before a release can land", func(t *testing.T) {
		c := leader(t)
		c.onReply = func() error { return errLost }
		require.ErrorIs(t, c.write(""), errLost)
		c.holdsNone("no longer holds the Lease default/leader")
	})
	bubble(t, "ends when a read shows an edit by hand", func(t *testing.T) {
		c := leader(t)
		fixture.Patch(c.admin, "leader", `{"spec":{"holderIdentity":"another"}}`)
		_, _, _ = c.lock.Get(t.Context())
		c.holdsNone("no longer holds")
		require.ErrorContains(t, c.write(""), "not releasing the Lease default/leader")
		c.renew()
		c.holds(2)
		fixture.Delete(c.admin, "leader")
		_, _, _ = c.lock.Get(t.Context())
		c.holdsNone("no longer holds")
	})
	bubble(t, "on a new Lease begins one duration later, and a call waits for that", func(t *testing.T) {
		c := leader(t)
		fixture.Delete(c.admin, "leader")
		c.renew()
		c.holdsNone("the term begins in 10s")
		call := preconditions.Call{Timeout: time.Second, Term: &c.term, Authorize: succeed, Send: succeed}
		start := time.Now()
		done := make(chan error)
		go func() { done <- call.Do(t.Context()) }()
		time.Sleep(5 * time.Second)
		c.renew()
		require.NoError(t, <-done)
		assert.Equal(t, 10*time.Second, time.Since(start))
		c.holds(2)
	})
	bubble(t, "does not go on in a copy of the Lease", func(t *testing.T) {
		c := leader(t)
		restored := fixture.Get(c.admin, "leader")
		restored.ObjectMeta = fixture.Named("leader")
		fixture.Delete(c.admin, "leader") // another may have led since
		fixture.Must(c.admin.Create(t.Context(), restored, metav1.CreateOptions{}))
		c.renew()
		c.holdsNone("the term begins in 10s")
	})
	bubble(t, "waits too if the new Lease's creator releases it at once", func(t *testing.T) {
		deposed := leader(t)
		fixture.Delete(deposed.admin, "leader")
		creator, third := deposed.candidate("creator"), deposed.candidate("third")
		creator.renew()
		require.NoError(t, creator.write(""))
		time.Sleep(3 * time.Second)
		third.renew()
		deposed.holds(1)
		third.holdsNone("the term begins in 8s")
	})
	bubble(t, "keeps a deposed leader from releasing its successor's Lease", func(t *testing.T) { // D9
		deposed := leader(t)
		time.Sleep(10 * time.Second)
		successor := deposed.candidate("successor")
		successor.renew()
		require.ErrorContains(t, deposed.write(""), "not releasing the Lease default/leader")
		assert.Equal(t, "successor", *fixture.Get(deposed.admin, "leader").Spec.HolderIdentity)
	})
	bubble(t, "is not shared by two processes with one identity", func(t *testing.T) { // D12
		first := leader(t)
		twin := first.candidate("us")
		for range 20 {
			time.Sleep(time.Second)
			require.ErrorContains(t, twin.write("us"), "under the same identity")
			time.Sleep(time.Second)
			first.renew()
		}
		require.ErrorContains(t, twin.write(""), "not releasing", "its elector takes it for the leader")
		first.holds(1)
		twin.holdsNone("has not acquired")

		// The twin takes over as any standby does, once it has seen no renewal for the whole duration.
		require.Error(t, twin.write("us"))
		time.Sleep(10 * time.Second)
		twin.renew()
		twin.holds(1)
		require.ErrorContains(t, first.write("us"), "under the same identity")
		first.holdsNone("no longer holds")
	})
	bubble(t, "ends at a renewal that this process did not send", func(t *testing.T) { // D12
		c := leader(t)
		time.Sleep(time.Second)
		now := time.Now().Format(metav1.RFC3339Micro)
		fixture.Patch(c.admin, "leader", fmt.Sprintf(`{"spec":{"renewTime":%q}}`, now))
		_, _, _ = c.lock.Get(t.Context())
		c.holdsNone("no longer holds")
	})
	bubble(t, "refuses to serve two Leases", func(t *testing.T) {
		c := leader(t)
		c.lock.LeaseMeta.Name = "another"
		c.renew()
		c.holdsNone("default/leader and default/another")
	})
	bubble(t, "ignores a dry run, and other kinds", func(t *testing.T) {
		c := leader(t)
		released := &coordinationv1.Lease{ObjectMeta: fixture.Named("leader")}
		dryRun := metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}
		_, _ = c.lock.Client.Leases(fixture.Namespace).Update(t.Context(), released, dryRun)
		config := serve(t, answerOK)
		config.Wrap(c.term.Wrap)
		require.NoError(t, request(config, -1)(t.Context()))
		c.holds(1)
	})
	bubble(t, "reads JSON as well as protobuf", func(t *testing.T) {
		for _, contentType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
			e := newElection(t)
			e.config.ContentType = contentType
			c := e.candidate("us")
			c.renew()
			c.holdsNone("the term begins in 10s")
		}
	})
}

// campaign does what client-go's elector does, on a clock that the test sets, and with freezes.
func (c *candidate) campaign(ctx context.Context, random *rand.Rand) {
	freeze := func() {
		if random.IntN(25) == 0 {
			time.Sleep(time.Duration(random.IntN(6000)) * time.Millisecond)
		}
	}
	c.onReply = func() error {
		freeze()
		if random.IntN(20) == 0 {
			return errors.New("lost")
		}
		return nil
	}
	var (
		seen   string
		seenAt time.Time
		led    bool
	)
	for ; ctx.Err() == nil; time.Sleep(time.Duration(100+random.IntN(300)) * time.Millisecond) {
		next := c.record(c.lock.Identity())
		old, raw, err := c.lock.Get(ctx)
		freeze()
		if preconditions.IsGone(err) {
			_ = c.lock.Create(ctx, next)
		}
		if err != nil {
			continue
		}
		if string(raw) != seen {
			seen = string(raw)
			seenAt = time.Now()
		}
		next.LeaderTransitions = old.LeaderTransitions
		switch {
		case led && random.IntN(30) == 0: // ReleaseOnCancel, which does not look at the holder that it has read
			led = false
			next.HolderIdentity = ""
		case old.HolderIdentity == next.HolderIdentity:
		case old.HolderIdentity == "", time.Since(seenAt) >= time.Duration(c.seconds)*time.Second:
			next.LeaderTransitions++
		default:
			continue
		}
		if c.lock.Update(ctx, next) == nil && next.HolderIdentity != "" {
			led = true
		}
	}
}

func TestTwoTermsAreNeverHeldAtOnce(t *testing.T) {
	for seed := range uint64(8) {
		synctest.Test(t, func(t *testing.T) {
			e := newElection(t)
			random := rand.New(rand.NewPCG(seed, 0))
			e.seconds = 3
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			defer running.Wait()
			defer cancel()
			candidates := []*candidate{e.candidate("a"), e.candidate("b"), e.candidate("b")} // two share an identity
			for i, c := range candidates {
				time.Sleep(time.Microsecond) // no two real clocks agree so well
				running.Go(func() { c.campaign(ctx, rand.New(rand.NewPCG(seed, uint64(i+1)))) })
			}
			terms := map[string]bool{}
			for range 6000 {
				time.Sleep(20 * time.Millisecond)
				synctest.Wait()
				var held []string
				for i, c := range candidates {
					if number, err := c.term.Current(); err == nil {
						held = append(held, fmt.Sprintf("term %d of candidate %d", number, i))
						terms[held[0]] = true
					}
				}
				require.Less(t, len(held), 2, "seed %d: %v", seed, held)
				if random.IntN(1000) == 0 {
					_ = e.admin.Delete(ctx, "leader", metav1.DeleteOptions{}) // it may be gone already
				}
			}
			assert.Greater(t, len(terms), 3, "seed %d", seed)
		})
	}
}
