package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// An Attacher does the work of external-attacher around a driver's calls. Set its fields once, and
// use one for each driver. Calls for different names may run at once. A second call for the same
// name, which a work queue never makes, fails as a conflict.
type Attacher struct {
	// Driver is the driver's name. Other drivers' VolumeAttachments are ignored.
	Driver string

	Attachments Client
	Volumes     VolumeClient

	// These read from caches. A lister's Get method fits each.
	CachedAttachment func(name string) (*storagev1.VolumeAttachment, error)
	CachedVolume     func(name string) (*corev1.PersistentVolume, error)
	CachedCSINode    func(name string) (*storagev1.CSINode, error)
	// CachedAttachmentsOf returns the VolumeAttachments that name a PersistentVolume, from the same
	// cache as CachedAttachment. It may return others too. [Attacher.ReleasePV] needs it. Without
	// it, an unpublish takes account only of the VolumeAttachments that have been reconciled.
	CachedAttachmentsOf func(pv string) ([]*storagev1.VolumeAttachment, error)

	// Translate, if set, returns the CSI form of a migrated in-tree volume, and any other volume as
	// it is. An inline volume comes as a PersistentVolume with no name. It must not change pv.
	Translate func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)

	// PreparePublish and PrepareUnpublish read any Secret, build the driver's request, and return the
	// function that sends it. That function makes no API request, returns the driver's error as it
	// is, and may never be called. va may be the last copy of an object that is gone, and volume may
	// then have only its driver, handle and publish Secret. They must not change their arguments.
	PreparePublish   func(ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.PersistentVolumeSpec, nodeID string) (PublishFunc, error)
	PrepareUnpublish func(ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, nodeID string) (UnpublishFunc, error)

	// Publish and Unpublish are for a driver that needs no Secret. Prefer PreparePublish and
	// PrepareUnpublish for any other: time spent here counts against Timeout. Leave all four nil for a
	// driver without the PUBLISH_UNPUBLISH_VOLUME capability.
	Publish   func(ctx context.Context, volume *corev1.PersistentVolumeSpec, nodeID string) (metadata map[string]string, err error)
	Unpublish func(ctx context.Context, volume *corev1.CSIPersistentVolumeSource, nodeID string) error

	// Timeout and Term are those of each [preconditions.Call]. Term may be nil.
	Timeout time.Duration
	Term    *preconditions.Term

	// FollowUps are the times after a call at which it is repeated, in rising order, if the opposite
	// call may still land: one that timed out in the ten minutes before, or a previous leader's.
	// Nil means 30 seconds, 2 minutes and 10 minutes. An empty slice turns follow-ups off.
	FollowUps []time.Duration

	writes   preconditions.Writes
	memories memories
	floor    floor
}

// A PublishFunc sends ControllerPublishVolume, and returns the reply's publish_context.
type PublishFunc = func(ctx context.Context) (metadata map[string]string, err error)

// An UnpublishFunc sends ControllerUnpublishVolume.
type UnpublishFunc = func(ctx context.Context) error

// Reconcile attaches or detaches as the VolumeAttachment called name asks, makes any follow-up that
// is due, and records the outcome on the object. Call it when one is added or deleted, when
// [NeedsSync] says so, after [Result.RequeueAfter], and with backoff after an error. The result says
// what was done even if there is an error.
//
// A first attach takes three requests and a later one two. A detach takes one under a term, and
// two without one or if the object was deleted before this term's first request.
//
// RBAC: get and patch on volumeattachments and persistentvolumes; patch on volumeattachments/status.
// With a Term, also list on volumeattachments.
func (a *Attacher) Reconcile(ctx context.Context, name string) (Result, error) {
	return a.sync(ctx, name, request{})
}

// Sync is [Attacher.Reconcile] without its result. Prefer Reconcile, which says when a follow-up is due
// and which node IDs were given up on.
func (a *Attacher) Sync(ctx context.Context, name string) error {
	_, err := a.Reconcile(ctx, name)
	return err
}

// ForcePublish is [Attacher.Reconcile] for a volume that the backend has lost: see [Compare]. It marks
// an attached VolumeAttachment as uncertain, so that any later sync finishes the work, and publishes
// to the node's present ID. Only if the driver answers FailedPrecondition does it unpublish from the
// node's earlier IDs and publish again. For a terminating PersistentVolume it fails before any write.
//
// RBAC: as for Reconcile.
func (a *Attacher) ForcePublish(ctx context.Context, name string) (Result, error) {
	return a.sync(ctx, name, request{forcePublish: true})
}

// Republish is [Attacher.ForcePublish] without its result. Prefer ForcePublish.
func (a *Attacher) Republish(ctx context.Context, name string) error {
	_, err := a.ForcePublish(ctx, name)
	return err
}

// ForceUnpublish is [Attacher.Reconcile] for a volume that must be detached, whatever this process
// remembers: see [Compare]. va may be terminating without the finalizer, or the last copy of an
// object that is gone. It unpublishes from each node ID on va, and from the node's present one. If a
// VolumeAttachment of that name is wanted, it sends nothing and is [preconditions.IsSuperseded].
//
// RBAC: as for Reconcile.
func (a *Attacher) ForceUnpublish(ctx context.Context, va *storagev1.VolumeAttachment) (Result, error) {
	if err := cmp.Or(a.check(), object.Check(va)); err != nil {
		return Result{}, err
	}
	if va.Spec.Attacher != a.Driver {
		owner := va.Spec.Attacher
		return Result{}, fmt.Errorf("%s belongs to the driver %q, not %q", object.Describe(va), owner, a.Driver)
	}
	return a.sync(ctx, va.Name, request{forceUnpublish: va})
}

func (a *Attacher) callsDriver() bool { return a.Publish != nil || a.PreparePublish != nil }

func (a *Attacher) check() error {
	switch {
	case a == nil:
		return errors.New("the Attacher is nil")
	case a.Attachments == nil, a.Volumes == nil:
		return errors.New("the Attacher needs Attachments and Volumes")
	case a.CachedAttachment == nil, a.CachedVolume == nil, a.CachedCSINode == nil:
		return errors.New("the Attacher needs CachedAttachment, CachedVolume and CachedCSINode")
	case a.Publish != nil && a.PreparePublish != nil, a.Unpublish != nil && a.PrepareUnpublish != nil:
		return errors.New("the Attacher has both a call and its Prepare function")
	case a.callsDriver() != (a.Unpublish != nil || a.PrepareUnpublish != nil):
		return errors.New("the Attacher needs both Publish and Unpublish, or neither")
	case a.Timeout <= 0:
		return fmt.Errorf("the Attacher's Timeout must be positive, not %v", a.Timeout)
	case len(a.FollowUps) > 0 && (a.FollowUps[0] <= 0 || !slices.IsSorted(a.FollowUps)):
		return fmt.Errorf("the Attacher's FollowUps must be positive and rising, not %v", a.FollowUps)
	}
	return csi.CheckDriverName(a.Driver)
}
