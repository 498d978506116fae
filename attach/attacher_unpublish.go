package attach

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// giveWayInterval is how often a leftover unpublish checks for a VolumeAttachment that waits behind it.
const giveWayInterval = 5 * time.Second

var errPlanChanged = fmt.Errorf("%w: the live object asks for something else", preconditions.ErrSuperseded)

// unpublish calls ControllerUnpublishVolume. The next plan decides what to do about a failure.
func (s *syncer) unpublish(ctx context.Context, p plan.Plan) error {
	bounded, release := s.bound(ctx, p)
	defer release()
	var send UnpublishFunc
	o := s.call(bounded, p, CallUnpublish, preconditions.Call{
		Prepare: func(ctx context.Context) (err error) {
			send, err = s.a.PrepareUnpublish(ctx, s.subject(), s.target.source, p.NodeID)
			return csi.Prepared(send != nil, err)
		},
		Authorize: func(ctx context.Context) error { return s.authorizeUnpublish(ctx, p) },
		Send:      func(ctx context.Context) error { return send(ctx) },
	})
	cutShort := stopwatch.Ended(bounded) != nil && stopwatch.Ended(ctx) == nil
	switch {
	case o.reached == notSent && errors.Is(o.err, errPlanChanged):
		return nil
	case o.reached == notSent && !cutShort:
		return o.err
	case o.reached != unauthorized: // an API server that is down uses up no tries
		s.entry.memory.Unpublished(p, o.Call, s.a.followUps())
	}
	s.done.Unpublished[p.NodeID] = o.err
	s.a.memories.share(s.entry)
	return nil
}

// authorizeUnpublish checks that the live object leads to the same plan.
func (s *syncer) authorizeUnpublish(ctx context.Context, p plan.Plan) error {
	csi.FlagDetach(ctx)
	handle := s.target.source.VolumeHandle
	if !s.needsNoRead() {
		if err := s.refresh(ctx); err != nil {
			return err
		}
	}
	if s.next().Step != p.Step || s.target.source.VolumeHandle != handle {
		return errPlanChanged
	}
	return nil
}

// bound returns the context of an unpublish. That ends at the plan's limit and, for a leftover, when a new
// VolumeAttachment of the name wants another node ID: the old one may be a dead machine's, and hang.
func (s *syncer) bound(ctx context.Context, p plan.Plan) (_ context.Context, release func()) {
	var cancel context.CancelFunc
	if p.Limit > 0 {
		ctx, cancel = context.WithTimeout(ctx, p.Limit)
	} else {
		ctx, cancel = context.WithCancel(ctx)
	}
	var polling sync.WaitGroup
	if p.Leftover {
		polling.Go(func() {
			defer cancel()
			_ = wait.PollUntilContextCancel(ctx, giveWayInterval, false, func(context.Context) (bool, error) {
				return s.a.wantedElsewhere(s.entry.name, p.NodeID), nil
			})
		})
	}
	return ctx, func() {
		cancel()
		polling.Wait()
	}
}

func (a *Attacher) wantedElsewhere(name, nodeID string) bool {
	va, err := a.cached(name)
	if err != nil || !wanted(va) {
		return false
	}
	present, err := a.nodeID(va)
	return err == nil && present != nodeID
}
