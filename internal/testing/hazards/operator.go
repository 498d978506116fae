package hazards

import (
	"context"
	"errors"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// Operator plays driver upgrades, dead machines and edits by hand against an attacher.
func Operator(t *testing.T, c Cluster) {
	ctx := t.Context()
	run := attachRunner(t, c)
	errDead := errors.New("the machine does not answer")

	run("an upgrade renames the node ID", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Register("m2")
		ok(t, r.Force(a))
		r.Sync(a)
		r.Expect(Calls{"publish m1", "publish m2"}, PublishedTo{"m1", "m2"})

		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher()) // the object has both IDs, so a restart loses neither
		r.Expect(Calls{"publish m1", "publish m2", "unpublish m2", "unpublish m1"}, PublishedTo{})
	})
	run("the driver refuses a forced publish to a renamed node ID", func(t *testing.T, r *AttachRig) { // A28
		a := r.Attacher()
		r.Exclusive = true
		r.Sync(a)
		r.Register("m2")
		fails(t, r.Force(a), saying("FailedPrecondition"))
		fails(t, r.Try(a), saying("FailedPrecondition"))
		fails(t, r.Force(r.Attacher()), saying("FailedPrecondition"))
		r.Expect(Calls{"publish m1", "publish m2", "publish m2", "publish m2"}, PublishedTo{"m1"})
		records(t, r.VA().Status.AttachError, "FailedPrecondition")
	})
	run("the backend has the volume under the renamed node ID", func(_ *testing.T, r *AttachRig) { // A34
		r.Sync(r.Attacher())
		r.Register("m2")
		r.Backend("m1", false)
		r.Backend("m2", true)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		r.Expect(Calls{"publish m1", "unpublish m2", "unpublish m1"}, PublishedTo{})
	})
	run("the driver restarts without its publish call", func(t *testing.T, r *AttachRig) { // A35
		r.terminating()
		a := r.Attacher()
		a.PreparePublish, a.PrepareUnpublish = nil, nil
		fails(t, r.Try(a), saying("PUBLISH_UNPUBLISH_VOLUME"))
		records(t, r.VA().Status.DetachError, "PUBLISH_UNPUBLISH_VOLUME")
		r.Sync(r.Attacher()) // it has the call again
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("an operator edits the node ID annotation", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Register("m2")
		fixture.Patch(r.VAs, r.Name, fixture.RecordNodeID("m2"))
		r.Sync(a) // an edit is no request to detach
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
		equal(t, "the state", attach.StateOf(r.VA()), attach.Attached)

		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)
		r.Expect(Calls{"publish m1", "unpublish m2", "unpublish m1"}, PublishedTo{})
	})
	run("an operator removes the finalizer, and later the object", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Patch(r.VAs, r.Name, fixture.NoFinalizers)
		r.Sync(a) // the operator has taken over
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a)
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
	// A27 and A39: the attacher sees neither edit until the object is gone.
	for name, handOver := range map[string]func(a *attach.Attacher, cached, event *storagev1.VolumeAttachment){
		"with the event":     func(a *attach.Attacher, _, event *storagev1.VolumeAttachment) { a.OnDelete(event) },
		"without it":         func(*attach.Attacher, *storagev1.VolumeAttachment, *storagev1.VolumeAttachment) {},
		"with a cached copy": func(a *attach.Attacher, cached, _ *storagev1.VolumeAttachment) { a.OnDelete(cached) },
		"with a tombstone": func(a *attach.Attacher, cached, _ *storagev1.VolumeAttachment) {
			cached.ResourceVersion += "0" // of an edit that needed no sync
			a.OnDelete(cache.DeletedFinalStateUnknown{Obj: cached})
		},
	} {
		run("an operator removes both at once, "+name, func(t *testing.T, r *AttachRig) {
			a := r.Attacher()
			r.Sync(a)
			handOver(a, r.VA(), r.RemoveByHand())
			reports(t, r, a, "m1")
			reports(t, r, a)
			r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
		})
	}
	run("a new leader has only the event of an operator's removal", func(t *testing.T, r *AttachRig) { // A39
		r.Sync(r.Attacher())
		a := r.Attacher()
		a.OnDelete(r.RemoveByHand())
		reports(t, r, a, "m1")
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
	run("an operator removes both after a status write that had no answer", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		a.Attachments = statusUnanswered{a.Attachments}
		fails(t, r.Try(a), saying("no answer"))
		equal(t, "the state", attach.StateOf(r.VA()), attach.Attached)
		r.RemoveByHand()
		reports(t, r, a, "m1")
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
	run("an operator removes both, and then the successor", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		a.OnDelete(r.RemoveByHand())
		reports(t, r, a, "m1")
		r.Create() // the Pod still has the volume mounted
		r.DuringCall = func() { r.RemoveByHand() }
		reports(t, r, a, "m1")
		r.Expect(Calls{"publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("a racing delete's event comes after an operator has removed the successor", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		late := r.RemoveInARace()
		r.Create()
		r.Sync(a)
		r.RemoveByHand()
		a.OnDelete(late)
		reports(t, r, a, "m1")
		r.Expect(Calls{"publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("an operator removes the finalizer from an object that cannot detach", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Refuse["unpublish m1"] = errDead
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Try(a), saying("does not answer"))
		a.OnDelete(r.RemoveByHand())
		reports(t, r, a, "m1")
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{"m1"})
	})
	run("an operator removes the finalizer under a publish", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.DuringCall = func() { fixture.Patch(r.VAs, r.Name, fixture.NoFinalizers) }
		fails(t, r.Try(a), preconditions.IsSuperseded)
		r.Sync(a)
		r.Expect(Calls{"publish m1", "publish m1"}, PublishedTo{"m1"})
		equal(t, "the record", attach.RecordedNodeID(r.VA()), "m1")
	})
	run("an operator clears the status after an upgrade", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Exclusive = true
		r.Sync(a)
		r.Register("m2")
		fixture.Patch(r.VAs, r.Name, `{"status":{"attached":false,"attachmentMetadata":null}}`, "status")
		fails(t, r.Try(a), saying("FailedPrecondition"))
		fails(t, r.Try(r.Attacher()), saying("FailedPrecondition")) // the same after a restart
		r.Expect(Calls{"publish m1", "publish m2", "publish m2"}, PublishedTo{"m1"})
	})
	run("an operator clears the status, and later removes the object", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Patch(r.VAs, r.Name, `{"status":{"attached":false,"attachmentMetadata":null}}`, "status")
		r.Refuse["publish m1"] = errDead
		fails(t, r.Try(a), saying("does not answer"))
		restarted := r.Attacher() // it has only the annotation to go by
		fails(t, r.Try(restarted), saying("does not answer"))
		fixture.Remove(r.VAs, r.Name)
		r.Sync(a)
		r.Sync(restarted)
		r.Expect(Calls{"publish m1", "publish m1", "publish m1"}, PublishedTo{"m1"})
	})
	run("a terminating object is given the node ID of a wanted one", func(_ *testing.T, r *AttachRig) {
		a := r.Attacher()
		other := r.Volume + "-b"
		fixture.CSINode(c.Admin, fixture.Node(c.Admin, other), "b1")
		wanted := fixture.Attachment(c.Admin, attach.Name(fixture.Driver, r.Volume, other), r.Volume, other)
		r.Sync(a)
		ok(r.T, fixture.ErrorOf(a.Reconcile(ctx, wanted.Name)))
		fixture.Patch(r.VAs, r.Name, fixture.RecordNodeID("b1"))
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a) // it must not unpublish from b1
		r.Expect(Calls{"publish m1", "publish b1", "unpublish m1"}, PublishedTo{"b1"})
	})
	run("a dead machine's name is taken by another", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Refuse["unpublish m1"] = errDead
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Try(a), saying("does not answer"))
		fixture.Remove(r.VAs, r.Name)
		r.Register("m2")
		r.Create()
		r.Sync(a)
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m2"}, PublishedTo{"m1", "m2"})
		equal(t, "the state", attach.StateOf(r.VA()), attach.Attached)
	})
	run("the driver no longer knows the recorded node ID", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		r.Register("m2")
		r.Refuse["unpublish m1"] = fixture.StatusError(drivererr.NotFound)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(a) // the node ID in the CSINode is enough
		r.Expect(Calls{"publish m1", "unpublish m2", "unpublish m1"}, PublishedTo{"m1"})
		equal(t, "gone", r.VA() == nil, true)
	})
	run("the PV is removed by force, and the attacher restarts", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Remove(r.PVs, r.Volume)
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
		equal(t, "gone", r.VA() == nil, true)
	})
	run("the writes of the finalizer keep failing", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		a.Attachments = statusOnly{a.Attachments}
		fails(t, r.Try(a), apierrors.IsForbidden)
		records(t, r.VA().Status.AttachError, "a policy forbids it")
		r.Expect(Calls{}, PublishedTo{})

		r.terminating()
		fails(t, r.Try(a), apierrors.IsForbidden)
		records(t, r.VA().Status.DetachError, "a policy forbids it")
	})
	run("a publish is forced on a terminating PV", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Sync(a)
		fixture.Delete(r.PVs, r.Volume)
		before := r.VA().ResourceVersion
		fails(t, r.Force(a), saying("is being deleted"))
		equal(t, "the resourceVersion", r.VA().ResourceVersion, before)
		r.Sync(a)
		r.Expect(Calls{"publish m1"}, PublishedTo{"m1"})
	})
	run("the driver's error is an API server's NotFound", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Err = fixture.ErrorOf(c.Admin.CoreV1().Secrets(fixture.Namespace).Get(ctx, r.Name, metav1.GetOptions{}))
		wrapsButIsNotGone := func(err error) bool { return errors.Is(err, r.Err) && !preconditions.IsGone(err) }
		fails(t, r.Try(a), wrapsButIsNotGone)
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Try(a), wrapsButIsNotGone)
	})
	run("the object gets the driver's own text", func(t *testing.T, r *AttachRig) {
		a := r.Attacher()
		r.Err = errDead
		fails(t, r.Try(a), saying("does not answer"))
		fixture.Delete(r.VAs, r.Name)
		fails(t, r.Try(a), saying("does not answer"))
		equal(t, "attachError", r.VA().Status.AttachError.Message, errDead.Error())
		equal(t, "detachError", r.VA().Status.DetachError.Message, errDead.Error())
	})
}

// reports checks that a sync succeeds, and gives up on these node IDs.
func reports(t *testing.T, r *AttachRig, a *attach.Attacher, nodeIDs ...string) {
	t.Helper()
	result, err := a.Reconcile(t.Context(), r.Name)
	ok(t, err)
	equal(t, "gave up on", result.GivenUp, nodeIDs)
}

// records checks that a VolumeAttachment has an error with some text.
func records(t *testing.T, recorded *storagev1.VolumeError, text string) {
	t.Helper()
	if recorded == nil {
		t.Fatalf("no error is recorded; want %q", text)
	}
	fails(t, errors.New(recorded.Message), saying(text))
}

// statusOnly is a client that may write nothing but the status.
type statusOnly struct{ attach.AttacherClient }

func (c statusOnly) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (*storagev1.VolumeAttachment, error) {
	if len(subresources) == 0 {
		cause := errors.New("a policy forbids it")
		return nil, apierrors.NewForbidden(storagev1.Resource("volumeattachments"), name, cause)
	}
	return c.AttacherClient.Patch(ctx, name, pt, data, opts, subresources...)
}

// statusUnanswered is a client that gets no reply to a write of the status.
type statusUnanswered struct{ attach.AttacherClient }

func (c statusUnanswered) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (*storagev1.VolumeAttachment, error) {
	va, err := c.AttacherClient.Patch(ctx, name, pt, data, opts, subresources...)
	if len(subresources) > 0 {
		return nil, errors.New("no answer")
	}
	return va, err
}
