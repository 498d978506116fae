package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// maxSteps ends a sync whose object keeps changing under it.
const maxSteps = 50

// A syncer is one sync of one name. It asks package plan what to do, does it, and tells the memory.
type syncer struct {
	a     *Attacher
	entry *entry
	force force

	va     *storagev1.VolumeAttachment // nil if no object has the name
	target target
	done   plan.Progress
	result Result
}

// force is what the caller asks beyond what the object does.
type force struct {
	publish   bool
	unpublish *storagev1.VolumeAttachment
}

// sync also returns the object that it was about. Of one that is gone, it may know only the name and the source.
func (a *Attacher) sync(ctx context.Context, name string, f force) (Result, *storagev1.VolumeAttachment, error) {
	about := &storagev1.VolumeAttachment{}
	about.Name = name
	if err := a.check(); err != nil {
		return Result{}, about, err
	}
	e, deletions := a.memories.take(name)
	if e == nil {
		return Result{}, about, conflict(name, "another sync of this name is under way")
	}
	inCache := true
	defer func() { a.memories.putBack(e, inCache, time.Now()) }()

	began := time.Now()
	e.memory.Prune(began)
	s := &syncer{a: a, entry: e, force: f, done: plan.Progress{Unpublished: map[string]error{}}}
	for _, d := range deletions {
		s.deleted(d, began)
	}
	term, _ := a.Term.Current()
	cached, err := a.cached(name)
	if wanted(cached) {
		e.wantedIn = term
	}
	if err == nil {
		inCache = cached != nil
		err = s.run(ctx, cached)
	}

	about.Spec.Attacher = a.Driver
	if e.pv != "" {
		about.Spec.Source.PersistentVolumeName = ptr.To(e.pv)
	}
	about = cmp.Or(s.subject(), cached, about)
	if err != nil {
		verb := "detach"
		if wanted(cmp.Or(s.va, cached)) && f.unpublish == nil {
			verb = "attach"
		}
		return s.result, about, fmt.Errorf("%s VolumeAttachment %q: %w", verb, name, err)
	}
	s.result.RequeueAfter = e.memory.Synced(began, time.Now())
	return s.result, about, nil
}

func (s *syncer) run(ctx context.Context, cached *storagev1.VolumeAttachment) error {
	err := s.read(ctx, cached)
	for steps := 0; err == nil; steps++ {
		if steps == maxSteps {
			return conflict(s.entry.name, "it keeps changing")
		}
		p := s.next()
		s.giveUp(p.GiveUp)
		switch p.Action {
		case plan.Publish:
			err = s.publish(ctx, p)
		case plan.Unpublish:
			err = s.unpublish(ctx, p)
		case plan.MarkAttached:
			err = s.markAttached(ctx, nil)
		case plan.MarkDetached:
			err = s.markDetached(ctx, p.Later)
		case plan.RecordError:
			err = s.recordError(ctx, p.Err)
		case plan.Stop:
			if len(s.result.Steps) == 0 && p.Err == nil {
				s.result.Idle = cmp.Or(p.Idle, "it has changed")
			}
			return p.Err
		}
	}
	return err
}

// next returns the next plan. Before an unpublish it plans again, with the cache's other VolumeAttachments.
func (s *syncer) next() plan.Plan {
	f := s.target.facts()
	f.Object = summarize(s.va)
	f.Others = s.a.memories.othersOf(s.entry)
	f.Now = time.Now()
	f.Done = s.done
	f.ForcePublish = s.force.publish
	if s.force.unpublish != nil {
		forced := summarize(s.force.unpublish)
		f.ForceUnpublish = &forced
	}
	p := plan.Next(&f, &s.entry.memory)
	if p.Action != plan.Unpublish {
		return p
	}
	if err := s.a.addCachedOthers(&f.Others, s.subject()); err != nil {
		return plan.Plan{Err: err}
	}
	return plan.Next(&f, &s.entry.memory)
}

// subject is the object that the sync is about, even if it is gone. It is nil if no step can need it.
func (s *syncer) subject() *storagev1.VolumeAttachment {
	return cmp.Or(s.va, s.force.unpublish, s.entry.copy)
}

// observe makes va, or nil, the object that has the name.
func (s *syncer) observe(va *storagev1.VolumeAttachment) {
	e := s.entry
	s.va = va
	if va != nil {
		e.version = va.ResourceVersion
	}
	if subject := s.subject(); subject != nil {
		e.copy, e.pv = subject, usedPV(subject, s.a.Driver)
		if subject.UID != s.target.of {
			s.lookUp(subject)
		}
	}
	term, _ := s.a.Term.Current()
	s.report(e.memory.Observe(summarize(va), term, time.Now()))
	s.a.memories.share(e)
}

// lookUp reads an object's volume and node from the caches.
func (s *syncer) lookUp(va *storagev1.VolumeAttachment) {
	e := s.entry
	s.target = s.a.target(va, e.source)
	source := s.target.source
	if source == nil {
		return
	}
	if e.source != nil && e.source.VolumeHandle != source.VolumeHandle { // the name now stands for another volume
		s.report(e.memory.Pending())
		e.memory = plan.Memory{}
	}
	e.source = &corev1.CSIPersistentVolumeSource{
		Driver:                     source.Driver,
		VolumeHandle:               source.VolumeHandle,
		ControllerPublishSecretRef: source.ControllerPublishSecretRef,
	}
}

// wrote notes the response to a write. If the object has moved on, it reads the one that has the name.
func (s *syncer) wrote(ctx context.Context, va *storagev1.VolumeAttachment, err error) error {
	switch {
	case movedOn(err):
		return s.refresh(ctx)
	case err != nil:
		return err
	}
	s.entry.wrote = time.Now()
	s.observe(va)
	return nil
}

func (s *syncer) markAttached(ctx context.Context, metadata map[string]string) error {
	va, err := FinishAttach(ctx, s.a.Attachments, s.va, metadata)
	switch {
	case err == nil:
		s.result.Steps = append(s.result.Steps, Step{Action: MarkAttached, Reason: Wanted})
	case errors.Is(err, ErrMetadataTooLarge):
		return s.recordError(ctx, err)
	case !movedOn(err):
		s.entry.memory.Unconfirmed(s.target.nodeID)
		return s.recordError(ctx, err)
	}
	s.done.Attach, s.done.Err = true, err
	return s.wrote(ctx, va, err)
}

func (s *syncer) markDetached(ctx context.Context, later []string) error {
	// The memory comes first. The response that removes the last finalizer keeps the old resourceVersion, or
	// may be lost, so nothing else tells that the cached copy is out of date.
	s.entry.memory.Detached(later, time.Now())
	s.a.memories.share(s.entry)
	s.done.Detach, s.done.Err = true, nil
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

// recordError puts a failure on the object, unless it is a conflict or the object is attached.
func (s *syncer) recordError(ctx context.Context, failure error) error {
	record := MarkUncertainOnDetachError
	if wanted(s.va) {
		record = FailAttach
		s.done.Attach = true
	} else {
		s.done.Detach = true
	}
	s.done.Err = failure
	if StateOf(s.va) == Attached || preconditions.IsStale(failure) {
		return failure
	}
	va, err := record(ctx, s.a.Attachments, s.va, object.Unrelated(failure))
	if err := s.wrote(ctx, va, err); err != nil {
		return errors.Join(failure, err)
	}
	return nil
}

func (s *syncer) giveUp(nodeIDs []string) {
	s.entry.memory.GiveUp(nodeIDs)
	s.report(nodeIDs)
}

func (s *syncer) report(givenUp []string) {
	s.result.GivenUp = plan.Distinct(s.result.GivenUp, givenUp)
}

func conflict(name, why string) error {
	return apierrors.NewConflict(storagev1.Resource("volumeattachments"), name, errors.New(why))
}
