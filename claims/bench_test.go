package claims_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func filled(b *testing.B, store claims.Store, count int, gone bool, call time.Duration) claims.Config {
	for i := range count {
		fixture.Check(claims.Acquire(b.Context(), store, fmt.Sprint("volume-", i), job(fmt.Sprint(i), "node")))
	}
	unpublish := func(context.Context, string, claims.Claim) error { time.Sleep(call); return nil }
	return claims.Config{
		Store: store, NodeUnpublish: unpublish, ControllerUnpublish: unpublish, Workers: 10,
		Gone: func(context.Context, claims.Holder) (bool, error) { return gone, nil },
	}
}

func releaseAll(b *testing.B, count int, call time.Duration) {
	for b.Loop() {
		b.StopTimer()
		cfg := filled(b, &claims.MemoryStore{}, count, true, call)
		runtime.GC()
		b.StartTimer()
		require.Len(b, fixture.Must(claims.ReapOnStart(b.Context(), cfg)).Released, count)
	}
}

// BenchmarkPass releases every claim in a MemoryStore.
func BenchmarkPass(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) { releaseAll(b, count, 0) })
	}
}

// BenchmarkPassWithASlowBackend compares a pass with two calls of 10 ms for each claim, spread over ten workers.
func BenchmarkPassWithASlowBackend(b *testing.B) {
	const count, call = 500, 10 * time.Millisecond
	releaseAll(b, count, call)
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(count*2*call/10), "x-ideal")
}

// BenchmarkPassMemory reports how far the live heap rises during a pass over the durable store.
func BenchmarkPassMemory(b *testing.B) {
	liveHeap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, count := range []int{5_000, 50_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			cfg := filled(b, configMapStore(fakeapi.New().Client()), count, false, 0)
			fixture.Must(claims.ReapOnStart(b.Context(), cfg)) // the server sorts its keys
			before, peak, seen := liveHeap(), 0.0, 0
			cfg.Observe = func(claims.Outcome) {
				if seen++; seen%(count/5) == count/5-100 {
					peak = max(peak, liveHeap()-before)
				}
			}
			for b.Loop() {
				fixture.Must(claims.ReapOnStart(b.Context(), cfg))
			}
			b.ReportMetric(peak/1024, "peak-KiB")
		})
	}
}
