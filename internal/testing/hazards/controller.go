package hazards

import (
	"context"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// Controller plays the races on the side that creates and deletes VolumeAttachments, as the attach/detach
// controller does. The attacher in them has the admin's rights.
func Controller(t *testing.T, c Cluster) {
	vas := c.Subject.StorageV1().VolumeAttachments()
	nodes := c.Subject.CoreV1().Nodes()
	noWait := impatient{vas}
	run := func(name string, play func(*testing.T, *controllerRig)) {
		t.Run(name, func(t *testing.T) { play(t, newControllerRig(t, c)) })
	}

	run("a detach fails and a new Pod wants the same node", func(t *testing.T, r *controllerRig) {
		fails(t, r.detach(noWait), saying("deadline"))
		r.Err = errors.New("the backend is down")
		fails(t, r.Try(r.Attacher()), saying("down"))
		fails(t, r.attach(noWait), saying("the backend is down"))
		fails(t, r.attachTo(noWait, "another-node"), wrapping(attach.ErrInUse))
		equal(t, "the state", r.tracker.State(r.at), attach.Uncertain)
		equal(t, "listed", r.listed(), false)

		r.Err = nil
		ok(t, r.withAttacher(r.attach)) // it waits for the detach, and then attaches anew
		r.Expect(Calls{"publish m1", "unpublish m1", "unpublish m1", "publish m1"}, PublishedTo{"m1"})
		equal(t, "listed", r.listed(), true)
	})
	run("the old object goes between a refused create and the next read", func(t *testing.T, r *controllerRig) {
		fails(t, r.detach(noWait), saying("deadline"))
		finishDetach := func() { r.Sync(r.Attacher()) }
		slow := slowReader{ControllerClient: vas, meanwhile: &finishDetach}
		va, err := attach.Create(t.Context(), slow, r.pv(), r.Volume)
		ok(t, err)
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
		equal(t, "the state", attach.StateOf(va), attach.NotStarted)
		equal(t, "it is the new object", va.UID == r.VA().UID, true)
	})
	run("the volume is still mounted", func(t *testing.T, r *controllerRig) {
		r.patchNode(inUse(fixture.Driver, r.Volume), "status")
		fails(t, r.detach(noWait), wrapping(attach.ErrInUse))
		equal(t, "the object", attach.StateOf(r.VA()), attach.Attached)
		equal(t, "listed", r.listed(), false)
	})
	run("the Pod leaves while the controller is down", func(t *testing.T, r *controllerRig) {
		restart := func() {
			pvs := c.Subject.CoreV1().PersistentVolumes()
			tracker, _, err := attach.LoadTracker(t.Context(), vas, pvs, nodes, fixture.Driver)
			ok(t, err)
			r.tracker = tracker
		}
		restart()
		equal(t, "an attachment that the Node lists", r.tracker.State(r.at), attach.Attached)
		r.patchNode(`{"status":{"volumesAttached":null}}`, "status")
		restart()
		equal(t, "one that it does not", r.tracker.State(r.at), attach.Uncertain)
		ok(t, r.withAttacher(r.detach))
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
		equal(t, "the state", r.tracker.State(r.at), attach.Detached)
	})
	run("an uncertain volume's PV is removed by force", func(t *testing.T, r *controllerRig) { // A30
		fails(t, r.detach(noWait), saying("deadline"))
		fixture.Remove(r.PVs, r.Volume)
		pvs := c.Subject.CoreV1().PersistentVolumes()
		tracker, _, err := attach.LoadTracker(t.Context(), vas, pvs, nodes, fixture.Driver)
		ok(t, err)
		again := &corev1.PersistentVolume{ObjectMeta: fixture.Named("again"), Spec: fixture.VolumeSpec(r.Volume)}
		fails(t, tracker.Attach(t.Context(), noWait, nodes, again, "another-node"), wrapping(attach.ErrInUse))
	})
	run("someone deletes the VolumeAttachment", func(t *testing.T, r *controllerRig) {
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		fails(t, r.attach(noWait), saying("deadline"))
		equal(t, "listed while it is detached", r.listed(), false)
		ok(t, r.withAttacher(r.attach))
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m1"}, PublishedTo{"m1"})
		equal(t, "listed", r.listed(), true)
	})
	run("the VolumeAttachment loses the disk", func(t *testing.T, r *controllerRig) {
		r.Refuse["publish m1"] = errors.New("the backend is down")
		fails(t, r.Force(r.Attacher()), saying("down"))
		fails(t, r.attach(noWait), saying("the backend is down"))
		equal(t, "the state", r.tracker.State(r.at), attach.Uncertain)
		equal(t, "listed", r.listed(), false)
	})
	run("a dead Node is out of service", func(t *testing.T, r *controllerRig) {
		r.patchNode(inUse(fixture.Driver, r.Volume), "status")
		r.patchNode(outOfService)
		ok(t, r.withAttacher(r.detach)) // the taint overrides volumesInUse
		r.Expect(Calls{"publish m1", "unpublish m1"}, PublishedTo{})
	})
	run("the VolumeAttachment names a deleted PV with the same handle", func(t *testing.T, r *controllerRig) {
		ok(t, r.withAttacher(r.detach))
		stuck := fixture.Attachment(c.Admin, r.Name, "deleted", r.Volume)
		fails(t, r.Try(r.Attacher()), saying("read PersistentVolume"))
		fails(t, fixture.ErrorOf(attach.Create(t.Context(), vas, r.pv(), r.Volume)), saying(`"deleted"`))

		ok(t, r.withAttacher(r.attach))
		r.Expect(Calls{"publish m1", "unpublish m1", "publish m1"}, PublishedTo{"m1"})
		equal(t, "replaced", r.VA().UID != stuck.UID, true)
	})
	run("a second PV with the same handle shares an attachment that has begun", func(t *testing.T, r *controllerRig) {
		other := r.pv()
		other.Name = "other"
		va, err := attach.Create(t.Context(), vas, other, r.Volume)
		ok(t, err)
		equal(t, "the state", attach.StateOf(va), attach.Attached)
	})
	run("a delete is accepted but the detach has not happened", func(t *testing.T, r *controllerRig) {
		fixture.Delete(c.Admin.CoreV1().Nodes(), r.Volume)
		fails(t, r.detach(noWait), wrapping(context.DeadlineExceeded))
		equal(t, "the state", r.tracker.State(r.at), attach.Uncertain)
	})
}
