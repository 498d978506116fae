package claims_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// withAttachedVolume plays a test on two replicas, with the volume published to the node "n".
func withAttachedVolume(t *testing.T, play func(t *testing.T, a, b *replica)) {
	synctest.Test(t, func(t *testing.T) {
		a, b := replicas(t)
		require.NoError(t, a.publish("n"))
		a.taken()
		play(t, a, b)
	})
}

func TestTheLeaderLeavesAReleaseToItsCaller(t *testing.T) {
	withAttachedVolume(t, func(t *testing.T, a, b *replica) {
		b.lead()
		for range 40 {
			a.freezeNextCall(59 * time.Second)
			require.NoError(t, a.unpublish("n"))
			require.NoError(t, a.publish("n"))
			require.Equal(t, []string{`a: unpublish "n"`, `a: publish "n"`}, a.taken())
		}
	})
}

func TestTheLeaderFinishesAnAbandonedRelease(t *testing.T) {
	withAttachedVolume(t, func(t *testing.T, a, b *replica) {
		b.lead()
		a.freezeNextCall(time.Hour)
		start(t, func() error { return a.unpublish("n") })
		pass(59 * time.Second)
		assert.Empty(t, b.taken())
		require.ErrorIs(t, b.publish("n"), claims.ErrPending)
		require.ErrorIs(t, b.publish("other"), claims.ErrPublishedElsewhere)

		pass(time.Second)
		assert.Equal(t, []string{`b: finish "n"`}, b.taken())
		pass(59 * time.Second)
		require.ErrorIs(t, b.publish("n"), claims.ErrPending, "a call that is sent late has a later deadline")

		pass(time.Second)
		assert.Empty(t, b.stored())
		require.NoError(t, b.publish("n"))
		pass(time.Hour)
		assert.Equal(t, []string{`b: publish "n"`}, b.taken())
	})
}

func TestARetryTakesOverAtOnceAndLeavesAFence(t *testing.T) {
	withAttachedVolume(t, func(t *testing.T, a, b *replica) {
		a.freezeNextCall(30 * time.Second)
		frozen := start(t, func() error { return a.unpublish("n") })
		require.ErrorIs(t, a.unpublish("n"), claims.ErrPending, "its own process knows that it is running")

		require.NoError(t, b.unpublish("n"))
		assert.Equal(t, drivererr.Aborted, codeOf(b.publish("n")))
		require.NoError(t, frozen())

		// A repeat of the unpublish keeps the fence, and with no leader a publish lifts it in time.
		require.NoError(t, b.unpublish("n"))
		pass(89 * time.Second)
		require.ErrorIs(t, b.publish("n"), claims.ErrPending)
		pass(time.Second)
		require.NoError(t, b.publish("n"))
		assert.Len(t, b.stored(), 1)
	})
}

func TestACallerThatWasTakenOverFencesTheOthersCall(t *testing.T) {
	withAttachedVolume(t, func(t *testing.T, a, b *replica) {
		a.freezeNextCall(10 * time.Second)
		first := start(t, func() error { return a.unpublish("n") })
		b.freezeNextCall(20 * time.Second)
		start(t, func() error { return b.unpublish("n") })

		require.NoError(t, first())
		require.ErrorIs(t, a.publish("n"), claims.ErrPending, "the second call is still to land")
	})
}

func TestOnlyAnUnpublishWithNoResponseDelaysAReattach(t *testing.T) {
	for err, delay := range map[error]time.Duration{
		fixture.StatusError(fixture.Internal):            0,
		fixture.StatusError(drivererr.Aborted):           0,
		fixture.StatusError(drivererr.ResourceExhausted): 0,
		fixture.StatusError(drivererr.Unavailable):       time.Minute,
		errors.New("connection reset"):                   time.Minute,
	} {
		withAttachedVolume(t, func(t *testing.T, a, _ *replica) {
			a.failNextCall(err)
			require.ErrorIs(t, a.unpublish("n"), err)
			require.NoError(t, a.unpublish("n"))
			began := time.Now()
			for a.publish("n") != nil {
				pass(time.Second)
			}
			assert.Equal(t, delay, time.Since(began), err)
		})
	}
}

func TestAnUnpublishOfAnUnknownVolumeIsFencedToo(t *testing.T) {
	for _, nodeID := range []string{"n", ""} {
		synctest.Test(t, func(t *testing.T) {
			a, b := replicas(t)
			a.freezeNextCall(30 * time.Second)
			frozen := start(t, func() error { return a.unpublish(nodeID) })
			require.ErrorIs(t, b.publish("n"), claims.ErrPending)
			require.NoError(t, frozen())
			require.NoError(t, b.publish("n"))
		})
	}
}

func TestAnUnpublishWaitsForAPublishThatMayLand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := replicas(t)
		a.freezeNextCall(30 * time.Second)
		frozen := start(t, func() error { return a.publish("n") })
		require.ErrorIs(t, b.unpublish("n"), claims.ErrPending)
		require.NoError(t, frozen())
		require.NoError(t, b.unpublish("n"))
		assert.Empty(t, b.attached())
	})
}

func TestAPublishThatNeverEndedIsPendingUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := replicas(t)
		b.lead()
		a.freezeNextCall(time.Hour)
		frozen := start(t, func() error { return a.publish("n") })
		pass(time.Second)
		require.NoError(t, b.publish("n"), "a retry is not held up")
		require.ErrorIs(t, b.unpublish("n"), claims.ErrPending)

		pass(119 * time.Second)
		assert.NotContains(t, b.stored()[0].Attributes, "csistate/pending", "so that no replica waits again")
		require.NoError(t, b.unpublish("n"))
		require.Error(t, frozen())
		assert.Empty(t, b.attached())
	})
}

func TestAPublishThatWasUndoneIsNoSuccess(t *testing.T) {
	for _, claimedAgain := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			a, b := replicas(t)
			b.lead()
			freezeAfterTheResponse := func(context.Context) error {
				time.Sleep(time.Hour)
				return nil
			}
			frozen := start(t, func() error {
				return a.Publish(t.Context(), singleWriterOn("n"), freezeAfterTheResponse)
			})
			pass(2 * time.Minute)
			require.NoError(t, b.unpublish("n"))
			if claimedAgain {
				b.failNextCall(fixture.StatusError(fixture.Internal))
				require.Error(t, b.publish("n"))
			}
			require.ErrorIs(t, frozen(), claims.ErrPending)
		})
	}
}

// heldUpAfterItsRead makes the first read of a replica's store wait for a function.
func heldUpAfterItsRead(meanwhile func()) func(*claims.Config) {
	first := true
	return func(cfg *claims.Config) {
		if first {
			cfg.Store = hooked{Store: cfg.Store, afterGet: sync.OnceFunc(meanwhile)}
		}
		first = false
	}
}

func TestAnUnpublishThatWasHeldUpLeavesALaterPublish(t *testing.T) {
	for _, attached := range []bool{true, false} {
		var a, b *replica
		a, b = replicas(t, heldUpAfterItsRead(func() {
			require.NoError(t, b.unpublish("n"))
			require.NoError(t, b.publish("n"))
		}))
		if attached {
			require.NoError(t, b.publish("n"))
		}
		require.ErrorIs(t, a.unpublish("n"), claims.ErrPending)
		assert.Equal(t, []string{"n"}, a.attached())
		assert.Equal(t, claims.Held, a.stored()[0].Checkpoint)
	}
}

func TestAnUnpublishSucceedsOnlyIfTheBackendDoes(t *testing.T) {
	var a, b *replica
	a, b = replicas(t, heldUpAfterItsRead(func() {
		record := fixture.Must(b.store.Get(t.Context(), "v"))
		fixture.Must(b.store.Put(t.Context(), claims.Record{Volume: "v", Version: record.Version})) // as by an operator
	}))
	require.NoError(t, b.publish("n"))
	require.ErrorIs(t, a.unpublish("n"), claims.ErrPending)
	require.NoError(t, a.unpublish("n"))
	assert.Empty(t, a.attached())
}

// A context whose timer has not fired yet, as just after a freeze.
type overdue struct {
	context.Context
	deadline time.Time
}

func (o overdue) Deadline() (time.Time, bool) { return o.deadline, true }

func TestAnUnpublishThatWakesAfterItsDeadlineBeginsNoRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := replicas(t, heldUpAfterItsRead(func() { time.Sleep(time.Hour) }))
		require.NoError(t, b.publish("n"))
		err := a.Unpublish(overdue{t.Context(), time.Now().Add(time.Minute)}, "v", "n", noUnpublish)
		assert.Equal(t, drivererr.DeadlineExceeded, codeOf(err))
		assert.Equal(t, claims.Held, b.stored()[0].Checkpoint)
	})
}

func TestTheLeaderReleasesAPublicationWhoseHolderIsGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holders := newBackend(nil)
		a, b := replicas(t, func(cfg *claims.Config) { cfg.Gone = holders.Gone })
		b.lead()
		a.freezeNextCall(30 * time.Second)
		require.NoError(t, a.publishFor(job("dead", "").Holder))
		pass(0)
		assert.Equal(t, []string{`a: publish "n"`, `b: finish "n"`}, a.taken(), "not before the publish has ended")

		holder := job("pod", "").Holder
		require.NoError(t, a.publishFor(holder))
		pass(0)
		holders.stopped.Store("pod", true)
		b.Notify(holder)
		pass(0)
		assert.Empty(t, a.attached())
		assert.Empty(t, a.stored())
	})
}

func TestAWatcherLeavesAReleaseToItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		claim := job("pod", "n")
		caller, leader := newBackend(store), newBackend(store)
		lead(t, leader)
		caller.acquire(t, "v", claim)
		caller.onCall = func(string) error {
			time.Sleep(59 * time.Second)
			return nil
		}
		require.NoError(t, claims.Release(t.Context(), caller.Config, "v", claim.Holder))
		assert.Empty(t, after(time.Hour, leader))

		caller.acquire(t, "v", claim)
		caller.onCall = func(string) error { return errors.New("killed") }
		require.Error(t, claims.Release(t.Context(), caller.Config, "v", claim.Holder))
		assert.Empty(t, after(59*time.Second, leader))
		require.Error(t, claims.Release(t.Context(), caller.Config, "v", claim.Holder))
		assert.Empty(t, after(59*time.Second, leader), "a retry shows that it is not abandoned")
		assert.Equal(t, released("v", "pod"), after(time.Second, leader))
	})
}

func TestAWatcherGivesWayToARetryThatComesAfterItsCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		claim := job("pod", "n")
		caller, leader := newBackend(store), newBackend(store)
		caller.NodeUnpublish = nil
		caller.acquire(t, "v", claim)
		caller.onCall = func(string) error { return errors.New("down") }
		try := func() error {
			assert.Error(t, claims.Release(t.Context(), caller.Config, "v", claim.Holder))
			return nil
		}
		require.NoError(t, try())
		leader.prepareWith(sync.OnceValue(try))
		lead(t, leader)
		assert.Empty(t, after(time.Minute, leader))
		assert.Equal(t, released("v", "pod")[1:], after(time.Minute, leader))
	})
}

func TestAPublishWithNoResponseIsPendingUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := replicas(t)
		a.failNextCall(errors.New("connection reset"))
		require.Error(t, a.publish("n"))
		pass(59 * time.Second)
		require.ErrorIs(t, a.unpublish("n"), claims.ErrPending)
		require.ErrorIs(t, b.unpublish("n"), claims.ErrPending)
		pass(time.Second)
		require.NoError(t, a.unpublish("n"))
	})
}

func TestARefusedPublishKeepsAClaimThatTheVolumeWasLeftAttachedFor(t *testing.T) {
	a, b := replicas(t)
	a.beforeNextCall(func() error {
		other := job("other", "").Holder
		require.NoError(t, b.publishFor(other))
		require.NoError(t, claims.Release(t.Context(), newBackend(b.store).Config, "v", other))
		return fixture.StatusError(drivererr.ResourceExhausted)
	})
	require.Error(t, a.publish("n"))
	assert.Equal(t, []string{"n"}, a.attached())
	assert.Len(t, a.stored(), 1)
}
