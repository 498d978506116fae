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

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// An Attacher is the part of a [Controller] that acts on one object, for a program that keeps informers
// and queues of its own. Such a program:
//
//  1. Calls [Attacher.Reconcile] for each VolumeAttachment that is added, is deleted or [NeedsSync], and
//     again after an error or [Result.RequeueAfter]. For a delete it calls [Attacher.OnDelete] first.
//  2. Calls [Attacher.ReleasePV] for each PersistentVolume that [NeedsRelease].
//  3. Sets Term under leader election.
//  4. Shows each node ID in [Result.GivenUp] to an operator.
//
// Set its fields once, and use one for each driver. Calls for different names may run at once. A second
// call for the same name, which a work queue never makes, fails as a conflict.
type Attacher struct {
	// Driver is the driver's name. Other drivers' VolumeAttachments are ignored.
	Driver string

	Attachments AttacherClient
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
	// RepairHandle is [Migration.RepairVolumeHandle], for [Attacher.Locate].
	RepairHandle func(driver, handle, nodeID string) (string, error)

	// PreparePublish and PrepareUnpublish read any Secret, build the driver's request, and return the
	// function that sends it. That function makes no API request, returns the driver's error as it
	// is, and may never be called. va may be the last copy of an object that is gone, and volume may
	// then have only its driver, handle and publish Secret. They must not change their arguments.
	// Leave both nil for a driver without the PUBLISH_UNPUBLISH_VOLUME capability.
	PreparePublish   func(ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.PersistentVolumeSpec, nodeID string) (PublishFunc, error)
	PrepareUnpublish func(ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, nodeID string) (UnpublishFunc, error)

	// Timeout and Term are those of each [preconditions.Call]. Term may be nil.
	Timeout time.Duration
	Term    *preconditions.Term

	// FollowUps is as for a [Controller].
	FollowUps []time.Duration

	memories     memories
	firstVersion firstVersion
}

// AttacherClient is the part of a VolumeAttachment client that needs the RBAC verbs get, list and patch.
type AttacherClient interface {
	Client
	preconditions.Lister[*storagev1.VolumeAttachmentList]
}

// A PublishFunc sends ControllerPublishVolume, and returns the response's publish_context.
type PublishFunc = func(ctx context.Context) (metadata map[string]string, err error)

// An UnpublishFunc sends ControllerUnpublishVolume.
type UnpublishFunc = func(ctx context.Context) error

// Reconcile attaches or detaches as the VolumeAttachment called name asks, makes any follow-up that
// is due, and records the outcome on the object. The result says what was done even if there is an error.
//
// A first attach takes three requests and a later one two. A detach takes one under a term. It takes two
// without one, or if the object was deleted before the term's first request or the term's first Reconcile of it.
//
// RBAC: get and patch on volumeattachments and persistentvolumes; patch on volumeattachments/status.
// With a Term, also list on volumeattachments.
func (a *Attacher) Reconcile(ctx context.Context, name string) (Result, error) {
	result, _, err := a.sync(ctx, name, force{})
	return result, err
}

// OnDelete takes the argument of an informer's DeleteFunc, as it is, for the next [Attacher.Reconcile] of
// that name. Only this event tells a delete that raced the finalizer, which is rolled back, from an
// operator's edits. Without it, the volume of an attached object that vanishes is put in [Result.GivenUp].
// A cache.DeletedFinalStateUnknown proves nothing: do not unwrap it.
func (a *Attacher) OnDelete(obj any) {
	if va, ok := obj.(*storagev1.VolumeAttachment); ok && object.Check(va) == nil {
		a.post(deletion{va: va})
	}
}

func (a *Attacher) post(d deletion) {
	if d.va.Spec.Attacher == a.Driver {
		a.memories.post(d)
	}
}

// ForcePublish is [Attacher.Reconcile] for a volume that the backend has lost: see [Compare]. It marks
// an attached VolumeAttachment as uncertain, so that any later sync finishes the work, and publishes
// to the node's present ID. It unpublishes nothing. For a terminating PersistentVolume it fails before
// any write.
//
// RBAC: as for Reconcile.
func (a *Attacher) ForcePublish(ctx context.Context, name string) (Result, error) {
	result, _, err := a.sync(ctx, name, force{publish: true})
	return result, err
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
	result, _, err := a.sync(ctx, va.Name, force{unpublish: va})
	return result, err
}

func (a *Attacher) followUps() []time.Duration {
	if a.FollowUps == nil {
		return []time.Duration{30 * time.Second, 2 * time.Minute, 10 * time.Minute}
	}
	return a.FollowUps
}

func (a *Attacher) check() error {
	switch {
	case a.Attachments == nil, a.Volumes == nil:
		return errors.New("the Attacher needs Attachments and Volumes")
	case a.CachedAttachment == nil, a.CachedVolume == nil, a.CachedCSINode == nil:
		return errors.New("the Attacher needs CachedAttachment, CachedVolume and CachedCSINode")
	case (a.PreparePublish == nil) != (a.PrepareUnpublish == nil):
		return errors.New("the Attacher needs both PreparePublish and PrepareUnpublish, or neither")
	case a.Timeout <= 0:
		return fmt.Errorf("the Attacher's Timeout must be positive, not %v", a.Timeout)
	}
	return cmp.Or(checkFollowUps(a.FollowUps), checkDriver(a.Driver))
}

func checkFollowUps(followUps []time.Duration) error {
	if len(followUps) > 0 && (followUps[0] <= 0 || !slices.IsSorted(followUps)) {
		return fmt.Errorf("FollowUps must be positive and rising, not %v", followUps)
	}
	return nil
}
