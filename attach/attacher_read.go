package attach

import (
	"context"
	"fmt"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// cached returns the driver's VolumeAttachment of a name from the cache, or nil.
func (a *Attacher) cached(name string) (*storagev1.VolumeAttachment, error) {
	va, err := a.CachedAttachment(name)
	switch {
	case apierrors.IsNotFound(err): // this proves nothing: a live read comes before any unpublish
		a.writes.Forget("", name)
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, err)
	case va == nil, va.Spec.Attacher != a.Driver:
		return nil, nil
	case a.writes.Behind(va):
		return nil, conflict(name, "the cache is behind this attacher's last write")
	}
	return va, object.Check(va)
}

// addCachedOthers adds what the cache says of the PersistentVolume's other VolumeAttachments, which
// may not have been reconciled yet.
func (s *syncer) addCachedOthers() error {
	pv := usedPV(s.subject(), s.a.Driver)
	if pv == "" || s.a.CachedAttachmentsOf == nil {
		return nil
	}
	vas, err := s.a.CachedAttachmentsOf(pv)
	if err != nil {
		return notCached("the VolumeAttachments of", pv, err)
	}
	for _, va := range vas {
		if usedPV(va, s.a.Driver) == pv && va.Name != s.entry.name {
			s.others.add(va)
		}
	}
	return nil
}

// refresh reads the live object that has the name, if there is one.
func (s *syncer) refresh(ctx context.Context) error {
	live, err := s.a.live(ctx, s.entry.name)
	if err != nil {
		return fmt.Errorf("read VolumeAttachment %q: %w", s.entry.name, err)
	}
	if live != nil && live.Spec.Attacher != s.a.Driver {
		live = nil
	}
	if live == nil && s.memory.va != nil {
		s.memory.finished = s.memory.va.uid
	}
	s.observe(live)
	return nil
}

// live makes one request. Until the term has a floor, that is a list of the one name: a list's
// resourceVersion is the server's present one, while an object's may be from long before the term.
func (a *Attacher) live(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	term, _ := a.Term.Current()
	lister, canList := a.Attachments.(preconditions.Lister[*storagev1.VolumeAttachmentList])
	if term == 0 || !canList || a.floor.of(term) != "" {
		va, err := object.Get(ctx, a.Attachments.Get, name)
		if preconditions.IsGone(err) {
			return nil, nil
		}
		return va, err
	}
	list, err := lister.List(ctx, only(name))
	if err != nil {
		return nil, object.Unrelated(err)
	}
	a.floor.set(term, list.ResourceVersion)
	for i := range list.Items {
		if list.Items[i].Name == name {
			return &list.Items[i], nil
		}
	}
	return nil, nil
}

// needsNoRead reports whether the terminating object in hand proves by itself that no successor has
// been published. It was written during this term, so only this process could have published one
// since, and this process would have seen it.
func (s *syncer) needsNoRead() bool {
	term, _ := s.a.Term.Current()
	terminating := s.va != nil && !wanted(s.va) && hasFinalizer(s.va)
	return terminating && s.va.UID != s.memory.finished && newer(s.va.ResourceVersion, s.a.floor.of(term))
}

// A floor is a resourceVersion that the server had reached during a term. An object with a newer one was
// written in that term.
type floor struct {
	mu      sync.Mutex
	term    uint64
	version string
}

// set takes the first version of each term. The request that gave it was sent during that term.
func (f *floor) set(term uint64, version string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term > f.term {
		f.term, f.version = term, version
	}
}

// of returns the floor of a term, or "" if it has none yet.
func (f *floor) of(term uint64) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	if term != f.term {
		return ""
	}
	return f.version
}

// newer is false if either is not a resourceVersion.
func newer(version, than string) bool {
	order, err := resourceversion.CompareResourceVersion(version, than)
	return err == nil && order > 0
}
