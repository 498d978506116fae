package main

import (
	"strings"
	"testing"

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

// BenchmarkExplore measures the explorer on the guarded versions of the five races.
func BenchmarkExplore(b *testing.B) {
	schedules := 0
	for b.Loop() {
		for _, r := range races() {
			result, err := explore.Run(b.Context(), explore.Scenario{Faults: 2, Setup: func(api *fakeapi.Server) (explore.World, error) {
				world, _ := r.setup(api, true)
				return world, nil
			}})
			require.NoError(b, err)
			schedules += result.Played
		}
	}
	b.ReportMetric(float64(schedules)/b.Elapsed().Seconds(), "schedules/s")
}
