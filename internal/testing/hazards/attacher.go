package hazards

import (
	"errors"
	"slices"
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
	ctx, vas := t.Context(), c.Subject.StorageV1().VolumeAttachments()
	run := func(name string, play func(*testing.T, *AttachRig)) {
		t.Run(name, func(t *testing.T) { play(t, NewAttachRig(t, c)) })
	}
	errTimeout := fixture.StatusError(drivererr.DeadlineExceeded)

	run("the object vanishes before the status write", func(_ *testing.T, r *AttachRig) {
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name) }
		r.Sync(r.Attacher())
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("the object and its volume vanish after the status write", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Remove(r.VAs, r.Name)
		fixture.Remove(r.PVs, r.Volume)
		r.Sync(a)
		r.Sync(a)
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("the object vanishes under a publish that times out", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Err, r.DuringCall = errTimeout, func() { fixture.Remove(r.VAs, r.Name) }
		fails(t, a.Sync(ctx, r.Name), saying("DeadlineExceeded"))
		r.Err = nil
		r.Sync(a)
		r.Expect("[publish m1 unpublish m1 unpublish m1]", "[]")
	})
	run("undoing a publish spares an attached successor", func(_ *testing.T, r *AttachRig) {
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name); r.Create(); r.Sync(r.Attacher()) }
		r.Sync(r.Attacher())
		r.Expect("[publish m1 publish m1]", "[m1]")
	})
	run("a successor that has not started takes the publish over", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name); r.Create() }
		fails(t, a.Sync(ctx, r.Name), preconditions.IsReplaced)
		r.Sync(a)
		r.Expect("[publish m1 publish m1]", "[m1]")
	})
	run("that successor is deleted before it starts", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name); r.Create() }
		fails(t, a.Sync(ctx, r.Name), preconditions.IsReplaced)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("a publish lands after another attacher's unpublish", func(_ *testing.T, r *AttachRig) {
		fixture.Patch(r.VAs, r.Name, `{"metadata":{"finalizers":["example.com/other"]}}`)
		r.DuringCall = func() { fixture.Delete(r.VAs, r.Name); r.Sync(r.Attacher()) }
		r.Sync(r.Attacher())
		r.Expect("[publish m1 unpublish m1 unpublish m1]", "[]")
	})
	run("an old leader's attached write meets a new object", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginAttach(ctx, vas, r.VA(), "m1"))
		fixture.Remove(r.VAs, r.Name)
		r.Create()
		fixture.Must(attach.BeginAttach(ctx, vas, r.VA(), "m1"))
		fails(t, fixture.ErrorOf(attach.FinishAttach(ctx, vas, begun, nil)), preconditions.IsReplaced)
		shows(t, "attached", r.VA().Status.Attached, "false")
	})
	run("the object is deleted, or moves to another machine, under a publish", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginAttach(ctx, vas, r.VA(), "m1"))
		r.Register("m2")
		r.Sync(r.Attacher())
		fails(t, fixture.ErrorOf(attach.FinishAttach(ctx, vas, begun, map[string]string{"device": "m1"})), preconditions.IsSuperseded)

		begun = fixture.Must(attach.BeginAttach(ctx, vas, r.VA(), "m2"))
		fixture.Delete(r.VAs, r.Name)
		fails(t, fixture.ErrorOf(attach.FinishAttach(ctx, vas, begun, nil)), preconditions.IsSuperseded)
		shows(t, "the metadata", r.VA().Status.AttachmentMetadata, "map[device:m2]")
	})
	run("an old leader's error meets another's success", func(t *testing.T, r *AttachRig) {
		begun := fixture.Must(attach.BeginAttach(ctx, vas, r.VA(), "m1"))
		r.Sync(r.Attacher())
		fails(t, fixture.ErrorOf(attach.FailAttach(ctx, vas, begun, errTimeout)), preconditions.IsSuperseded)
	})
	run("a frozen leader retries a detach from its cache", func(t *testing.T, r *AttachRig) {
		old := r.terminating()
		r.Sync(r.Attacher())
		r.Create()
		r.Sync(r.Attacher())
		r.Sync(r.frozenAt(old))
		r.Expect("[publish m1 unpublish m1 publish m1]", "[m1]")

		fails(t, fixture.ErrorOf(attach.FinishDetach(ctx, vas, old)), preconditions.IsReplaced)
		fails(t, fixture.ErrorOf(attach.MarkUncertainOnDetachError(ctx, vas, old, errTimeout)), preconditions.IsReplaced)
		shows(t, "the new object", attach.StateOf(r.VA()), "attached")
		shows(t, "its finalizers", r.VA().Finalizers, "["+fixture.Finalizer+"]")
	})
	run("the node is replaced before the detach", func(_ *testing.T, r *AttachRig) {
		r.Sync(r.Attacher())
		r.Register("m2")
		r.Sync(r.Attacher())
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("the node is replaced under an unfinished attach", func(t *testing.T, r *AttachRig) {
		r.Exclusive, r.Err = true, errTimeout
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("DeadlineExceeded"))
		r.Register("m2")
		fails(t, fixture.ErrorOf(attach.BeginAttach(ctx, vas, r.VA(), "m2")), saying(`owes an unpublish from "m1"`))

		r.Err, r.Refuse["unpublish m1"] = nil, errTimeout
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("FailedPrecondition"))
		shows(t, "the earlier IDs after a failed unpublish", r.earlierIDs(), "[m1]")

		r.Calls, r.Refuse = nil, nil
		r.Sync(r.Attacher()) // nothing ever reported m1 as attached, so it may be rolled back
		r.Expect("[publish m2 unpublish m1 publish m2]", "[m2]")
		shows(t, "the status", r.VA().Status, "{true map[device:m2] nil nil}")
		shows(t, "the earlier IDs", r.earlierIDs(), "[]")
	})
	run("a republish that fails is finished by the next leader", func(t *testing.T, r *AttachRig) {
		r.Sync(r.Attacher())
		r.Err = errTimeout
		fails(t, r.Attacher().Republish(ctx, r.Name), saying("DeadlineExceeded"))
		shows(t, "the state", attach.StateOf(r.VA()), "uncertain")
		r.Err = nil
		r.Sync(r.Attacher())
		r.Expect("[publish m1 publish m1 publish m1]", "[m1]")
	})
	run("other controllers' finalizers change under a stale cache", func(t *testing.T, r *AttachRig) {
		pvs := c.Subject.CoreV1().PersistentVolumes()
		stale := fixture.Patch(r.PVs, r.Volume, `{"metadata":{"finalizers":["example.com/gone"]}}`)
		fixture.Patch(r.PVs, r.Volume, `{"metadata":{"finalizers":["example.com/new"]}}`)
		for range 2 {
			ok(t, fixture.ErrorOf(attach.ProtectPV(ctx, pvs, stale, fixture.Driver)))
		}
		shows(t, "the volume's finalizers", fixture.Get(r.PVs, r.Volume).Finalizers, "[example.com/new "+fixture.Finalizer+"]")

		frozen := r.frozenAt(r.VA())
		fixture.Patch(r.VAs, r.Name, `{"metadata":{"finalizers":["example.com/new"]}}`)
		fails(t, frozen.Sync(ctx, r.Name), preconditions.IsStale)
		r.terminating()
		r.Sync(r.Attacher())
		shows(t, "the finalizers after the detach", r.VA().Finalizers, "[example.com/new]")
		shows(t, "the status", r.VA().Status, "{false map[] nil nil}")
	})
	run("a driver's error is too long for the server", func(t *testing.T, r *AttachRig) {
		r.Err = errors.New("start " + strings.Repeat("\xff\u00e9<", 700) + " cause")
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("cause"))
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("cause"))
		for _, recorded := range []*storagev1.VolumeError{r.VA().Status.AttachError, r.VA().Status.DetachError} {
			shows(t, "recorded", recorded != nil && strings.Contains(recorded.Message, "start") && strings.HasSuffix(recorded.Message, "cause"), "true")
		}
	})
	run("a terminating volume is released only on a live view", func(t *testing.T, r *AttachRig) {
		release := func() bool {
			ok(t, attach.ReleasePVs(ctx, c.Subject.CoreV1().PersistentVolumes(), vas, []*corev1.PersistentVolume{fixture.Get(r.PVs, r.Volume)}, fixture.Driver))
			return !attach.NeedsRelease(fixture.Get(r.PVs, r.Volume), fixture.Driver)
		}
		r.terminating()
		fixture.Delete(r.PVs, r.Volume)
		shows(t, "released while attached", release(), "false")
		r.Sync(r.Attacher())
		r.Create()
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("is being deleted"))
		fixture.Delete(r.VAs, r.Name)
		shows(t, "released afterwards", release(), "true")
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("the cache shows our own half-finished write", func(t *testing.T, r *AttachRig) {
		var halfway *storagev1.VolumeAttachment
		r.DuringCall = func() { halfway = r.VA() }
		r.Sync(r.Attacher())
		fails(t, r.frozenAt(halfway).Sync(ctx, r.Name), preconditions.IsStale)
		r.Expect("[publish m1]", "[m1]")
	})
	run("a detach fails with a final code", func(t *testing.T, r *AttachRig) {
		r.terminating()
		r.Err = fixture.StatusError(drivererr.NotFound)
		fails(t, r.Attacher().Sync(ctx, r.Name), saying("NotFound"))
		shows(t, "the state", attach.StateOf(r.VA()), "uncertain")
		shows(t, "status.attached", r.VA().Status.Attached, "true")
	})
	run("the Node and CSINode are gone before the detach", func(t *testing.T, r *AttachRig) {
		r.terminating()
		fixture.Delete(c.Admin.StorageV1().CSINodes(), r.Volume)
		fixture.Delete(c.Admin.CoreV1().Nodes(), r.Volume)
		r.Sync(r.Attacher())
		r.Expect("[publish m1 unpublish m1]", "[]")
		shows(t, "gone", r.VA() == nil, "true")
	})
	run("the object is missing from a lagging cache", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		a.CachedAttachment = r.frozenAt(nil).CachedAttachment
		r.Sync(a)
		r.Expect("[publish m1]", "[m1]")
	})
}

func listed(node *corev1.Node, volume string) bool {
	return slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool {
		return string(v.Name) == "kubernetes.io/csi/"+fixture.Driver+"^"+volume
	})
}
