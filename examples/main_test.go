package main

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/internal/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestExploreHeadlineRaces(t *testing.T) {
	for _, r := range races() {
		t.Run(r.function, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			require.NoError(t, r.play(t.Context(), &out, fixture.Faults(2)))
			t.Log(out.String())
		})
	}
}

func TestExploreDemoFailsOnTheWrongOutcome(t *testing.T) {
	for guarded, want := range map[bool]string{true: "did not lose", false: "f lost"} {
		r := race{function: "f", setup: func(api *fakeapi.Server, _ bool) (explore.World, func() string) { return deletion(api, guarded) }}
		require.ErrorContains(t, r.play(t.Context(), &strings.Builder{}, 0), want)
	}
}

// BenchmarkExplore measures the explorer on the guarded versions of the five races. A search uses
// one core, so it also measures two at once, as parallel tests run them.
func BenchmarkExplore(b *testing.B) {
	for _, searches := range []int{1, 2} {
		b.Run(fmt.Sprint("searches=", searches), func(b *testing.B) {
			var played atomic.Int64
			for b.Loop() {
				var running sync.WaitGroup
				for range searches {
					running.Go(func() { played.Add(exploreGuarded(b)) })
				}
				running.Wait()
			}
			b.ReportMetric(float64(played.Load())/b.Elapsed().Seconds(), "schedules/s")
		})
	}
}

func exploreGuarded(b *testing.B) (played int64) {
	for _, r := range races() {
		result, err := explore.Run(b.Context(), explore.Scenario{Faults: 2, Setup: func(api *fakeapi.Server) (explore.World, error) {
			world, _ := r.setup(api, true)
			return world, nil
		}})
		assert.NoError(b, err)
		played += int64(result.Played)
	}
	return played
}
