package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/preconditions"
)

// earlierIDTimeout caps a call for a node's earlier ID after the volume has left the present one. That
// machine may be dead, and neither the detach nor a successor should wait a long Timeout for it.
const earlierIDTimeout = 15 * time.Second

var errPlanChanged = fmt.Errorf("%w: the live object asks for something else", preconditions.ErrSuperseded)

// unpublishVolume calls ControllerUnpublishVolume. The next plan decides what to do about a failure.
func (s *syncer) unpublishVolume(ctx context.Context, p plan) error {
	n := s.memory.node(p.NodeID)
	if n.failures == 0 {
		n.failingSince = time.Now()
	}
	timeout := s.a.Timeout
	if p.earlier {
		timeout = min(timeout, earlierIDTimeout)
	}
	var (
		send   UnpublishFunc
		sentAt time.Time
	)
	reached, err := s.call(ctx, p, preconditions.Call{
		Timeout: timeout,
		Prepare: func(ctx context.Context) (err error) {
			send, err = s.prepareUnpublish(ctx, p.NodeID)
			return csi.Prepared(send != nil, err)
		},
		Authorize: func(ctx context.Context) error { return s.authorizeUnpublish(ctx, p) },
		Send: func(ctx context.Context) error {
			sentAt = time.Now()
			return send(ctx)
		},
	})
	switch {
	case reached == withheld && errors.Is(err, errPlanChanged):
		return nil
	case reached == withheld:
		return err
	}
	s.unpublished[p.NodeID] = err

	switch {
	case err == nil && p.FollowUp:
		n.unpublishAgain = n.unpublishAgain.after(sentAt)
	case err == nil:
		n.pending = ""
		n.failures = 0
		n.unpublishAgain = repeatsOf(sentAt, n.latePublish, s.a.followUps())
		n.undoneFor = p.Reason
	case p.earlier:
		n.pending = Terminating
	}
	if err != nil && reached != unauthorized && !p.FollowUp {
		n.failures++
	}
	if err != nil && reached == sent && !drivererr.CodeOf(err).Final() {
		s.memory.lateUnpublish = time.Now()
	}
	s.a.memories.show(s.entry, s.va)
	return nil
}

func (s *syncer) prepareUnpublish(ctx context.Context, nodeID string) (UnpublishFunc, error) {
	source := s.source
	if s.a.PrepareUnpublish != nil {
		return s.a.PrepareUnpublish(ctx, s.subject(), source, nodeID)
	}
	return func(ctx context.Context) error { return s.a.Unpublish(ctx, source, nodeID) }, nil
}

// authorizeUnpublish checks that the live object leads to the same plan.
func (s *syncer) authorizeUnpublish(ctx context.Context, p plan) error {
	handle := s.source.VolumeHandle
	if !s.needsNoRead() {
		if err := s.refresh(ctx); err != nil {
			return err
		}
	}
	if s.next().Step != p.Step || s.source.VolumeHandle != handle {
		return errPlanChanged
	}
	return nil
}

func (s *syncer) markDetached(ctx context.Context) error {
	// The reply that removes the last finalizer keeps the old resourceVersion, or may be lost, so
	// nothing else tells that the cached copy is out of date.
	s.memory.finished = s.va.UID
	s.a.memories.show(s.entry, s.va)
	s.detachOver = true
	va, err := FinishDetach(ctx, s.a.Attachments, s.va)
	switch {
	case err == nil:
		s.result.Steps = append(s.result.Steps, Step{Action: MarkDetached, Reason: Terminating})
		return s.wrote(ctx, va, nil)
	case movedOn(err): // the informer's event queues the next sync
		s.observe(nil)
		return nil
	}
	return cmp.Or(s.recordError(ctx, err), err)
}
