package attach_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

const prefix = "kubernetes.io/csi/" + fixture.Driver + "^"

// A trackerSite has the Nodes a and b, and an attacher that attaches each VolumeAttachment as it is created.
type trackerSite struct {
	*attach.Tracker
	t   *testing.T
	api *fakeapi.Server
}

func newTrackerSite(t *testing.T) *trackerSite {
	s := &trackerSite{t: t, api: fakeapi.New()}
	fixture.Node(s.api.Client(), "a")
	fixture.Node(s.api.Client(), "b")
	s.Tracker = loadTracker(t, s.api.Client())
	return s
}

func loadTracker(t *testing.T, c kubernetes.Interface) *attach.Tracker {
	vas, pvs, nodes := c.StorageV1().VolumeAttachments(), c.CoreV1().PersistentVolumes(), c.CoreV1().Nodes()
	tracker, _, err := attach.LoadTracker(t.Context(), vas, pvs, nodes, fixture.Driver)
	require.NoError(t, err)
	return tracker
}

func (s *trackerSite) attach(client *fake.Clientset, at attach.Attachment, modes ...corev1.PersistentVolumeAccessMode) error {
	client.PrependReactor("list", "volumeattachments", func(clienttesting.Action) (bool, runtime.Object, error) {
		name := attach.Name(fixture.Driver, at.Handle, at.Node)
		fixture.Patch(s.api.Client().StorageV1().VolumeAttachments(), name, `{"status":{"attached":true}}`, "status")
		return false, nil, nil
	})
	pv := &corev1.PersistentVolume{ObjectMeta: fixture.Named(at.Handle), Spec: fixture.VolumeSpec(at.Handle)}
	pv.Spec.AccessModes = modes
	return s.Attach(s.t.Context(), client.StorageV1().VolumeAttachments(), client.CoreV1().Nodes(), pv, at.Node)
}

func (s *trackerSite) detach(client *fake.Clientset, at attach.Attachment) error {
	return s.Detach(s.t.Context(), client.StorageV1().VolumeAttachments(), client.CoreV1().Nodes(), at)
}

// client returns one on which each request of a kind takes a second, and then fails unless err is nil.
func (s *trackerSite) client(verb, resource string, err error) *fake.Clientset {
	client := s.api.Client()
	client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		time.Sleep(time.Second)
		return err != nil, nil, err
	})
	return client
}

func (s *trackerSite) listed(node string) []corev1.AttachedVolume {
	return fixture.Get(s.api.Client().CoreV1().Nodes(), node).Status.VolumesAttached
}

func TestOnlyAFreshAttachEndsUncertainty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTrackerSite(t)
		here, there := attach.Attachment{Handle: "v", Node: "a"}, attach.Attachment{Handle: "v", Node: "b"}
		require.NoError(t, s.attach(s.api.Client(), here))

		// After a failed detach, only a multi-node volume goes elsewhere.
		require.Error(t, s.detach(s.client("delete", "volumeattachments", errors.New("timeout")), here))
		assert.Equal(t, attach.Uncertain, s.State(here))
		require.ErrorIs(t, s.attach(s.api.Client(), there), attach.ErrInUse)
		require.NoError(t, s.attach(s.api.Client(), there, corev1.ReadWriteMany))
		assert.Equal(t, []attach.Attachment{here, there}, s.Attachments())

		// Another volume's attach does not put it back on the Node's list.
		require.NoError(t, s.attach(s.api.Client(), attach.Attachment{Handle: "w", Node: "a"}))
		assert.Equal(t, []corev1.AttachedVolume{{Name: prefix + "w"}}, s.listed("a"))

		// A second detach does not forget the other node.
		require.NoError(t, s.detach(s.api.Client(), here))
		require.NoError(t, s.detach(s.api.Client(), here))
		assert.Equal(t, attach.Detached, s.State(here))
		require.ErrorIs(t, s.attach(s.api.Client(), here), attach.ErrInUse)
	})
}

func TestAnAttachmentHasOneOperationAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTrackerSite(t)
		at := attach.Attachment{Handle: "v", Node: "a"}
		var attaching sync.WaitGroup
		attaching.Go(func() { assert.NoError(t, s.attach(s.client("create", "volumeattachments", nil), at)) })
		synctest.Wait()
		assert.ErrorIs(t, s.detach(s.api.Client(), at), attach.ErrInUse)
		attaching.Wait()
		assert.NoError(t, s.detach(s.api.Client(), at))
	})
}

func TestOneOfManyNodesGetsASingleNodeVolume(t *testing.T) {
	s := newTrackerSite(t)
	var nodes sync.WaitGroup
	var winners atomic.Int32
	for i := range 32 {
		node := fixture.Node(s.api.Client(), fmt.Sprint("n", i))
		nodes.Go(func() {
			if s.attach(s.api.Client(), attach.Attachment{Handle: "v", Node: node.Name}) == nil {
				winners.Add(1)
			}
		})
	}
	nodes.Wait()
	assert.EqualValues(t, 1, winners.Load())
}

func TestAnUncertainVolumeLeavesTheListAndOtherDriversEntriesStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTrackerSite(t)
		listed := `[{"name":"` + prefix + `uncertain"},{"name":"other^v","devicePath":"/dev/x"}]`
		fixture.Patch(s.api.Client().CoreV1().Nodes(), "a", `{"status":{"volumesAttached":`+listed+`}}`, "status")
		s.Tracker = loadTracker(t, s.api.Client())

		failing := s.client("create", "volumeattachments", errors.New("timeout"))
		require.Error(t, s.attach(failing, attach.Attachment{Handle: "uncertain", Node: "a"}))
		assert.Equal(t, []corev1.AttachedVolume{{Name: "other^v", DevicePath: "/dev/x"}}, s.listed("a"))
	})
}

func TestASlowReportCannotLandAfterALaterOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newTrackerSite(t)
		at := attach.Attachment{Handle: "v", Node: "a"}

		// The volume is attached, but the write of the Node fails.
		require.Error(t, s.attach(s.client("patch", "nodes", errors.New("timeout")), at))

		// Another volume's operation lists it, in a write that is held up on its way to the server.
		var first sync.WaitGroup
		first.Go(func() {
			assert.NoError(t, s.detach(s.client("patch", "nodes", nil), attach.Attachment{Handle: "w", Node: "a"}))
		})
		synctest.Wait()

		// The volume is detached.
		require.NoError(t, s.detach(s.api.Client(), at))
		first.Wait()
		assert.Empty(t, s.listed("a"))
	})
}

func TestRequestsOfTheController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, client := rig(t)
		tracker := loadTracker(t, fakeapi.New().Client())
		vas, nodes := client.StorageV1().VolumeAttachments(), client.CoreV1().Nodes()
		attacher := r.Attacher()
		attacher.Attachments, attacher.Volumes = r.VAs, r.PVs
		syncSoon := func() {
			time.AfterFunc(time.Second, func() { assert.NoError(t, r.Try(attacher)) })
		}
		fixture.Delete(r.VAs, r.Name)

		syncSoon()
		require.NoError(t, tracker.Attach(t.Context(), vas, nodes, fixture.Get(r.PVs, r.Volume), r.Volume))
		assert.Equal(t, []string{
			"create volumeattachments", "list volumeattachments", "watch volumeattachments",
			"get nodes", "patch nodes/status",
		}, fixture.Requests(client))

		syncSoon()
		at := attach.Attachment{Handle: r.Volume, Node: r.Volume}
		require.NoError(t, tracker.Detach(t.Context(), vas, nodes, at))
		assert.Equal(t, []string{
			"get nodes", "patch nodes/status",
			"get volumeattachments", "delete volumeattachments", "list volumeattachments", "watch volumeattachments",
		}, fixture.Requests(client))
	})
}

func TestLoadTrackerKeepsWhatEitherSideMentions(t *testing.T) {
	c := fakeapi.New().Client()
	vas, pvs, nodes := c.StorageV1().VolumeAttachments(), c.CoreV1().PersistentVolumes(), c.CoreV1().Nodes()

	// Only the Node mentions "listed".
	fixture.Node(c, "n")
	listed := `[{"name":"` + prefix + `listed"},{"name":"other^v"}]`
	fixture.Patch(nodes, "n", `{"status":{"volumesAttached":`+listed+`}}`, "status")

	// Only a VolumeAttachment mentions "inline".
	inline := &corev1.PersistentVolume{Spec: fixture.VolumeSpec("inline")}
	fixture.Must(attach.Create(t.Context(), vas, inline, "n"))

	// Nothing gives the handle of "lost".
	fixture.Attachment(c, "lost", "no-such-volume", "n")

	tracker, unexplained, err := attach.LoadTracker(t.Context(), vas, pvs, nodes, fixture.Driver)
	require.NoError(t, err)
	want := []attach.Attachment{{Handle: "inline", Node: "n"}, {Handle: "listed", Node: "n"}}
	require.Equal(t, want, tracker.Attachments())
	for _, at := range tracker.Attachments() {
		assert.Equal(t, attach.Uncertain, tracker.State(at))
	}
	require.Len(t, unexplained, 1)
	assert.Equal(t, "lost", unexplained[0].Name)
}

func TestWaitingOutlastsAWatchAndIgnoresASuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, client := rig(t)
		vas := client.StorageV1().VolumeAttachments()
		first := r.VA()

		// Every other watch is closed at once.
		closed := false
		client.PrependWatchReactor("*", func(clienttesting.Action) (bool, watch.Interface, error) {
			closed = !closed
			return closed, watch.NewEmptyWatch(), nil
		})

		// A wait that times out carries the driver's error.
		r.Err = errors.New("no free slot")
		require.Error(t, r.Try(r.Attacher()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := attach.WaitAttached(ctx, vas, first)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "no free slot")

		// A wait sees a success that comes a minute later.
		r.Err = nil
		time.AfterFunc(time.Minute, func() { assert.NoError(t, r.Try(r.Attacher())) })
		require.NoError(t, attach.WaitAttached(t.Context(), vas, first))
		assert.True(t, r.VA().Status.Attached)

		// An attached successor of the same name is another object.
		fixture.Remove(r.VAs, r.Name)
		fixture.Attachment(r.Admin, r.Name, r.Volume, r.Volume)
		r.Sync(r.Attacher())
		require.NoError(t, attach.WaitGone(t.Context(), vas, first))
		assert.True(t, preconditions.IsSuperseded(attach.WaitAttached(t.Context(), vas, first)))
	})
}

// client-go's fake clientset ignores field selectors.
func TestAWaitGoesByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stored := func(name string) *storagev1.VolumeAttachment {
			va := fixture.NewAttachment(name, "pv", "node")
			va.UID, va.ResourceVersion = types.UID(name), "1"
			return va
		}
		vas := fake.NewClientset(stored("another"), stored("ours")).StorageV1().VolumeAttachments()
		time.AfterFunc(time.Second, func() { fixture.Delete(vas, "another") })
		time.AfterFunc(time.Minute, func() { fixture.Delete(vas, "ours") })
		start := time.Now()
		require.NoError(t, attach.WaitGone(t.Context(), vas, stored("ours")))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}
