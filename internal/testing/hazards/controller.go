package hazards

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// Controller plays the races on the side that creates and deletes VolumeAttachments.
// The attacher in them has the admin's rights.
func Controller(t *testing.T, c Cluster) {
	vas, nodes := c.Subject.StorageV1().VolumeAttachments(), c.Subject.CoreV1().Nodes()
	type rig struct {
		*AttachRig
		tracker *attach.Tracker
		at      attach.Attachment
	}
	isListed := func(r rig) bool { return listed(fixture.Get(c.Admin.CoreV1().Nodes(), r.Volume), r.Volume) }
	attachTo := func(vas attach.ControllerClient, r rig, node string) error {
		return r.tracker.Attach(r.T.Context(), vas, nodes, fixture.Get(r.PVs, r.Volume), node)
	}
	// alongside runs an operation while an attacher keeps syncing.
	alongside := func(r rig, operation func() error) error {
		done := make(chan error)
		go func() { done <- operation() }()
		for {
			_ = r.Attacher().Sync(r.T.Context(), r.Name) // it may conflict with the operation, and comes round again
			select {
			case err := <-done:
				return err
			case <-time.After(5 * time.Millisecond):
			}
		}
	}
	run := func(name string, play func(*testing.T, rig)) {
		t.Run(name, func(t *testing.T) {
			r := rig{AttachRig: NewAttachRig(t, Cluster{Admin: c.Admin, Subject: c.Admin}), tracker: fixture.Must(attach.NewTracker(fixture.Driver))}
			r.at = attach.Attachment{Handle: r.Volume, Node: r.Volume}
			r.Sync(r.Attacher())
			ok(t, attachTo(vas, r, r.Volume))
			shows(t, "listed after the attach", isListed(r), "true")
			play(t, r)
		})
	}

	run("a detach fails and a new Pod wants the same node", func(t *testing.T, r rig) {
		fails(t, r.tracker.Detach(t.Context(), impatient{vas}, nodes, r.at), saying("deadline"))
		r.Err = errors.New("the backend is down")
		fails(t, r.Attacher().Sync(t.Context(), r.Name), saying("down"))
		fails(t, attachTo(impatient{vas}, r, r.Volume), saying("the backend is down"))
		fails(t, attachTo(impatient{vas}, r, "another-node"), func(err error) bool { return errors.Is(err, attach.ErrInUse) })
		ok(t, fixture.ErrorOf(r.tracker.Report(t.Context(), nodes, r.Volume)))
		shows(t, "the state and the listing", fmt.Sprint(r.tracker.State(r.at), isListed(r)), "uncertain false")

		r.Err = nil
		ok(t, alongside(r, func() error { return attachTo(vas, r, r.Volume) }))
		r.Expect("[publish m1 unpublish m1 unpublish m1 publish m1]", "[m1]")
		shows(t, "listed", isListed(r), "true")
	})
	run("the old object goes between a refused create and the read that follows", func(t *testing.T, r rig) {
		fails(t, r.tracker.Detach(t.Context(), impatient{vas}, nodes, r.at), saying("deadline"))
		detach := func() { r.Sync(r.Attacher()) }
		va, err := attach.Create(t.Context(), slowReader{vas, &detach}, fixture.Get(r.PVs, r.Volume), r.Volume)
		ok(t, err)
		r.Expect("[publish m1 unpublish m1]", "[]")
		shows(t, "the new object", fmt.Sprint(attach.StateOf(va), va.UID == r.VA().UID), "not started true")
	})
	run("the volume is still mounted", func(t *testing.T, r rig) {
		fixture.Patch(c.Admin.CoreV1().Nodes(), r.Volume, `{"status":{"volumesInUse":["kubernetes.io/csi/`+fixture.Driver+`^`+r.Volume+`"]}}`, "status")
		fails(t, r.tracker.Detach(t.Context(), impatient{vas}, nodes, r.at), func(err error) bool { return errors.Is(err, attach.ErrInUse) })
		shows(t, "the object and the listing", fmt.Sprint(attach.StateOf(r.VA()), isListed(r)), "attached false")
	})
	run("the Pod leaves while the controller is down", func(t *testing.T, r rig) {
		load := func() *attach.Tracker {
			tracker, _, err := attach.LoadTracker(t.Context(), vas, c.Subject.CoreV1().PersistentVolumes(), nodes, fixture.Driver)
			ok(t, err)
			return tracker
		}
		shows(t, "a proven attachment", load().State(r.at), "attached")
		fixture.Patch(c.Admin.CoreV1().Nodes(), r.Volume, `{"status":{"volumesAttached":null}}`, "status")
		tracker := load()
		shows(t, "an unlisted one", tracker.State(r.at), "uncertain")
		ok(t, alongside(r, func() error { return tracker.Detach(t.Context(), vas, nodes, r.at) }))
		r.Expect("[publish m1 unpublish m1]", "[]")
		shows(t, "the state", tracker.State(r.at), "detached")
	})
	run("A24 someone deletes the VolumeAttachment", func(t *testing.T, r rig) {
		fixture.Delete(r.VAs, r.Name)
		r.Sync(r.Attacher())
		fails(t, attachTo(impatient{vas}, r, r.Volume), saying("deadline"))
		shows(t, "listed while it is detached", isListed(r), "false")
		ok(t, alongside(r, func() error { return attachTo(vas, r, r.Volume) }))
		r.Expect("[publish m1 unpublish m1 publish m1]", "[m1]")
		shows(t, "listed", isListed(r), "true")
	})
	run("A24 the VolumeAttachment loses the disk", func(t *testing.T, r rig) {
		r.Refuse["publish m1"] = errors.New("the backend is down")
		fails(t, r.Attacher().Republish(t.Context(), r.Name), saying("down"))
		fails(t, attachTo(impatient{vas}, r, r.Volume), saying("the backend is down"))
		shows(t, "the state and the listing", fmt.Sprint(r.tracker.State(r.at), isListed(r)), "uncertain false")
	})
	run("A25 a dead Node is out of service", func(t *testing.T, r rig) {
		admin := c.Admin.CoreV1().Nodes()
		fixture.Patch(admin, r.Volume, `{"status":{"volumesInUse":["kubernetes.io/csi/`+fixture.Driver+`^`+r.Volume+`"]}}`, "status")
		fixture.Patch(admin, r.Volume, `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`)
		ok(t, alongside(r, func() error { return r.tracker.Detach(t.Context(), vas, nodes, r.at) }))
		r.Expect("[publish m1 unpublish m1]", "[]")
	})
	run("A26 the VolumeAttachment names a deleted PV with the same handle", func(t *testing.T, r rig) {
		ok(t, alongside(r, func() error { return r.tracker.Detach(t.Context(), vas, nodes, r.at) }))
		stuck := fixture.Attachment(c.Admin, r.Name, "deleted", r.Volume)
		fails(t, r.Attacher().Sync(t.Context(), r.Name), saying("read PersistentVolume"))
		fails(t, fixture.ErrorOf(attach.Create(t.Context(), vas, fixture.Get(r.PVs, r.Volume), r.Volume)), saying(`"deleted"`))

		ok(t, alongside(r, func() error { return attachTo(vas, r, r.Volume) }))
		r.Expect("[publish m1 unpublish m1 publish m1]", "[m1]")
		shows(t, "replaced", r.VA().UID != stuck.UID, "true")
	})
	run("a second PV with the same handle shares an attachment that has begun", func(t *testing.T, r rig) {
		other := fixture.Get(r.PVs, r.Volume)
		other.Name = "other"
		va, err := attach.Create(t.Context(), vas, other, r.Volume)
		ok(t, err)
		shows(t, "the state", attach.StateOf(va), "attached")
	})
	run("a delete is accepted but the detach has not happened", func(t *testing.T, r rig) {
		fixture.Delete(c.Admin.CoreV1().Nodes(), r.Volume)
		fails(t, r.tracker.Detach(t.Context(), impatient{vas}, nodes, r.at), func(err error) bool { return errors.Is(err, context.DeadlineExceeded) })
		shows(t, "the state", r.tracker.State(r.at), "uncertain")
	})
}

// impatient is a client whose deadline passes as soon as its caller has to wait.
type impatient struct{ attach.ControllerClient }

func (impatient) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return nil, context.DeadlineExceeded
}

// slowReader is a client that lets something happen before its first read.
type slowReader struct {
	attach.ControllerClient
	meanwhile *func()
}

func (c slowReader) Get(ctx context.Context, name string, opts metav1.GetOptions) (*storagev1.VolumeAttachment, error) {
	once(c.meanwhile)
	return c.ControllerClient.Get(ctx, name, opts)
}
