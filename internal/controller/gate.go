package controller

import (
	"context"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// places is how many syncs of one kind may be between their first request and their call.
	places = 10
	// slowRequest is how long a request may be on the wire before its sync gives up its place.
	slowRequest = 100 * time.Millisecond
)

// A gate has operations finish before others start. A client's rate limiter serves requests as they come,
// so without it hundreds of workers take each step together, and every volume of a burst is ready near its end.
//
// A place is for waiting in that limiter. It is given up at the call to the driver, and when a request is
// slow, as for a Secret behind a slow key service or a webhook that hangs.
type gate struct {
	taken chan struct{}
	// traced says that the client tells when a request has left its limiter. With one that does not use
	// net/http, all the time counts as slow.
	traced atomic.Bool
}

func newGate() *gate { return &gate{taken: make(chan struct{}, places)} }

type leaveKey struct{}

// enter waits for a place. leave may be called any number of times.
func (g *gate) enter() (leave func()) {
	g.taken <- struct{}{}
	return sync.OnceFunc(func() { <-g.taken })
}

// watch returns the context for a sync that has a place. It calls leave for a slow request, and for [Calling].
func (g *gate) watch(ctx context.Context, leave func()) context.Context {
	var onTheWire atomic.Bool
	slow := time.AfterFunc(slowRequest, func() {
		if onTheWire.Load() || !g.traced.Load() {
			leave()
		}
	})
	return httptrace.WithClientTrace(context.WithValue(ctx, leaveKey{}, leave), &httptrace.ClientTrace{
		GetConn: func(string) {
			g.traced.Store(true)
			onTheWire.Store(true)
			slow.Reset(slowRequest)
		},
		GotFirstResponseByte: func() { onTheWire.Store(false) },
	})
}

// Calling says that a sync has made the requests that come before its call to the driver.
func Calling(ctx context.Context) {
	if leave, ok := ctx.Value(leaveKey{}).(func()); ok {
		leave()
	}
}
