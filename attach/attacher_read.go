package attach

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/attach/internal/plan"
	"github.com/csistate/csistate/internal/object"
)

var errBehind = errors.New("the cache is behind this attacher's last write")

// cached returns the driver's VolumeAttachment of a name from the cache, or nil.
func (a *Attacher) cached(name string) (*storagev1.VolumeAttachment, error) {
	va, err := a.CachedAttachment(name)
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read the cache: %w", err)
	case va == nil, va.Spec.Attacher != a.Driver:
		return nil, nil
	}
	return va, object.Check(va)
}

// deleted tells the memory of a delete event.
func (s *syncer) deleted(d deletion, now time.Time) {
	e, va := s.entry, d.va
	event := plan.Event{Object: summarize(va), Missed: !d.missedAt.IsZero()}
	event.Reordered = object.Newer(e.version, va.ResourceVersion)
	// A delete has a resourceVersion of its own, so one that was observed before marks a copy from a cache.
	fromACache := va.ResourceVersion == e.version
	if fromACache || d.expired(now) {
		return
	}
	e.copy = va
	term, _ := s.a.Term.Current()
	event.Unshared = s.a.Term == nil || object.Newer(va.ResourceVersion, s.a.firstVersion.of(term))
	s.report(e.memory.Deleted(event, term, now))
}

// read observes the cached copy, or the live one if the memory contradicts the cache.
func (s *syncer) read(ctx context.Context, cached *storagev1.VolumeAttachment) error {
	e := s.entry
	behind := cached != nil && object.Newer(e.version, cached.ResourceVersion)
	missing := cached == nil && len(e.memory.Last().NodeIDs) > 0
	switch {
	case behind && s.force == force{} && time.Since(e.wrote) < object.CacheLag:
		return fmt.Errorf("%w: %w", errBehind, conflict(e.name, "try again"))
	case behind, missing, wanted(cached) && e.memory.Ended(cached.UID):
		return s.refresh(ctx)
	}
	s.observe(cached)
	return nil
}

// refresh observes the live object that has the name, if there is one.
func (s *syncer) refresh(ctx context.Context) error {
	live, err := s.a.live(ctx, s.entry.name)
	if err != nil {
		return err
	}
	if live != nil && live.Spec.Attacher != s.a.Driver {
		live = nil
	}
	s.observe(live)
	return nil
}

// live makes one request. Until the term has a first version, that is a list of the one name: a list's
// resourceVersion is the server's present one, while an object's may be from long before the term.
func (a *Attacher) live(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	term, _ := a.Term.Current()
	if term == 0 || a.firstVersion.of(term) != "" {
		return liveAttachment(ctx, a.Attachments, name)
	}
	list, err := a.Attachments.List(ctx, only(name))
	if err != nil {
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, object.Unrelated(err))
	}
	a.firstVersion.set(term, list.ResourceVersion)
	return named(list, name), nil
}

// needsNoRead reports whether the terminating object in hand proves by itself that the detach is asked for:
//
//  1. It was written during this term, so only this process could have published a successor since, and this
//     process would have seen it.
//  2. Its deletion reached the cache during this term. A restore of etcd, which ends a term, may have undone
//     an earlier one, whose resourceVersion can then be above the term's first.
func (s *syncer) needsNoRead() bool {
	term, _ := s.a.Term.Current()
	terminating := s.va != nil && !wanted(s.va) && hasFinalizer(s.va)
	return terminating && !s.entry.memory.Ended(s.va.UID) &&
		object.Newer(s.va.ResourceVersion, s.a.firstVersion.of(term)) && s.entry.wantedIn == term
}

// A firstVersion is the first resourceVersion that the server was seen to have during a term. An object with a
// newer one was written in that term.
type firstVersion struct {
	mu      sync.Mutex
	term    uint64
	version string
}

// set takes the first version of each term. The request that gave it was sent during that term.
func (f *firstVersion) set(term uint64, version string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term > f.term {
		f.term, f.version = term, version
	}
}

// of returns the version of a term, or "" if it has none yet.
func (f *firstVersion) of(term uint64) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term != f.term {
		return ""
	}
	return f.version
}
