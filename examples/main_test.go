package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// extraFaults lets a longer run, such as make explore, search deeper than go test does.
func extraFaults(t *testing.T) int {
	extra, err := strconv.Atoi(cmp.Or(os.Getenv("CSISTATE_EXTRA_FAULTS"), "0"))
	require.NoError(t, err)
	return extra
}

func TestExploreHeadlineRaces(t *testing.T) {
	for _, r := range races() {
		t.Run(r.function, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			require.NoError(t, r.play(t.Context(), &out, max(0, 2+extraFaults(t))))
			t.Log(out.String())
		})
	}
}

func TestExploreHeadlineRacesWhileTimePasses(t *testing.T) {
	for _, r := range races() {
		t.Run(r.function, func(t *testing.T) {
			scenario := r.scenario(true, max(0, 1+extraFaults(t)))
			scenario.Kinds = explore.TimePasses
			explore.Check(t, scenario)
		})
	}
}

func TestExploreDemoFailsOnTheWrongOutcome(t *testing.T) {
	for _, row := range []struct {
		bothGuarded bool
		harm, want  string
	}{
		{bothGuarded: true, harm: diskLeaked, want: "did not lose"},
		{bothGuarded: false, harm: diskLeaked, want: "f lost"},
		{bothGuarded: false, harm: diskMissing, want: "did not end in"},
	} {
		setup := func(api *fakeapi.Server, _ bool) (world, error) {
			return deletion(api, row.bothGuarded)
		}
		r := race{function: "f", harm: row.harm, setup: setup}
		require.ErrorContains(t, r.play(t.Context(), &strings.Builder{}, 0), row.want)
	}
}

// BenchmarkExplore measures the explorer on the guarded versions of the five races.
func BenchmarkExplore(b *testing.B) {
	for _, workers := range []int{1, runtime.GOMAXPROCS(0)} {
		b.Run(fmt.Sprint("workers=", workers), func(b *testing.B) {
			played := 0
			for b.Loop() {
				for _, r := range races() {
					scenario := r.scenario(true, 2)
					scenario.Workers = workers
					result, err := explore.Run(b.Context(), scenario)
					require.NoError(b, err)
					played += result.Played
				}
			}
			b.ReportMetric(float64(played)/b.Elapsed().Seconds(), "schedules/s")
		})
	}
}
