package attach

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// publish calls ControllerPublishVolume, and records the outcome on the object.
func (s *syncer) publish(ctx context.Context, p plan.Plan) error {
	var (
		send     PublishFunc
		metadata map[string]string
	)
	o := s.call(ctx, p, CallPublish, preconditions.Call{
		Prepare: func(ctx context.Context) (err error) {
			send, err = s.a.PreparePublish(ctx, s.va, s.target.spec, p.NodeID)
			return csi.Prepared(send != nil, err)
		},
		Authorize: func(ctx context.Context) error { return s.authorizePublish(ctx, p) },
		Send: func(ctx context.Context) (err error) {
			s.entry.memory.Publishing(p.NodeID)
			metadata, err = send(ctx)
			return err
		},
	})
	s.entry.memory.Published(p, o.Call, s.a.memories.othersOf(s.entry), s.a.followUps())
	switch {
	case o.reached == notSent, p.FollowUp && o.Failed: // after a follow-up the volume is most likely still attached
		return o.err
	case o.Failed:
		return s.recordError(ctx, o.err)
	case p.FollowUp && maps.Equal(metadata, s.va.Status.AttachmentMetadata):
		s.done.Attach = true
		return nil
	}
	return s.markAttached(ctx, metadata)
}

// authorizePublish writes the finalizers, and every node ID that the detach must unpublish from.
func (s *syncer) authorizePublish(ctx context.Context, p plan.Plan) error {
	term, _ := s.a.Term.Current()
	if s.target.pv != nil && !p.FollowUp {
		if _, err := ProtectPV(ctx, s.a.Volumes, s.target.pv, s.a.Driver); err != nil {
			return object.Unrelated(err)
		}
	}
	if StateOf(s.va) == Attached && !p.FollowUp {
		if err := s.markUncertain(ctx); err != nil {
			return err
		}
	}
	memory := &s.entry.memory
	earlier := plan.Distinct(recordedNodeIDs(s.va), memory.Pending())
	r := recordOf(s.target.spec.CSI, earlier, p.NodeID, memory.WasAttached())
	begun, err := beginPublish(ctx, s.a.Attachments, s.va, p.NodeID, r)
	if err != nil {
		return err
	}
	if begun.ResourceVersion != s.va.ResourceVersion { // an unchanged one may be from before this term
		s.a.firstVersion.set(term, begun.ResourceVersion)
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
