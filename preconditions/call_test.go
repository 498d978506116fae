package preconditions_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func answerOK(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"apiVersion":"v1","kind":"Node"}`)
}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// request returns a function that makes one request, through a client with a rate limit.
func request(config *rest.Config, qps float32) func(context.Context) error {
	config.QPS = qps
	config.Burst = 1
	nodes := typedcorev1.NewForConfigOrDie(config).Nodes()
	return func(ctx context.Context) error { return fixture.ErrorOf(nodes.Get(ctx, "node", metav1.GetOptions{})) }
}

func succeed(context.Context) error { return nil }

func taking(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func TestACallIsSent(t *testing.T) {
	bubble(t, "with its whole timeout, after any wait in the rate limiter", func(t *testing.T) {
		call := preconditions.Call{
			Timeout:   5 * time.Second,
			Prepare:   taking(time.Hour),
			Authorize: request(serve(t, answerOK), 5),
		}
		var sent atomic.Int32
		call.Send = func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, call.Timeout, time.Until(deadline))
			sent.Add(1)
			return nil
		}
		var workers sync.WaitGroup
		for range 500 {
			workers.Go(func() { assert.NoError(t, call.Do(t.Context())) })
		}
		workers.Wait()
		assert.EqualValues(t, 500, sent.Load())
	})
	bubble(t, "after a 429 has put it at the back of the limiter", func(t *testing.T) {
		var requests atomic.Int32
		config := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) > 1 {
				answerOK(w, r)
				return
			}
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		call := preconditions.Call{Timeout: 5 * time.Second, Authorize: request(config, 0.01), Send: succeed}
		require.NoError(t, call.Do(t.Context()))
		assert.EqualValues(t, 2, requests.Load())
	})
}

// unfired is a context whose deadline has passed while its timer has not yet run.
type unfired struct{ context.Context }

func (unfired) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

func TestACallIsNotSent(t *testing.T) {
	refused := func(ctx context.Context, t *testing.T, call preconditions.Call, cause string) error {
		t.Helper()
		call.Send = func(context.Context) error {
			t.Error("the call was sent")
			return nil
		}
		err := call.Do(ctx)
		assert.True(t, preconditions.IsNotSent(err))
		require.ErrorContains(t, err, cause)
		return err
	}
	bubble(t, "if its request hangs, which ends Timeout after it was sent", func(t *testing.T) {
		call := preconditions.Call{Timeout: 5 * time.Second, Authorize: request(serve(t, hang), 0.1)}
		start := time.Now()
		require.ErrorIs(t, refused(t.Context(), t, call, "did not respond within 5s"), context.DeadlineExceeded)
		assert.Equal(t, 5*time.Second, time.Since(start))
		require.ErrorIs(t, refused(t.Context(), t, call, "did not respond within 5s"), context.DeadlineExceeded)
		// The second request spends five seconds in the limiter, and five on the wire.
		assert.Equal(t, 15*time.Second, time.Since(start).Round(time.Millisecond))
	})
	bubble(t, "if the process freezes after its request", func(t *testing.T) {
		get := request(serve(t, answerOK), -1)
		frozen := func(ctx context.Context) error { return errors.Join(get(ctx), taking(time.Minute)(ctx)) }
		call := preconditions.Call{Timeout: time.Minute, Authorize: frozen}
		_ = refused(t.Context(), t, call, "authorized more than 1m0s ago")
	})
	bubble(t, "if a client without net/http takes the whole timeout", func(t *testing.T) {
		call := preconditions.Call{Timeout: time.Minute, Authorize: taking(time.Minute)}
		_ = refused(t.Context(), t, call, "authorized more than")
	})
	bubble(t, "if the term lapses after its request", func(t *testing.T) {
		call := preconditions.Call{Timeout: time.Hour, Term: &preconditions.Term{}}
		call.Authorize = taking(fixture.LeaseDuration)
		fixture.Lead(call.Term, 1)
		_ = refused(t.Context(), t, call, "last renewed 15s ago")
	})
	bubble(t, "if another has led since its request", func(t *testing.T) {
		call := preconditions.Call{Timeout: time.Hour, Term: &preconditions.Term{}}
		call.Authorize = func(context.Context) error {
			fixture.Lead(call.Term, 3)
			return nil
		}
		fixture.Lead(call.Term, 1)
		_ = refused(t.Context(), t, call, "an earlier term")
	})
	bubble(t, "if the elector does not use the term", func(t *testing.T) {
		call := preconditions.Call{Timeout: time.Hour, Term: &preconditions.Term{}, Authorize: succeed}
		_ = refused(t.Context(), t, call, "Term.Wrap")
	})
	bubble(t, "if the context has ended, or should have", func(t *testing.T) {
		call := preconditions.Call{Timeout: time.Hour, Authorize: succeed}
		_ = refused(unfired{t.Context()}, t, call, "deadline exceeded")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_ = refused(ctx, t, call, "canceled")
	})
	bubble(t, "if it is incomplete", func(t *testing.T) {
		_ = refused(t.Context(), t, preconditions.Call{Timeout: time.Hour}, "needs Authorize")
		_ = refused(t.Context(), t, preconditions.Call{Authorize: succeed}, "positive Timeout")
	})
}

func TestOnlyAuthorizesErrorIsAboutTheObject(t *testing.T) {
	notSent := preconditions.Call{}.Do(t.Context())
	for cause, is := range map[error]func(error) bool{
		apierrors.NewNotFound(corev1.Resource("secrets"), "array"):         preconditions.IsGone,
		apierrors.NewConflict(corev1.Resource("secrets"), "array", io.EOF): preconditions.IsStale,
		preconditions.ErrSuperseded:                                        preconditions.IsSuperseded,
	} {
		fail := func(context.Context) error { return fmt.Errorf("wrapped: %w", cause) }
		for step, call := range map[string]preconditions.Call{
			"Prepare":   {Prepare: fail, Authorize: succeed, Send: succeed},
			"Authorize": {Authorize: fail, Send: succeed},
			"Send":      {Authorize: succeed, Send: fail},
		} {
			call.Timeout = time.Minute
			err := errors.Join(io.EOF, call.Do(t.Context()))
			require.ErrorIs(t, err, cause)
			assert.Equal(t, step == "Authorize", is(err), "%s: %v", step, err)
			assert.Equal(t, step != "Send", preconditions.IsNotSent(err), "%s: %v", step, err)
		}
	}
	nested := preconditions.Call{Timeout: time.Minute, Authorize: succeed}
	nested.Send = func(context.Context) error { return notSent }
	assert.False(t, preconditions.IsNotSent(nested.Do(t.Context())), "the driver's own call was not sent, but ours was")
}

func TestALimitOnOurOwnRequestLeavesOutTheRateLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := request(serve(t, answerOK), 0.01)
		require.NoError(t, get(t.Context())) // the burst
		limited, cancel := stopwatch.WithLimit(t.Context(), time.Second)
		defer cancel()
		require.Error(t, get(limited), "another's request has the plain deadline")
		shorter, cancel := context.WithTimeout(limited, time.Millisecond)
		defer cancel()
		require.Error(t, stopwatch.WithinLimit(shorter, get), "the caller's own deadline stands")
		require.NoError(t, stopwatch.WithinLimit(limited, get))
		require.ErrorIs(t, stopwatch.WithinLimit(limited, request(serve(t, hang), -1)), context.DeadlineExceeded)
	})
}
