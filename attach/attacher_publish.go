package attach

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// publishVolume calls ControllerPublishVolume. The next plan decides what to do about a failure.
func (s *syncer) publishVolume(ctx context.Context, p plan) error {
	var (
		send     PublishFunc
		metadata map[string]string
		sentAt   time.Time
	)
	reached, err := s.call(ctx, p, preconditions.Call{
		Timeout: s.a.Timeout,
		Prepare: func(ctx context.Context) (err error) {
			send, err = s.preparePublish(ctx)
			return csi.Prepared(send != nil, err)
		},
		Authorize: func(ctx context.Context) error { return s.authorizePublish(ctx, p) },
		Send: func(ctx context.Context) (err error) {
			sentAt = time.Now()
			s.notePublish(p.NodeID)
			metadata, err = send(ctx)
			return err
		},
	})
	if reached == withheld {
		return err
	}
	s.publishes++
	s.attachErr = err
	if reached == sent && err != nil && !drivererr.CodeOf(err).Final() {
		s.memory.node(p.NodeID).latePublish = time.Now()
	}

	switch {
	case p.FollowUp && err != nil: // the volume is most likely still attached, so the object stays as it is
		return err
	case err != nil:
		return nil
	case p.FollowUp:
		s.memory.publishAgain = s.memory.publishAgain.after(sentAt)
		if maps.Equal(metadata, s.va.Status.AttachmentMetadata) {
			return nil
		}
	default:
		late := s.memory.lateUnpublish
		if elsewhere := s.a.memories.othersOf(s.entry).lateUnpublish; elsewhere.After(late) {
			late = elsewhere
		}
		s.memory.publishAgain = repeatsOf(sentAt, late, s.a.followUps())
	}
	return s.markAttached(ctx, metadata)
}

func (s *syncer) preparePublish(ctx context.Context) (PublishFunc, error) {
	if s.a.PreparePublish != nil {
		return s.a.PreparePublish(ctx, s.va, s.spec, s.nodeID)
	}
	return func(ctx context.Context) (map[string]string, error) { return s.a.Publish(ctx, s.spec, s.nodeID) }, nil
}

// authorizePublish writes the finalizers, and every node ID that the detach must unpublish from.
func (s *syncer) authorizePublish(ctx context.Context, p plan) error {
	term, _ := s.a.Term.Current()
	if s.pv != nil && !p.FollowUp {
		pv, err := ProtectPV(ctx, s.a.Volumes, s.pv, s.a.Driver)
		if err != nil {
			return object.Unrelated(err)
		}
		s.pv = pv
	}
	if StateOf(s.va) == Attached && !p.FollowUp {
		if err := s.markUncertain(ctx); err != nil {
			return err
		}
	}
	earlier := slices.DeleteFunc(slices.Concat(recordedNodeIDs(s.va), s.memory.pendingIDs()), s.isUnpublished)
	r := recordOf(s.spec.CSI, append(earlier, p.NodeID), s.wasAttached())
	begun, err := beginPublish(ctx, s.a.Attachments, s.va, p.NodeID, r)
	if err != nil {
		return err
	}
	if begun.ResourceVersion != s.va.ResourceVersion { // an unchanged one may be from before this term
		s.a.floor.set(term, begun.ResourceVersion)
	}
	if !hasFinalizer(s.va) || !s.wasAttached() {
		s.memory.raceEnds = time.Now().Add(raceWindow)
	}
	recorded := recordedNodeIDs(begun)
	s.giveUp(slices.DeleteFunc(earlier, func(id string) bool { return slices.Contains(recorded, id) }))
	return s.wrote(ctx, begun, nil)
}

// markUncertain makes an attached object uncertain, in a write that is tried once. The message differs each
// time, so the write always supersedes a publish that another attacher has under way.
func (s *syncer) markUncertain(ctx context.Context) error {
	updated := s.va.DeepCopy()
	why := fmt.Errorf("the volume must be published again (at resourceVersion %s)", s.va.ResourceVersion)
	updated.Status.DetachError = volumeError(why)
	va, err := preconditions.PatchStatus(ctx, s.a.Attachments, s.va, updated)
	if err != nil {
		return err
	}
	return s.wrote(ctx, va, nil)
}

// notePublish comes before the call: a publish that fails may have taken effect too.
func (s *syncer) notePublish(nodeID string) {
	n := s.memory.node(nodeID)
	n.failures = 0
	n.pending = RollBack
	if s.wasAttached() {
		n.pending = Wanted
	}
}

func (s *syncer) markAttached(ctx context.Context, metadata map[string]string) error {
	va, err := FinishAttach(ctx, s.a.Attachments, s.va, metadata)
	s.attachErr = err
	switch {
	case err == nil:
		s.forcePublish = false
		s.result.Steps = append(s.result.Steps, Step{Action: MarkAttached, Reason: Wanted})
	case !movedOn(err):
		return s.recordError(ctx, err)
	}
	s.attachOver = true
	return s.wrote(ctx, va, err)
}
