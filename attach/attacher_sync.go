package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// maxSteps ends a sync whose object keeps changing under it.
const maxSteps = 50

// retrySoon is the RequeueAfter for work that waits on nothing but another try.
const retrySoon = time.Second

// A syncer is one sync of one name. It carries out what its facts' plan says.
type syncer struct {
	facts
	a      *Attacher
	entry  *entry
	result Result
}

func (a *Attacher) sync(ctx context.Context, name string, r request) (Result, error) {
	if err := a.check(); err != nil {
		return Result{}, err
	}
	e := a.memories.take(name)
	if e == nil {
		return Result{}, conflict(name, "another sync of this name is under way")
	}
	mayExist := true
	defer func() { a.memories.putBack(e, mayExist, time.Now()) }()
	cached, err := a.cached(name)
	if err != nil {
		return Result{}, err
	}
	mayExist = cached != nil

	s := &syncer{a: a, entry: e, facts: facts{
		request:     r,
		progress:    progress{unpublished: map[string]error{}},
		memory:      &e.memory,
		callsDriver: a.callsDriver(),
	}}
	failure := s.run(ctx, cached)
	s.finish()
	if failure == nil {
		return s.result, nil
	}
	s.result.RequeueAfter = 0 // or it would defeat the caller's backoff
	verb := "detach"
	if wanted(s.va) && r.forceUnpublish == nil {
		verb = "attach"
	}
	return s.result, fmt.Errorf("%s VolumeAttachment %q: %w", verb, name, failure)
}

func (s *syncer) run(ctx context.Context, cached *storagev1.VolumeAttachment) (err error) {
	s.memory.prune(time.Now())
	if cached != nil && s.memory.va != nil && newer(s.memory.va.resourceVersion, cached.ResourceVersion) {
		err = s.refresh(ctx) // the cache is behind an earlier live read
	} else {
		s.observe(cached)
	}
	for steps := 0; err == nil; steps++ {
		if steps == maxSteps {
			return conflict(s.entry.name, "it keeps changing")
		}
		p := s.next()
		s.giveUp(p.giveUp)
		switch p.Action {
		case CallPublish:
			err = s.publishVolume(ctx, p)
		case CallUnpublish:
			err = s.unpublishVolume(ctx, p)
		case MarkAttached:
			err = s.markAttached(ctx, nil)
		case MarkDetached:
			err = s.markDetached(ctx)
		case recordError:
			err = s.recordError(ctx, p.err)
		default:
			if len(s.result.Steps) == 0 && p.err == nil {
				s.result.Idle = p.idle
			}
			return p.err
		}
	}
	return err
}

// next returns the next plan. Before an unpublish it plans again, with the cache's other VolumeAttachments.
func (s *syncer) next() plan {
	s.others = s.a.memories.othersOf(s.entry)
	s.now = time.Now()
	p := s.plan()
	if p.Action != CallUnpublish {
		return p
	}
	if err := s.addCachedOthers(); err != nil {
		return plan{err: err}
	}
	return s.plan()
}

// subject is the object that the sync is about, even if it is gone.
func (s *syncer) subject() *storagev1.VolumeAttachment {
	if va := cmp.Or(s.va, s.forceUnpublish); va != nil {
		return va
	}
	return s.memory.va.object()
}

// observe makes va, or nil, the object that has the name.
func (s *syncer) observe(va *storagev1.VolumeAttachment) {
	replaced := va != nil && (s.va == nil || s.va.UID != va.UID)
	if replaced && s.publishes > 0 {
		s.attachOver = true // a successor gets a sync of its own
		s.attachErr = cmp.Or(s.attachErr, conflict(va.Name, "it has been replaced"))
	}
	s.va = va
	subject := cmp.Or(va, s.forceUnpublish)
	if subject != nil && (replaced || s.source == nil) && s.callsDriver {
		s.target = s.a.target(subject, s.memory.sourceOf(subject))
	}
	if s.source != nil && s.memory.source != nil && s.source.VolumeHandle != s.memory.source.VolumeHandle {
		s.giveUp(s.memory.pendingIDs()) // the name now stands for another volume
		s.memory.nodes = nil
	}
	s.source = cmp.Or(s.source, s.memory.source)
	s.memory.source = s.source

	term, _ := s.a.Term.Current()
	s.giveUp(s.memory.observe(va, term, time.Now()))
	s.a.memories.show(s.entry, va)
}

// wrote notes the reply to a write. If the object has moved on, it reads the one that has the name.
func (s *syncer) wrote(ctx context.Context, va *storagev1.VolumeAttachment, err error) error {
	switch {
	case movedOn(err):
		return s.refresh(ctx)
	case err != nil:
		return err
	}
	s.a.writes.Record(va)
	s.observe(va)
	return nil
}

// recordError puts a failure on the object, unless it is a conflict or the object's state is settled.
func (s *syncer) recordError(ctx context.Context, failure error) error {
	record := MarkUncertainOnDetachError
	if wanted(s.va) {
		record = FailAttach
		s.attachOver = true
		s.attachErr = failure
	} else {
		s.detachOver = true
	}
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
	for _, id := range nodeIDs {
		n := s.memory.node(id)
		n.pending = ""
		n.failures = 0
	}
	s.result.GivenUp = distinct(slices.Concat(s.result.GivenUp, nodeIDs))
}

// finish skips the follow-ups that are due but not allowed, and says when to come back.
func (s *syncer) finish() {
	m := s.memory
	now := time.Now()
	s.a.memories.show(s.entry, s.va)
	if StateOf(s.va) != Attached || !hasFinalizer(s.va) {
		m.publishAgain = nil
	} else if RecordedNodeID(s.va) != s.nodeID {
		m.publishAgain = m.publishAgain.after(now)
	}
	for _, n := range m.nodes {
		if wanted(s.va) || s.source == nil || s.others.attached || s.others.want(n.id) {
			n.unpublishAgain = n.unpublishAgain.after(now)
		}
		if s.va == nil && n.pending == "" {
			n.failures = 0
		}
	}
	m.prune(now)
	s.result.RequeueAfter = m.nextRepeat(now)
	if s.detachOver && (s.va == nil || StateOf(s.va) == Detached) && len(m.pendingIDs()) > 0 {
		s.result.RequeueAfter = retrySoon
	}
}

func conflict(name, why string) error {
	return apierrors.NewConflict(storagev1.Resource("volumeattachments"), name, errors.New(why))
}
