package claims_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// lead runs a term until stop is called, and returns once the watcher is idle.
func lead(t *testing.T, b *backend) (w *claims.Watcher, stop func()) {
	w = fixture.Must(claims.NewWatcher(b.Config, claims.Schedule{}))
	ctx, cancel := context.WithCancel(t.Context())
	var term sync.WaitGroup
	term.Go(func() { w.Run(ctx) })
	stop = func() {
		cancel()
		term.Wait()
	}
	t.Cleanup(stop)
	synctest.Wait()
	return w, stop
}

func after(d time.Duration, b *backend) []string {
	time.Sleep(d)
	synctest.Wait()
	return b.taken()
}

func released(volume, holder string) []string {
	return []string{"node " + volume + " " + holder, "controller " + volume + " " + holder}
}

func TestTheWatcherReapsAtStartOnEventsAndBySweep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(&claims.MemoryStore{})
		b.acquire(t, "start", job("dead", "n"))
		b.acquire(t, "notify", job("told", "n"))
		b.acquire(t, "sweep", job("untold", "n"))
		w, _ := lead(t, b)
		assert.Equal(t, released("start", "dead"), b.taken())

		b.acquire(t, "event", job("dead", "n"))
		assert.Equal(t, released("event", "dead"), after(0, b))

		b.stopped.Store("told", true)
		b.stopped.Store("untold", true)
		w.Notify(job("told", "n").Holder)
		assert.Equal(t, released("notify", "told"), after(9*time.Minute, b))
		assert.Equal(t, released("sweep", "untold"), after(time.Minute, b))
	})
}

func TestNoChangeFallsBetweenTheSubscriptionAndThePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		b := newBackend(hooked{
			Store: store,
			watchErr: func() error {
				time.Sleep(time.Second) // the subscription is slow
				return nil
			},
			beforeYield: func() error {
				return claims.Acquire(t.Context(), store, "missed by the list", job("dead", "n"))
			},
		})
		b.acquire(t, "listed", job("alive", "n"))
		lead(t, b)
		assert.Equal(t, released("missed by the list", "dead"), after(time.Second, b))
	})
}

func TestAFailingReleaseKeepsItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(&claims.MemoryStore{})
		var failures atomic.Int32
		b.onCall = func(call string) error {
			if strings.HasPrefix(call, "controller") {
				return errors.New("down")
			}
			return nil
		}
		b.Observe = func(o claims.Outcome) {
			if o.Verdict == claims.Failed {
				failures.Add(1)
			}
		}
		w, _ := lead(t, b)
		b.acquire(t, "v", job("dead", "n"))
		assert.Len(t, after(0, b), 2, "its own checkpoints do not wake it")
		assert.Len(t, after(15*time.Second, b), 4, "after 1, 3, 7 and 15 seconds")
		w.Notify(job("dead", "n").Holder)
		assert.Len(t, after(0, b), 1)
		assert.EqualValues(t, 6, failures.Load())
	})
}

func TestTheWatcherOutlastsAStoreThatFailsAtFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		down := func() error {
			if time.Since(start) < 2*time.Second {
				return errors.New("down")
			}
			return nil
		}
		b := newBackend(hooked{Store: &claims.MemoryStore{}, beforeYield: down, watchErr: down})
		b.acquire(t, "before", job("dead", "n"))
		lead(t, b)
		assert.Equal(t, released("before", "dead"), after(3*time.Second, b))
		b.acquire(t, "after", job("dead", "n"))
		assert.Equal(t, released("after", "dead"), after(0, b))
	})
}

func TestWorkIsBoundedAndRunWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(&claims.MemoryStore{})
		b.Workers = 3
		var busy sync.Map
		var running atomic.Int32
		b.onCall = func(call string) error {
			volume := strings.Fields(call)[1]
			_, twice := busy.LoadOrStore(volume, true)
			assert.False(t, twice, "two operations on %s", volume)
			assert.LessOrEqual(t, running.Add(1), int32(3))
			time.Sleep(time.Second)
			running.Add(-1)
			busy.Delete(volume)
			return nil
		}
		for i := range 20 {
			b.acquire(t, fmt.Sprint(i/2), job(fmt.Sprint("dead", i), fmt.Sprint(i)))
		}
		_, stop := lead(t, b)
		require.EqualValues(t, 3, running.Load())
		for i := range 10 {
			b.acquire(t, fmt.Sprint(i), job("dead again", "n"))
		}
		after(20500*time.Millisecond, b)
		require.NotZero(t, running.Load())
		stop()
		assert.Zero(t, running.Load())
	})
}
