package claims

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/csistate/csistate/internal/drivererr"
)

// The errors of a [Ledger] that CSI has a code for. [Code] gives it.
var (
	// ErrPublishedElsewhere says that another node has the volume, and the access modes do not allow both.
	ErrPublishedElsewhere = errors.New("it is published to another node")
	// ErrIncompatible says that this node has the volume with another access mode, access type or readonly flag.
	ErrIncompatible = errors.New("it is published to this node with another capability")
	// ErrPending says that another call for the volume and node is under way, or may still land.
	ErrPending = errors.New("an operation is pending")
)

var errInvalid = errors.New("invalid argument")

// Code returns the gRPC code that a driver returns for an error of a [Ledger]:
//
//	return response, status.Error(codes.Code(claims.Code(err)), fmt.Sprint(err))
//
// It is OK for nil, InvalidArgument for bad input, FailedPrecondition for [ErrPublishedElsewhere],
// AlreadyExists for [ErrIncompatible] and Aborted for [ErrPending]. An error from the backend keeps its
// own code. One without a code is Unavailable, unless it is a context's.
func Code(err error) uint32 {
	code := drivererr.CodeOf(err)
	switch {
	case err == nil, code != drivererr.None:
	case errors.Is(err, errInvalid):
		code = drivererr.InvalidArgument
	case errors.Is(err, ErrPublishedElsewhere):
		code = drivererr.FailedPrecondition
	case errors.Is(err, ErrIncompatible):
		code = drivererr.AlreadyExists
	case errors.Is(err, ErrPending):
		code = drivererr.Aborted
	case errors.Is(err, context.DeadlineExceeded):
		code = drivererr.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = drivererr.Canceled
	default:
		code = drivererr.Unavailable
	}
	return uint32(code)
}

// A Ledger serves ControllerPublishVolume and ControllerUnpublishVolume for a driver with any number
// of replicas. Each call is recorded before it reaches the backend, and no node is given a volume
// while an unpublish may still be on its way there. It is safe for concurrent use.
//
// A call to the backend got no response, and so may land for a whole Config.Timeout, if its context had
// ended, or its error has no gRPC code, or Canceled, DeadlineExceeded or Unavailable.
type Ledger struct {
	watcher  *Watcher
	releaser *releaser // that of the watcher
	cluster  *cluster  // nil without one
	newID    func() string

	mu      sync.Mutex
	serving map[target]bool
}

type target struct{ volume, nodeID string }

// NewLedger returns a Ledger that knows nothing of VolumeAttachments, for a driver that has no access to
// them. Otherwise use [Cluster.NewLedger]. Make one for each process.
//
// cfg needs a Store, and a ControllerUnpublish with which the Ledger releases a claim when no
// ControllerUnpublishVolume is being served. Gone may be nil. DryRun and Observe concern only those releases.
func NewLedger(cfg Config, schedule Schedule) (*Ledger, error) {
	if cfg.Store != nil && !cfg.hasUnpublish(NodeDetached) {
		return nil, errors.New("the Config has no ControllerUnpublish")
	}
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	w, err := newWatcher(cfg, schedule)
	if err != nil {
		return nil, err
	}
	return &Ledger{watcher: w, releaser: w.releaser, newID: randomID, serving: map[target]bool{}}, nil
}

// Run works until ctx ends. Call it on every replica. While Config.Term is held it does what [Watcher.Run]
// does: it finishes abandoned releases, removes expired fences, and releases each publication whose holder is gone.
// With a [Cluster] it also keeps the caches that Publish and Unpublish read.
//
// RBAC: that of the store, and what Gone and InUse need.
func (l *Ledger) Run(ctx context.Context) { l.watcher.Run(ctx) }

// Notify tells [Ledger.Run] that a holder may have stopped, as [Watcher.Notify] does. Without it, that
// is found by the next sweep.
func (l *Ledger) Notify(holder Holder) { l.watcher.Notify(holder) }

// serve runs one CSI call, unless this process is serving another for the same volume and node.
func (l *Ledger) serve(t target, call func(*writer) error) error {
	l.mu.Lock()
	busy := l.serving[t]
	l.serving[t] = true
	l.mu.Unlock()
	if busy {
		return fmt.Errorf("%w: this process is serving another call", ErrPending)
	}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.serving, t)
	}()
	w := l.releaser.open(t.volume)
	defer w.Close()
	return call(w)
}
