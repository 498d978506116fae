package hazards

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// Fork plays what a fork of external-attacher needs beyond an attach and a detach.
func Fork(t *testing.T, c Cluster) {
	ctx := t.Context()
	run := attachRunner(t, c)
	const heldByAnother = `{"metadata":{"finalizers":["example.com/other"]}}`
	errDead := errors.New("the machine does not answer")
	unpublishM1, unpublishM2 := Unpublish("m1", attach.Terminating), Unpublish("m2", attach.Terminating)

	run("a result says what was done, or why nothing was", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		equal(t, "an attach", r.Reconcile(a), Attached)
		equal(t, "a resync", r.Reconcile(a), AlreadyAttached)
		fixture.Delete(r.VAs, r.Name)
		r.Refuse["unpublish m1"] = errDead
		equal(t, "a failure", r.Reconcile(a), FailedAt(unpublishM1))
		r.Refuse = nil
		equal(t, "a detach", r.Reconcile(a), Detached)
		equal(t, "its delete event", r.Reconcile(a), NoObject)
	})
	run("an earlier node ID is tried ten times and holds up nothing", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Register("m2")
		ok(t, r.Force(a))
		r.Refuse["unpublish m1"] = errDead
		fixture.Delete(r.VAs, r.Name)
		equal(t, "the detach", r.Reconcile(a),
			Did(unpublishM2, unpublishM1.Failing(), MarkDetached).AgainIn(time.Second))
		for range 8 {
			equal(t, "a retry", r.Reconcile(a), FailedAt(unpublishM1))
		}
		equal(t, "the last retry", r.Reconcile(a), Did(unpublishM1.Failing()).GivingUpOn("m1"))
		equal(t, "afterwards", r.Reconcile(a), NoObject)
	})
	run("a new object takes over an earlier node ID that is still failing", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Refuse["publish m1"], r.Refuse["unpublish m1"] = errDead, errDead
		fails(t, r.Try(a), saying("does not answer"))
		fixture.Remove(r.VAs, r.Name)
		equal(t, "the rollback", r.Reconcile(a), FailedAt(Unpublish("m1", attach.RollBack)))
		r.Register("m2")
		r.Create()
		r.Sync(a)
		r.Sync(a) // m1 may be this very machine, so it now waits for the detach
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m2"}, PublishedTo{"m2"})
		equal(t, "the earlier IDs", r.earlierIDs(), []string{"m1"})
	})
	run("the present node ID must succeed, and no other is tried before it has", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Register("m2")
		r.Refuse["unpublish m2"] = fixture.StatusError(fixture.Internal)
		fixture.Delete(r.VAs, r.Name)
		for range 12 {
			equal(t, "a try", r.Reconcile(a), FailedAt(unpublishM2))
		}
	})
	run("the only node ID is never given up on", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.terminating()
		r.Refuse["unpublish m1"] = fixture.StatusError(drivererr.NotFound)
		for range 12 {
			equal(t, "a try", r.Reconcile(a), FailedAt(unpublishM1))
		}
		equal(t, "the state", attach.StateOf(r.VA()), attach.Uncertain)
	})
	run("the publish Secret does not exist", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		a.PreparePublish = func(
			ctx context.Context, va *storagev1.VolumeAttachment, _ *corev1.PersistentVolumeSpec, _ string,
		) (attach.PublishFunc, error) {
			equal(t, "the hook's object", va.Name, r.Name)
			_, err := c.Admin.CoreV1().Secrets(fixture.Namespace).Get(ctx, "missing", metav1.GetOptions{})
			return nil, err
		}
		err := r.Try(a)
		fails(t, err, preconditions.IsNotSent)
		equal(t, "IsGone of the Secret's NotFound", preconditions.IsGone(err), false)
		records(t, r.VA().Status.AttachError, `the driver was not called: secrets "missing" not found`)
		equal(t, "the PV has the finalizer", r.hasFinalizer(r.Volume), false)
		fixture.Delete(r.VAs, r.Name)
		equal(t, "gone", r.VA() == nil, true)
		r.Sync(a)
		r.Expect(Calls{}, PublishedTo{})
	})
	run("a PV is released from the cache", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		var cache []*storagev1.VolumeAttachment
		a.CachedAttachmentsOf = func(string) ([]*storagev1.VolumeAttachment, error) { return cache, nil }
		release := func() Outcome { return OutcomeOf(a.ReleasePV(ctx, r.Volume)) }
		r.Sync(a)
		equal(t, "a live PV", release(), Outcome{Idle: "it is not being deleted, or does not have the finalizer"})
		fixture.Delete(r.PVs, r.Volume)
		equal(t, "under a lagging cache", release(),
			Outcome{Idle: "an attach has begun that the cache does not show", RequeueAfter: time.Second})
		cache = append(cache, r.VA())
		equal(t, "while attached", release(), Outcome{Idle: fmt.Sprintf("VolumeAttachment %q names it", r.Name)})

		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)
		cache = nil
		equal(t, "after the detach", release(), Did(Step{Action: attach.ReleaseVolume, Reason: attach.Terminating}))
		equal(t, "still held", attach.NeedsRelease(fixture.Get(r.PVs, r.Volume), fixture.Driver), false)
	})
	run("a migration is rolled back", func(t *testing.T, r *AttachRig) { // A36
		a := r.Attacher()
		a.CachedAttachmentsOf = func(string) ([]*storagev1.VolumeAttachment, error) { return nil, nil }
		name := r.inTreeVolume().Name
		fixture.Must(attach.ProtectPV(ctx, r.PVs, fixture.Get(r.PVs, name), fixture.Driver))
		ok(t, fixture.ErrorOf(a.ReleasePV(ctx, name)))
		equal(t, "held while it is migrated", r.hasFinalizer(name), true)
		fixture.Patch(r.PVs, name, `{"metadata":{"annotations":null}}`)
		ok(t, fixture.ErrorOf(a.ReleasePV(ctx, name)))
		equal(t, "held afterwards", r.hasFinalizer(name), false)
	})
	run("the backend lists a migrated volume under its repaired handle", func(t *testing.T, r *AttachRig) { // A31
		const handle = "projects/UNSPECIFIED/zones/z/disks/pd"
		a := r.Attacher()
		a.Translate = func(*corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
			return &corev1.PersistentVolume{Spec: fixture.VolumeSpec(handle)}, nil
		}
		r.Name = attach.Name(fixture.Driver, handle, r.Volume)
		fixture.Attachment(c.Admin, r.Name, r.inTreeVolume().Name, r.Volume)
		r.Sync(a)
		isLost := func(nodeIDs ...string) bool {
			listed := map[string][]string{"projects/of-m1/zones/z/disks/pd": nodeIDs}
			lost, _ := attach.Compare([]*storagev1.VolumeAttachment{r.VA()}, listed, a.Locate)
			return len(lost) > 0
		}
		equal(t, "lost, with no way to repair the handle", isLost("m1"), false)
		a.RepairHandle = func(_, handle, nodeID string) (string, error) {
			return strings.Replace(handle, "UNSPECIFIED", "of-"+nodeID, 1), nil
		}
		equal(t, "lost while it is listed", isLost("m1"), false)
		equal(t, "lost while it is not", isLost(), true)
	})
	run("the backend lists a volume that is detached", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		fixture.Patch(r.VAs, r.Name, heldByAnother)
		r.terminating()
		r.Sync(a)
		equal(t, "after the detach", r.compare(a), drift{})
		r.Backend("m1", true)
		equal(t, "after a late publish", r.compare(a), drift{Lingering: 1})
		repair := OutcomeOf(r.Attacher().ForceUnpublish(ctx, r.VA()))
		equal(t, "the repair", repair, Did(Unpublish("m1", attach.Forced)))
		r.Expect(Calls{"publish m1", "unpublish m1", "unpublish m1"}, PublishedTo{})
	})
	run("but not one whose finalizer an operator has removed", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Patch(r.VAs, r.Name, heldByAnother)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)
		equal(t, "while it is listed", r.compare(a), drift{})
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})

		r.Backend("m1", false)
		equal(t, "once the operator has detached it", r.compare(a), drift{Lingering: 1})
		ok(t, fixture.ErrorOf(a.ForceUnpublish(ctx, r.VA())))
		equal(t, "status.attached", r.VA().Status.Attached, false)
	})
	run("the backend does not list a volume that is attached", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		equal(t, "before the attach", r.compare(a), drift{})
		r.Sync(a)
		equal(t, "after it", r.compare(a), drift{})
		r.Backend("m1", false)
		equal(t, "after a late unpublish", r.compare(a), drift{Lost: 1})
		repair := OutcomeOf(a.ForcePublish(ctx, r.Name))
		equal(t, "the repair", repair, Did(Publish("m1", attach.Forced), MarkAttached))
	})
	run("a forced unpublish needs no object and no memory, but spares a wanted one", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		last := r.VA()
		fixture.Remove(r.VAs, r.Name)
		r.Create()
		fails(t, fixture.ErrorOf(r.frozenAt(nil).ForceUnpublish(ctx, last)), preconditions.IsSuperseded)
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})

		fixture.Delete(r.VAs, r.Name)
		fixture.Remove(r.PVs, r.Volume)
		ok(t, fixture.ErrorOf(r.Attacher().ForceUnpublish(ctx, last)))
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("a migrated in-tree volume is translated, inline too", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		inTree := r.inTreeVolume()
		var translated []string
		a.Translate = func(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
			translated = append(translated, pv.Name)
			return &corev1.PersistentVolume{Spec: fixture.VolumeSpec("pd")}, nil
		}
		r.Name = attach.Name(fixture.Driver, "pd", r.Volume)
		fixture.Attachment(c.Admin, r.Name, inTree.Name, r.Volume)
		r.Sync(a)
		equal(t, "the stored PV is protected", r.hasFinalizer(inTree.Name), true)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)

		inline := &corev1.PersistentVolume{Spec: fixture.VolumeSpec("pd")}
		inline.Spec.Capacity = nil
		r.Name = fixture.Must(attach.Create(ctx, r.VAs, inline, r.Volume)).Name
		r.Sync(a)
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m1"}, PublishedTo{"m1"})
		equal(t, "the names that the hook saw", slices.Compact(translated), []string{inTree.Name, ""})
	})
}

// inTreeVolume creates a PV that is migrated to the driver.
func (r *AttachRig) inTreeVolume() *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: fixture.Named(r.Volume + "-in-tree"), Spec: fixture.VolumeSpec("")}
	pv.Annotations = map[string]string{"pv.kubernetes.io/migrated-to": fixture.Driver}
	pv.Spec.CSI = nil
	pv.Spec.GCEPersistentDisk = &corev1.GCEPersistentDiskVolumeSource{PDName: "pd"}
	return fixture.Must(r.PVs.Create(r.T.Context(), pv, metav1.CreateOptions{}))
}

// hasFinalizer reports whether a PV has the attacher's finalizer.
func (r *AttachRig) hasFinalizer(pv string) bool {
	return slices.Contains(fixture.Get(r.PVs, pv).Finalizers, fixture.Finalizer)
}

// A drift counts what attach.Compare finds.
type drift struct{ Lost, Lingering int }

// compare compares the VolumeAttachment with what ListVolumes would return.
func (r *AttachRig) compare(a *attach.Attacher) drift {
	listed := map[string][]string{r.Volume: slices.Collect(maps.Keys(r.published))}
	lost, lingering := attach.Compare([]*storagev1.VolumeAttachment{r.VA()}, listed, a.Locate)
	return drift{Lost: len(lost), Lingering: len(lingering)}
}
