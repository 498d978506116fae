package drivererr

import (
	"context"
	"time"
)

// Expired returns the reason why a driver call under ctx must not be sent, if there is one.
// It reads the clock itself: in a process that was frozen, the context's timer may not have fired yet.
func Expired(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}
