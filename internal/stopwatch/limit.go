package stopwatch

import (
	"context"
	"time"
)

type limitKey struct{}

type limit struct {
	parent   context.Context
	timeout  time.Duration
	deadline time.Time
}

// WithLimit is context.WithTimeout for a callback that may be one of ours. If it is, and calls
// [WithinLimit], the timeout counts from when its request is sent.
func WithLimit(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	l := limit{parent: parent, timeout: timeout, deadline: time.Now().Add(timeout)}
	return context.WithDeadline(context.WithValue(parent, limitKey{}, l), l.deadline)
}

// WithinLimit calls do. If the deadline of ctx is one that [WithLimit] set, it does so as a [Request].
func WithinLimit(ctx context.Context, do func(context.Context) error) error {
	l, limited := ctx.Value(limitKey{}).(limit)
	deadline, _ := ctx.Deadline()
	if !limited || !deadline.Equal(l.deadline) {
		return do(ctx)
	}
	_, err := Request(l.parent, l.timeout, do)
	return err
}
