package explore_test

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestExploreGivesOneResultOnAnyNumberOfWorkers(t *testing.T) {
	failed := 0
	for seed := range uint64(12) {
		p := randomProgram(seed)
		p.faults = 2
		if seed%2 == 0 {
			p.forbidden = slices.Max(outcomeOf(t, p, true).states)
		}
		outcome := func(workers int) (explore.Result, error) {
			scenario := p.scenario(true, func(string) {})
			scenario.Workers = workers
			result, err := explore.Run(t.Context(), scenario)
			if err != nil {
				failed++
			}
			return result, err
		}

		want, wantErr := outcome(1)
		for _, workers := range []int{2, 7} {
			got, err := outcome(workers)
			assert.Equal(t, want, got, "seed %d on %d workers", seed, workers)
			assert.Equal(t, fmt.Sprint(wantErr), fmt.Sprint(err), "the trace of seed %d on %d workers", seed, workers)
		}
	}
	assert.NotZero(t, failed)
}

// slowly has each Setup take a second. The second one that runs at once calls meanwhile.
func slowly(workers int, meanwhile func()) explore.Scenario {
	var running atomic.Int32
	setup := func(api *fakeapi.Server) (explore.World, error) {
		defer running.Add(-1)
		if running.Add(1) == 2 {
			meanwhile()
		}
		time.Sleep(time.Second)
		return of(create("a"), create("b"), create("c")).Setup(api)
	}
	return explore.Scenario{Setup: setup, Workers: workers, Kinds: explore.Crash}
}

func TestExploreRunIsSerialUnlessAsked(t *testing.T) {
	for workers, want := range map[int]bool{0: false, 1: false, 2: true} {
		synctest.Test(t, func(t *testing.T) {
			var overlapped atomic.Bool
			_, err := explore.Run(t.Context(), slowly(workers, func() { overlapped.Store(true) }))
			assert.NoError(t, err)
			assert.Equal(t, want, overlapped.Load(), "%d workers", workers)
		})
	}
}

// Whichever worker it happens on, it is as if Run had called Setup itself.
func TestExploreCarriesAPanicOrAFatalInSetupToTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			func() {
				defer func() { require.Contains(t, fmt.Sprint(recover()), "boom") }()
				_, _ = explore.Run(t.Context(), slowly(2, func() { panic("boom") }))
			}()
		}
		for range 20 {
			returned := false
			aside(func() {
				_, _ = explore.Run(t.Context(), slowly(2, runtime.Goexit))
				returned = true
			})
			assert.False(t, returned)
		}
	})
}
