// Package stopwatch times a request from when it is sent, which leaves out its wait in client-go's
// rate limiter.
package stopwatch

import (
	"context"
	"time"
)

// An Instant is a reading of both clocks. The monotonic clock stands still while a machine is
// suspended, and the wall clock can be set back, so neither alone proves that little time has passed.
type Instant struct{ Monotonic, Wall time.Time }

// Now reads both clocks.
func Now() Instant {
	now := time.Now()
	return Instant{Monotonic: now, Wall: now.Round(0)}
}

// Age returns the time since i, by the clock that says more.
func (i Instant) Age() time.Duration {
	now := time.Now()
	return max(now.Sub(i.Monotonic), now.Sub(i.Wall))
}

// Ended is ctx.Err for a process that may have been frozen, so that the context's own timer has not
// fired yet.
func Ended(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}
