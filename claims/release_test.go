package claims_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// crowded stores count claims on the volume "v", each on a node of its own.
func crowded(t testing.TB, store claims.Store, prefix string, count int) {
	record := claims.Record{Volume: "v"}
	for i := range count {
		claim := job(fmt.Sprint(prefix, i), fmt.Sprint("n", i))
		claim.Acquired = 1
		record.Claims = append(record.Claims, claim)
	}
	fixture.Must(store.Put(t.Context(), record))
}

func TestAPassMovesAVolumesClaimsTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fakeapi.New().Client()
		b := newBackend(configMapStore(client))
		crowded(t, b.Store, "dead", 300)
		client.ClearActions()
		assert.Len(t, fixture.Must(claims.ReapOnStart(t.Context(), b.Config)).Released, 300)
		assert.Len(t, b.taken(), 600)
		assert.Equal(t, onConfigMaps("list", "patch", "patch", "delete"), fixture.Requests(client))
	})
}

func TestALongBatchIsNeverTakenForAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		crowded(t, store, "dead", 20)
		b, leader := newBackend(store), newBackend(store)
		leader.Gone = func(context.Context, claims.Holder) (bool, error) { return false, nil }
		lead(t, leader)
		b.onCall = func(string) error { return wait(t.Context(), 20*time.Second) }
		report, err := claims.ReapOnStart(t.Context(), b.Config)
		require.NoError(t, err)
		assert.Len(t, report.Released, 20)
		assert.Empty(t, leader.taken())
	})
}

func TestALongUnpublishOfEveryNodeIsAuthorizedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := replicas(t)
		crowded(t, a.store, "pod", 20)
		slowly := func(ctx context.Context, _ string) error { return wait(ctx, 20*time.Second) }
		require.NoError(t, a.Unpublish(t.Context(), "v", "", slowly))
		assert.Empty(t, a.stored())
	})
}

func TestALaterCallOfABatchIsFenced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		crowded(t, store, "dead", 2)
		b, other := newBackend(store), newBackend(store)
		b.onCall = func(call string) error {
			if call == "controller v dead0" {
				require.NoError(t, claims.Release(t.Context(), other.Config, "v", job("dead1", "n1").Holder))
				require.ErrorIs(t, claims.Acquire(t.Context(), store, "v", job("new", "n1")), claims.ErrRefused)
				time.Sleep(2 * time.Minute)
				other.acquire(t, "v", job("new", "n1"))
			}
			return nil
		}
		fixture.Must(claims.ReapOnStart(t.Context(), b.Config))
		assert.Equal(t, []string{"node v dead0", "node v dead1", "controller v dead0"}, b.taken())
	})
}

func TestOneFailingClaimHoldsUpNoOtherOfItsVolume(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	crowded(t, b.Store, "dead", 3)
	b.failCall("node v dead1", errors.New("down"))
	report, err := claims.ReapOnStart(t.Context(), b.Config)
	require.ErrorContains(t, err, "down")
	assert.Len(t, report.Released, 2)
	assert.Equal(t, claims.Releasing, b.checkpoint(t))
}

func TestAPassEndsOnAVolumeThatKeepsChanging(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	crowded(t, b.Store, "dead", 100)
	checks := 0
	b.Gone = func(ctx context.Context, _ claims.Holder) (bool, error) {
		checks++
		if checks%10 == 0 {
			return true, claims.Acquire(ctx, b.Store, "v", job("busy", "other"))
		}
		return true, nil
	}
	assert.Len(t, fixture.Must(claims.ReapOnStart(t.Context(), b.Config)).Released, 100)
}

func TestAClaimThatIsFreedAndMadeAnewIsCheckedAgain(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	claim := job("back", "n")
	b.acquire(t, "v", claim)
	gone := true
	b.Gone = func(ctx context.Context, _ claims.Holder) (bool, error) {
		if !gone {
			return false, nil
		}
		gone = false
		return true, releaseAndAcquire(ctx, b.Store, claim)
	}
	assert.Len(t, fixture.Must(claims.ReapOnStart(t.Context(), b.Config)).Kept, 1)
	assert.Empty(t, b.taken())
}

func TestAFullRecordTakesAnyNumberOfAttempts(t *testing.T) {
	b := newBackend(configMapStore(fakeapi.New().Client()))
	claim := job("pod", "n")
	for size := 1 << 20; ; size-- {
		claim.Attributes = map[string]string{"pad": strings.Repeat("x", size-200)}
		claim.Checkpoint, claim.Release = claims.NodeDetached, "0123456789abcdef"
		claim.Acquired = 9 // one more would need another digit
		if _, err := b.Store.Put(t.Context(), claims.Record{Volume: "v", Claims: []claims.Claim{claim}}); err == nil {
			require.Less(t, size, 1<<20, "the record must be full")
			break
		}
	}
	require.NoError(t, claims.Release(t.Context(), b.Config, "v", claim.Holder))
}

func TestAReleaseThatDoesNothingSaysSo(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	claim := job("pod", "n")
	nameOnly := claim.Holder
	claim.Holder.UID = "uid"
	b.acquire(t, "v", claim)
	require.ErrorContains(t, claims.Release(t.Context(), b.Config, "v", nameOnly), "has no UID")
	b.DryRun = true
	require.ErrorContains(t, claims.Release(t.Context(), b.Config, "v", claim.Holder), "DryRun")

	var told []string
	b.Observe = func(o claims.Outcome) { told = append(told, o.String()) }
	require.NoError(t, claims.Release(t.Context(), b.Config, "v", claim.Holder))
	require.NoError(t, claims.Release(t.Context(), b.Config, "unknown", nameOnly))
	assert.Equal(t, []string{
		`volume "v": Job "pod" (uid): released: its release was asked for (dry run)`,
		`volume "unknown": Job "pod": absent: it has no claim`,
	}, told)
	assert.Empty(t, b.taken())
}

func TestAConfigPastItsLimitsIsRefused(t *testing.T) {
	b := newBackend(nil)
	require.ErrorContains(t, fixture.ErrorOf(claims.ReapOnStart(t.Context(), b.Config)), "no Store")
	require.ErrorContains(t, claims.Acquire(t.Context(), b.Store, "v", job("pod", "n")), "store is nil")
	b.Store = &claims.MemoryStore{}
	b.Workers = math.MaxInt
	require.ErrorContains(t, fixture.ErrorOf(claims.ReapOnStart(t.Context(), b.Config)), "the limit is")
}
