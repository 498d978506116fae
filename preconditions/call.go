package preconditions

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
)

// maxAgeWithoutATerm is the upstream sidecars' renew deadline, so an API server that is too slow for it
// stops them too.
const maxAgeWithoutATerm = 10 * time.Second

// A Call is one call to a driver, with the request that authorizes it. This module makes all its calls
// to a driver this way. Use one when you call a Begin step and the RPC yourself.
type Call struct {
	// Prepare, if set, reads Secrets and builds the driver's request.
	Prepare func(ctx context.Context) error
	// Authorize makes the API request that proves the call is still wanted, such as a Begin step.
	// It must pass its context to the client. If it makes several requests, the last one counts.
	Authorize func(ctx context.Context) error
	// Send calls the driver at once, with no request of its own.
	Send func(ctx context.Context) error

	// Timeout is how long the driver has to respond. Apart from that, it is how long the API server
	// has to begin its response to Authorize, and how old that proof may be when Send is called.
	Timeout time.Duration
	// Term, if set, must be held from before Authorize until Send is called. Without one, the read that
	// authorizes a detach may be ten seconds old at most, whatever Timeout is.
	Term *Term
}

// Do makes the call, in this order:
//
//  1. It runs Prepare, with no deadline but that of ctx.
//  2. It waits until the term has begun, if this process has just become the leader.
//  3. It runs Authorize, which may wait in the client's rate limiter for any time. Its clock starts
//     when its request is sent or, with a client that does not use net/http, when it is called.
//     Such a client must bound its own requests: a hang cannot be told from a wait in a limiter.
//  4. It checks that the same term is still held, and that this clock shows less than Timeout.
//  5. It runs Send, with the whole Timeout.
//
// An error from the first four steps is [IsNotSent] and wraps its cause. Any other is Send's: record
// it with ctx, not with the context that Send had.
func (c Call) Do(ctx context.Context) error {
	deadline, err := c.permit(ctx)
	if err != nil {
		return csi.NotSent(err)
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return object.Unrelated(c.Send(ctx))
}

// permit returns the deadline of Send. It is fixed before the checks, so that it is within two
// Timeouts of the authorization wherever the process freezes.
func (c Call) permit(ctx context.Context) (deadline time.Time, err error) {
	if c.Authorize == nil || c.Send == nil || c.Timeout <= 0 {
		return deadline, errors.New("a Call needs Authorize, Send and a positive Timeout")
	}
	if c.Prepare != nil {
		if err := c.Prepare(ctx); err != nil {
			return deadline, object.Unrelated(err)
		}
	}
	term, err := c.Term.await(ctx)
	if err != nil {
		return deadline, err
	}
	authorizing, detaches := csi.WithDetachFlag(ctx)
	sent, err := stopwatch.Request(authorizing, c.Timeout, c.Authorize)
	if err != nil {
		return deadline, err
	}
	maxAge := c.Timeout
	if c.Term == nil && detaches.Load() {
		maxAge = min(maxAge, maxAgeWithoutATerm)
	}
	deadline = time.Now().Add(c.Timeout)
	current, err := c.Term.Current()
	switch {
	case err != nil:
		return deadline, err
	case current != term:
		return deadline, errors.New("it was authorized in an earlier term")
	case sent.Age() >= maxAge:
		return deadline, fmt.Errorf("it was authorized more than %v ago: %w", maxAge, context.DeadlineExceeded)
	}
	return deadline, stopwatch.Ended(ctx)
}
