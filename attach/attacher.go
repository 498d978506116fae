package attach

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// An Attacher runs the attach and detach steps in the safe order around a driver's calls.
// Set its fields once. Calls for different names may run at once; calls for one name must not,
// which a work queue ensures.
//
// It remembers each publish that it sends until it has sent the unpublish, because Kubernetes'
// controller deletes without a precondition and can remove a VolumeAttachment, finalizer and all.
type Attacher struct {
	// Driver is the driver's name. Other drivers' VolumeAttachments are ignored.
	Driver string

	Attachments Client
	Volumes     VolumeClient

	// These read from caches. A lister's Get method fits each.
	CachedAttachment func(name string) (*storagev1.VolumeAttachment, error)
	CachedVolume     func(name string) (*corev1.PersistentVolume, error)
	CachedCSINode    func(name string) (*storagev1.CSINode, error)

	// Publish and Unpublish call the driver, and return its error as it is. They must not change
	// their arguments. Leave both nil for a driver that has no ControllerPublishVolume.
	Publish   func(ctx context.Context, volume *corev1.PersistentVolumeSpec, nodeID string) (metadata map[string]string, err error)
	Unpublish func(ctx context.Context, volume *corev1.CSIPersistentVolumeSource, nodeID string) error

	// Timeout bounds a call to the driver together with the request that authorises it.
	Timeout time.Duration

	writes    preconditions.Writes
	published sync.Map // VolumeAttachment name to publication
}

// Sync attaches or detaches as the VolumeAttachment called name asks, and records the outcome on it.
// If it has vanished, Sync undoes this Attacher's publish, without detaching a successor.
// Call it when one is added or deleted, when [NeedsSync] says so, and with backoff after an error.
//
// A first attach takes three requests, a re-attach two, and a detach two. If the node ID has
// changed under an unfinished attach, Sync first unpublishes from the recorded one. It never moves
// an attached volume, which may be in use: see [Attacher.Republish].
//
// RBAC: get and patch on volumeattachments and persistentvolumes; patch on volumeattachments/status.
func (a *Attacher) Sync(ctx context.Context, name string) error {
	va, err := a.current(ctx, name)
	if err != nil || va == nil {
		return err
	}
	return a.sync(ctx, va)
}

// Republish is [Attacher.Sync] for a volume that the backend has lost, or that is attached to a
// machine that has been replaced. It first marks an attached VolumeAttachment as uncertain, so
// that any later Sync finishes the work. Then it publishes to the node's present ID.
//
// RBAC: as for Sync.
func (a *Attacher) Republish(ctx context.Context, name string) error {
	va, err := a.current(ctx, name)
	if err != nil || va == nil {
		return err
	}
	if StateOf(va) == Attached && a.Publish != nil {
		if va, err = a.doubt(ctx, va, "the volume must be published again"); err != nil {
			return err
		}
	}
	return a.sync(ctx, va)
}

// current returns the VolumeAttachment to work on, or nil, with no stray publish left under its name.
func (a *Attacher) current(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	if err := a.check(); err != nil {
		return nil, err
	}
	va, err := a.CachedAttachment(name)
	switch {
	case preconditions.IsGone(err):
		va = nil
		a.writes.Forget("", name)
	case err != nil:
		return nil, fmt.Errorf("read VolumeAttachment %q: %w", name, err)
	case va != nil && va.Spec.Attacher != a.Driver:
		va = nil
	case a.writes.Behind(va):
		return nil, apierrors.NewConflict(storagev1.Resource("volumeattachments"), name, errors.New("the cache is behind this attacher's last write"))
	}
	if p, ok := a.publication(name); ok && RecordedNodeID(va) != p.nodeID {
		if va, err = a.undo(ctx, name); err != nil {
			return nil, err
		}
	}
	if va == nil {
		return nil, nil
	}
	return va, object.Check(va)
}

func (a *Attacher) sync(ctx context.Context, va *storagev1.VolumeAttachment) error {
	switch state := StateOf(va); {
	case state == Attached:
		return nil
	case va.DeletionTimestamp == nil:
		return a.attach(ctx, va)
	case state != Detached:
		return a.detach(ctx, va)
	case va.Status.Attached: // another finalizer holds it, and the status write of its detach is missing
		return a.wrote(FinishDetach(ctx, a.Attachments, va))
	}
	return nil
}

// wrote notes the result of a last write. If the object has moved on, its event brings the next Sync.
func (a *Attacher) wrote(va *storagev1.VolumeAttachment, err error) error {
	if a.writes.Record(va); movedOn(err) {
		return nil
	}
	return err
}

func (a *Attacher) check() error {
	switch {
	case a.Attachments == nil, a.Volumes == nil:
		return errors.New("the Attacher needs Attachments and Volumes")
	case a.CachedAttachment == nil, a.CachedVolume == nil, a.CachedCSINode == nil:
		return errors.New("the Attacher needs CachedAttachment, CachedVolume and CachedCSINode")
	case (a.Publish == nil) != (a.Unpublish == nil):
		return errors.New("the Attacher needs both Publish and Unpublish, or neither")
	case a.Timeout <= 0:
		return fmt.Errorf("the Attacher's Timeout must be positive, not %v", a.Timeout)
	}
	return csi.CheckDriverName(a.Driver)
}
