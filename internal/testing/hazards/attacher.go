package hazards

import (
	"context"
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// Attacher plays the races on the attacher's side.
func Attacher(t *testing.T, c Cluster) {
	ctx := t.Context()
	vas := c.Subject.StorageV1().VolumeAttachments()
	run := attachRunner(t, c)
	errTimeout := fixture.StatusError(drivererr.DeadlineExceeded)

	run("the object vanishes before the status write", func(_ *testing.T, r *AttachRig) {
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name) }
		r.Sync(r.Attacher()) // it rolls back a publish that no VolumeAttachment records
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("the object and its PV vanish after the status write", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		a.OnDelete(r.RemoveInARace())
		fixture.Remove(r.PVs, r.Volume)
		r.Sync(a) // the event has the handle and the node ID
		r.Sync(a) // and unpublishes only once
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("the object vanishes under a publish that times out", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Err = errTimeout
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name) }
		fails(t, r.Try(a), saying("DeadlineExceeded"))
		r.Err = nil
		r.Sync(a) // the rollback timed out too, so it is retried
		r.Expect(Calls{"publish m1", "unpublish m1", "unpublish m1"}, PublishedTo{})
	})
	run("a rollback spares a new object that is attached", func(_ *testing.T, r *AttachRig) {
		r.DuringCall = func() {
			fixture.Remove(r.VAs, r.Name)
			r.Create()
			r.Sync(r.Attacher()) // another leader attaches the new object
		}
		r.Sync(r.Attacher())
		r.Expect(Calls{"publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("a new object that has not started takes the publish over", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.DuringCall = func() {
			fixture.Remove(r.VAs, r.Name)
			r.Create()
		}
		fails(t, r.Try(a), preconditions.IsReplaced)
		r.Sync(a)
		r.Expect(Calls{"publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("that new object is deleted before it starts", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.DuringCall = func() {
			fixture.Remove(r.VAs, r.Name)
			r.Create()
		}
		fails(t, r.Try(a), preconditions.IsReplaced)
		fixture.Delete(r.VAs, r.Name) // it has no finalizer yet, so it goes at once
		r.Sync(a)
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("a publish lands after another attacher's unpublish", func(_ *testing.T, r *AttachRig) {
		fixture.Patch(r.VAs, r.Name, `{"metadata":{"finalizers":["example.com/other"]}}`)
		r.DuringCall = func() {
			fixture.Delete(r.VAs, r.Name)
			r.Sync(r.Attacher()) // another leader finishes the detach
		}
		r.Sync(r.Attacher()) // its publish lands after that, so it unpublishes again
		r.Expect(Calls{"publish m1", "unpublish m1", "unpublish m1"}, PublishedTo{})
	})
	run("an old leader's attached write meets a new object", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginPublish(ctx, vas, r.VA(), r.Source(), "m1"))
		fixture.Remove(r.VAs, r.Name)
		r.Create()
		fixture.Must(attach.BeginPublish(ctx, vas, r.VA(), r.Source(), "m1")) // the new leader
		fails(t, fixture.ErrorOf(attach.FinishAttach(ctx, vas, begun, nil)), preconditions.IsReplaced)
		equal(t, "attached", r.VA().Status.Attached, false)
	})
	run("the object is deleted, or moves to another machine, under a publish", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginPublish(ctx, vas, r.VA(), r.Source(), "m1"))
		r.Register("m2")
		r.Sync(r.Attacher()) // another leader attaches it to m2
		_, err := attach.FinishAttach(ctx, vas, begun, map[string]string{"device": "m1"})
		fails(t, err, preconditions.IsSuperseded)

		begun = fixture.Must(attach.BeginPublish(ctx, vas, r.VA(), r.Source(), "m2"))
		fixture.Delete(r.VAs, r.Name)
		_, err = attach.FinishAttach(ctx, vas, begun, nil)
		fails(t, err, preconditions.IsSuperseded)
		equal(t, "the metadata", r.VA().Status.AttachmentMetadata, map[string]string{"device": "m2"})
	})
	run("an old leader's error meets another's success", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginPublish(ctx, vas, r.VA(), r.Source(), "m1"))
		r.Sync(r.Attacher())
		fails(t, fixture.ErrorOf(attach.FailAttach(ctx, vas, begun, errTimeout)), preconditions.IsSuperseded)
	})
	run("a frozen leader retries a detach from its cache", func(t *testing.T, r *AttachRig) {
		old := r.terminating()
		r.Sync(r.Attacher()) // the new leader detaches
		r.Create()
		r.Sync(r.Attacher())    // and attaches again
		r.Sync(r.frozenAt(old)) // the old leader wakes up
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m1"}, PublishedTo{"m1"})

		// The old leader cannot record a result on the new object either.
		_, err := attach.FinishDetach(ctx, vas, old)
		fails(t, err, preconditions.IsReplaced)
		_, err = attach.MarkUncertainOnDetachError(ctx, vas, old, errTimeout)
		fails(t, err, preconditions.IsReplaced)
		equal(t, "the new object", attach.StateOf(r.VA()), attach.Attached)
		equal(t, "its finalizers", r.VA().Finalizers, []string{fixture.Finalizer})
	})
	run("the node is replaced before the detach", func(_ *testing.T, r *AttachRig) {
		r.Sync(r.Attacher())
		r.Register("m2")
		r.Sync(r.Attacher()) // a new node ID is no request to move the volume
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher()) // it unpublishes from the recorded node ID too
		r.Expect(Calls{"publish m1", "unpublish m2", "unpublish m1"}, PublishedTo{})
	})
	run("the node is replaced under an unfinished attach", func(t *testing.T, r *AttachRig) {
		r.Exclusive = true
		r.Err = errTimeout
		fails(t, r.Try(r.Attacher()), saying("DeadlineExceeded"))
		r.Register("m2")
		r.Err = nil
		fails(t, r.Try(r.Attacher()), saying("FailedPrecondition")) // a refusal is no request to detach
		equal(t, "the earlier IDs", r.earlierIDs(), []string{"m1"})
		r.Expect(Calls{"publish m1", "publish m2"}, PublishedTo{"m1"})

		r.Calls = nil
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		r.Create()
		r.Sync(r.Attacher())
		r.Expect(Calls{"unpublish m2", "unpublish m1", "publish m2"}, PublishedTo{"m2"})
	})
	run("a republish that fails is finished by the next leader", func(t *testing.T, r *AttachRig) {
		r.Sync(r.Attacher())
		r.Err = errTimeout
		fails(t, r.Force(r.Attacher()), saying("DeadlineExceeded"))
		equal(t, "the state", attach.StateOf(r.VA()), attach.Uncertain)
		r.Err = nil
		r.Sync(r.Attacher())
		r.Expect(Calls{"publish m1", "publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("other controllers' finalizers change under a stale cache", func(t *testing.T, r *AttachRig) {
		pvs := c.Subject.CoreV1().PersistentVolumes()
		stale := fixture.Patch(r.PVs, r.Volume, `{"metadata":{"finalizers":["example.com/gone"]}}`)
		fixture.Patch(r.PVs, r.Volume, `{"metadata":{"finalizers":["example.com/new"]}}`)
		for range 2 {
			ok(t, fixture.ErrorOf(attach.ProtectPV(ctx, pvs, stale, fixture.Driver)))
		}
		pv := fixture.Get(r.PVs, r.Volume)
		equal(t, "the PV's finalizers", pv.Finalizers, []string{"example.com/new", fixture.Finalizer})

		frozen := r.frozenAt(r.VA())
		fixture.Patch(r.VAs, r.Name, `{"metadata":{"finalizers":["example.com/new"]}}`)
		fails(t, r.Try(frozen), preconditions.IsStale)
		r.terminating()
		r.Sync(r.Attacher())
		equal(t, "the finalizers after the detach", r.VA().Finalizers, []string{"example.com/new"})
		equal(t, "the status", r.VA().Status, storagev1.VolumeAttachmentStatus{})
	})
	run("a driver's error is too long for the server", func(t *testing.T, r *AttachRig) {
		r.Err = errors.New("start " + strings.Repeat("\xff\u00e9<", 700) + " cause")
		fails(t, r.Try(r.Attacher()), saying("cause"))
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Try(r.Attacher()), saying("cause"))
		for _, recorded := range []*storagev1.VolumeError{r.VA().Status.AttachError, r.VA().Status.DetachError} {
			records(t, recorded, "start")
			equal(t, "it ends with the cause", strings.HasSuffix(recorded.Message, "cause"), true)
		}
	})
	run("a terminating PV is released only after a live list", func(t *testing.T, r *AttachRig) {
		release := func() bool {
			candidates := []*corev1.PersistentVolume{fixture.Get(r.PVs, r.Volume)}
			ok(t, attach.ReleasePVs(ctx, c.Subject.CoreV1().PersistentVolumes(), vas, candidates, fixture.Driver))
			return !attach.NeedsRelease(fixture.Get(r.PVs, r.Volume), fixture.Driver)
		}
		r.terminating()
		fixture.Delete(r.PVs, r.Volume)
		equal(t, "released while attached", release(), false)
		r.Sync(r.Attacher()) // the detach
		r.Create()
		a := r.Attacher()
		a.PreparePublish = readsASecret
		fails(t, r.Try(a), saying("is being deleted"))
		fixture.Delete(r.VAs, r.Name)
		equal(t, "released afterwards", release(), true)
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("the cache shows our own half-finished write", func(t *testing.T, r *AttachRig) {
		var halfway *storagev1.VolumeAttachment
		r.DuringCall = func() { halfway = r.VA() }
		r.Sync(r.Attacher())
		fails(t, r.Try(r.frozenAt(halfway)), preconditions.IsStale)
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
	run("a detach fails with a final code", func(t *testing.T, r *AttachRig) {
		r.terminating()
		r.Err = fixture.StatusError(drivererr.NotFound)
		fails(t, r.Try(r.Attacher()), saying("NotFound"))
		equal(t, "the state", attach.StateOf(r.VA()), attach.Uncertain)
		equal(t, "status.attached", r.VA().Status.Attached, true)
	})
	run("the Node and CSINode are gone before the detach", func(t *testing.T, r *AttachRig) {
		r.terminating()
		fixture.Delete(c.Admin.StorageV1().CSINodes(), r.Volume)
		fixture.Delete(c.Admin.CoreV1().Nodes(), r.Volume)
		r.Sync(r.Attacher())
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
		equal(t, "gone", r.VA() == nil, true)
	})
	run("the object is missing from a lagging cache", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		a.CachedAttachment = r.frozenAt(nil).CachedAttachment
		r.Sync(a)
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
}

func readsASecret(context.Context, *storagev1.VolumeAttachment, *corev1.PersistentVolumeSpec, string) (attach.PublishFunc, error) {
	return nil, errors.New("the Secret was read")
}
