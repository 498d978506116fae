package preconditions

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/stopwatch"
)

// A Term is proof that no other process can be the leader yet. A leader elector does not give that:
// after a freeze, client-go's goes on for a whole renew deadline. A Term watches the elector's own
// requests for its Lease, so it needs no request and no RBAC verb. Get one from [Elect] or, to keep
// an elector of your own, pass [Term.Wrap] to the Wrap method of its rest.Config.
//
//  1. A term begins when this process acquires the Lease, but not before the Lease is as old as
//     its duration: someone may have deleted the previous one under a live leader.
//  2. It is held for nine tenths of that duration after the last successful renewal was sent, by
//     both the monotonic and the wall clock. Other candidates must see no change for all of it.
//  3. It ends before a release is sent, and when a response shows that the Lease is gone or has
//     another UID, holder or count of transitions, or a renewal that this process did not send.
//  4. The elector may not release a Lease that it has lost, nor renew or release one that another
//     process holds under the same identity. Such a request fails without being sent.
//
// The zero value is ready, and it is safe for concurrent use. One Term serves one Lease.
type Term struct {
	elector *elector // nil unless Elect made the Term

	mu       sync.Mutex
	lease    types.NamespacedName // the first that this process acquired
	misused  error                // set for good once a second Lease is acquired
	requests uint64               // for any Lease
	renewals map[types.NamespacedName]*renewals
	changed  chan struct{} // if not nil, it is closed at the next request or response

	count uint64  // of the terms so far
	held  *tenure // nil between terms

	// Candidates compare renewTime in whole seconds, so to them a second's writes are one write.
	second    int64
	firstSent stopwatch.Instant // of the writes with that second
}

// A tenure is the Lease as this process holds it during one term.
type tenure struct {
	uid         types.UID
	holder      string
	transitions int32
	duration    time.Duration

	begins  time.Time
	renewed stopwatch.Instant
}

func tenureOf(lease *coordinationv1.Lease) *tenure {
	return &tenure{
		uid:         lease.UID,
		holder:      ptr.Deref(lease.Spec.HolderIdentity, ""),
		transitions: ptr.Deref(lease.Spec.LeaseTransitions, 0),
		duration:    time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second,
	}
}

// left returns how long the term is held without another renewal.
func (t *tenure) left() time.Duration { return t.duration - t.duration/10 - t.renewed.Age() }

func (t *tenure) continuesIn(next *tenure) bool {
	return t != nil && t.uid == next.uid && t.holder == next.holder && t.transitions == next.transitions
}

// Current returns the number of the term that is held, or an error that says why none is. Between
// two calls that return the same number, no other process was the leader. A nil Term is always held.
func (t *Term) Current() (uint64, error) {
	number, wait, err := t.status()
	if wait > 0 {
		return 0, fmt.Errorf("the Lease is new, so the term begins in %v", wait.Round(time.Millisecond))
	}
	return number, err
}

// await is Current, but waits for a term that is about to begin.
func (t *Term) await(ctx context.Context) (uint64, error) {
	for {
		number, wait, err := t.status()
		if wait <= 0 {
			return number, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (t *Term) status() (number uint64, wait time.Duration, err error) {
	if t == nil {
		return 0, 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.misused != nil:
		return 0, 0, t.misused
	case t.requests == 0:
		return 0, 0, csi.ErrNoElector
	case t.count == 0:
		return 0, 0, errors.New("this process has not acquired a Lease")
	case t.held == nil:
		return 0, 0, fmt.Errorf("this process no longer holds the Lease %s", t.lease)
	case t.held.left() <= 0:
		age := t.held.renewed.Age().Round(time.Millisecond)
		return 0, 0, fmt.Errorf("the Lease %s was last renewed %v ago", t.lease, age)
	}
	return t.count, time.Until(t.held.begins), nil
}
