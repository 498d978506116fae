package stopwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync"
	"time"
)

var errNoResponse = errors.New("no response")

// Request calls do, and returns the instant when its last HTTP request was sent, or else when do was called.
// The context that do gets ends if the server has not begun to respond to a request within timeout,
// unless that is zero.
func Request(ctx context.Context, timeout time.Duration, do func(context.Context) error) (Instant, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &watch{sent: Now(), timeout: timeout, cancel: cancel}
	// GetConn fires after the rate limiter. The first byte stops the timer, since client-go answers
	// a 429 by waiting in the limiter again.
	ctx = context.WithValue(ctx, watchKey{}, w)
	err := do(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: w.start, GotFirstResponseByte: w.stop}))
	w.stop()
	if err != nil && errors.Is(context.Cause(ctx), errNoResponse) {
		err = fmt.Errorf("the API server did not respond within %v: %w", timeout, context.DeadlineExceeded)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent, err
}

// RestsOn tells the [Request] that ctx belongs to, if any, that its response comes from a request that
// was sent at another time: an earlier one, or one that another goroutine made for it.
func RestsOn(ctx context.Context, sent Instant) {
	if w, ok := ctx.Value(watchKey{}).(*watch); ok {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.sent = sent
	}
}

type watchKey struct{}

type watch struct {
	timeout time.Duration
	cancel  context.CancelCauseFunc

	mu    sync.Mutex
	sent  Instant
	timer *time.Timer
}

func (w *watch) start(string) {
	w.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = Now()
	if w.timeout > 0 {
		w.timer = time.AfterFunc(w.timeout, func() { w.cancel(errNoResponse) })
	}
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
}
