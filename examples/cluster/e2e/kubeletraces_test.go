package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

// The headline races, and N9, R26 and C30. No kubelet takes part in the race of a delete with a finalizer.

// N9. Two Nodes are replaced while the garbage collector is behind. One node plugin registers only at its start,
// as node-driver-registrar does. The other has a csinode.Monitor.
func registrationRace(t *testing.T, f *fleet) {
	once, monitored := f.addWorker("once"), f.addWorker("monitored")
	lost, won := f.newApp("registration-lost"), f.newApp("registration-won")
	once.addPlugin(fixture.Driver, "--registration-check=1h")
	mayCheck := make(chan struct{}) // or the Monitor might replace the CSINode before the race has begun
	monitored.addPlugin(fixture.Driver).proxy.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		select {
		case <-mayCheck:
		case <-r.Context().Done():
		}
		return false
	})

	for _, w := range []*worker{once, monitored} {
		before := w.plugins[0].registrations()
		w.replaceNode()
		eventually(t, "the new kubelet to register the plugin", func() bool {
			return w.plugins[0].registrations() > before && w.has(fixture.Driver)
		})
		require.False(t, csinode.OwnedBy(w.csiNode(), w.node()))
	}

	close(mayCheck)
	f.startControllers("garbagecollector")
	eventually(t, "the garbage collector", func() bool { return once.csiNode() == nil })
	lost.schedule(once)
	eventually(t, "a registration on a CSINode of the new Node", func() bool {
		return csinode.OwnedBy(monitored.csiNode(), monitored.node()) && monitored.has(fixture.Driver)
	})
	won.runOn(monitored)
	lost.awaitEvent("FailedAttachVolume", "CSINode")
	assert.False(t, once.has(fixture.Driver))
	assert.Empty(t, lost.attachedTo())
}

// An operator's tool detaches a disk under its VolumeAttachment, and loses the response. Then a Pod comes.
func failedDetachRace(t *testing.T, f *fleet) {
	vas := f.admin.StorageV1().VolumeAttachments()
	loseADetach := func(name string) *app {
		app := f.newApp(name)
		f.attach(name, "b")
		fixture.Must(f.array.Do(backend.Call{Op: backend.Unpublish, Volume: name, NodeID: f.b.nodeID()}))
		return app
	}
	lost, won := loseADetach("detach-lost"), loseADetach("detach-won")
	timeout := status.Error(codes.DeadlineExceeded, "no response")
	fixture.Must(attach.MarkUncertainOnDetachError(t.Context(), vas, f.attachment(won.name, "b"), timeout))
	lost.schedule(f.b)
	won.runOn(f.b)

	lost.awaitEvent("FailedMount", "is not attached to b/m1")
	assert.True(t, f.lists("b", lost.name), "the kubelet was told that the disk is there")
	assert.Empty(t, lost.attachedTo())
}

// A second resizer begins an expansion, from a copy of the PVC that is older than the kubelet's last write.
func staleResizeRace(t *testing.T, f *fleet) {
	app := f.newApp("stale")
	app.runOn(f.a)
	stale := fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	app.await(hazards.Sized("2Gi"))
	var expandedAgain atomic.Bool
	app.answer(func(call backend.Call) error {
		expandedAgain.CompareAndSwap(false, call.Op == backend.Expand)
		return nil
	})
	resizing := stale.DeepCopy()
	resizing.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue},
	}

	_, err := resize.PatchPVCStatusWithRV(t.Context(), app.pvcs, stale, resizing)
	assert.True(t, preconditions.IsStale(err), "got %v", err)
	assert.Equal(t, hazards.Sized("2Gi"), f.resizeState(app.name))
	assert.False(t, expandedAgain.Load())

	byHand := `{"status":` + string(fixture.Must(json.Marshal(resizing.Status))) + `}`
	reopened := fixture.Patch(app.pvcs, app.name, byHand, "status")
	assert.Equal(t, "1Gi", reopened.Status.Capacity.Storage().String())
	eventually(t, "the disk to be expanded again", expandedAgain.Load)
}

// A leader hears that a Pod is gone while its volume is still mounted, and then loses the Lease. No further
// event comes, and the VolumeAttachment was removed by force, so the claim is the only record of the disk.
func droppedReleaseRace(t *testing.T, f *fleet) {
	app := f.newApp("dropped", ofPlainDriver)
	app.runOn(f.a)
	core := f.admin.CoreV1()
	config := claims.Config{
		Store: fixture.Must(claims.NewConfigMapStore(core.ConfigMaps(fixture.Namespace), plainDriver)),
		Gone:  claims.PodGone(core.Pods),
		InUse: claims.VolumeInUse(core.Nodes(), plainDriver),
		ControllerUnpublish: func(_ context.Context, volume string, c claims.Claim) error {
			return fixture.ErrorOf(f.array.Do(backend.Call{Op: backend.Unpublish, Volume: volume, NodeID: c.NodeID}))
		},
	}
	pod := fixture.Get(app.pods, app.name)
	holder := claims.Holder{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	claim := claims.Claim{Holder: holder, Node: "a", NodeID: f.a.nodeID()}
	require.NoError(t, claims.Acquire(t.Context(), config.Store, app.name, claim))
	f.ageNode("a")

	letStop := f.a.runtime.keepRunning(app.name)
	require.NoError(t, f.removePod(app.name))
	f.removeByForce(attach.Name(plainDriver, app.name, "a"))
	oldLeader := fixture.Must(claims.ReapOnStart(t.Context(), config))
	assert.Len(t, oldLeader.Kept, 1, "the container still runs")

	letStop()
	eventually(t, "Kubernetes to be done", func() bool { return !app.isInUseOn(f.a) && !f.lists("a", app.name) })
	assert.Equal(t, []string{"a/m1"}, app.attachedTo(), "a new leader that waits for events leaves it so")

	newLeader := fixture.Must(claims.ReapOnStart(t.Context(), config))
	assert.Len(t, newLeader.Released, 1)
	assert.Empty(t, app.attachedTo())
}

// removeByForce deletes a VolumeAttachment without a detach. The attacher may put its finalizer back at any time.
func (f *fleet) removeByForce(name string) {
	vas := f.admin.StorageV1().VolumeAttachments()
	eventually(f.t, "the VolumeAttachment to go", func() bool {
		return preconditions.Delete(f.t.Context(), vas, fixture.Patch(vas, name, fixture.NoFinalizers)) == nil
	})
}

// R26. The kubelet and the library record a NodeExpandVolume that timed out, each on a PVC of its own.
func nodeExpansionTimesOut(t *testing.T, f *fleet) {
	timeout := status.Error(codes.DeadlineExceeded, "no response")
	mounted, idle := f.newApp("timeout-kubelet"), f.newApp("timeout-library")
	mounted.runOn(f.b)
	mounted.answer(func(call backend.Call) error {
		if call.Op == backend.Get { // which NodeExpandVolume calls
			return timeout
		}
		return nil
	})
	for _, app := range []*app{mounted, idle} {
		fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	}
	idle.await(hazards.AwaitingNode("1Gi", "2Gi"))
	attempt := fixture.Must(resize.BeginNodeExpansion(t.Context(), idle.pvcs, idle.pvc(), idle.pv()))
	_, _, err := resize.FailNodeExpansion(t.Context(), idle.pvcs, attempt, timeout)
	require.NoError(t, err)

	mounted.awaitEvent("VolumeResizeFailed", "no response")
	if !f.old { // whose kubelet records no error
		assert.Equal(t, f.resizeState(mounted.name), f.resizeState(idle.name))
	}
	assert.Equal(t, mounted.pvc().Status.AllocatedResourceStatuses, idle.pvc().Status.AllocatedResourceStatuses)

	mounted.answer(func(backend.Call) error { return nil })
	mounted.await(hazards.Sized("2Gi"))

	idle.runOn(f.b) // the kubelet takes over from the library's record
	if f.old {
		// This kubelet does not know the condition.
		idle.await(hazards.Sized("2Gi").WithConditions("NodeResizeError"))
	} else {
		idle.await(hazards.Sized("2Gi"))
	}
	assert.Empty(t, idle.pvc().Status.AllocatedResourceStatuses)
}

// C30. Under a running Pod, its VolumeAttachment is removed by force and its Node is replaced. The new Node is Ready
// before it lists the volume, and another node asks for it.
func youngNode(t *testing.T, f *fleet) {
	young := f.addWorker("young")
	app := f.newApp("mounted")
	young.addPlugin(fixture.Driver)
	app.runOn(young)
	f.ageNode(young.name)

	// The test draws out the seconds before the kubelet lists it: the API server ignores a field that it does not know.
	young.proxy.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPatch {
			patch, _ := io.ReadAll(r.Body) // the server refuses one that was cut short
			patch = bytes.ReplaceAll(patch, []byte(`"volumesInUse"`), []byte(`"unknownField"`))
			r.Body = io.NopCloser(bytes.NewReader(patch))
		}
		return false
	})
	f.removeByForce(f.attachment(app.name, young.name).Name)
	young.replaceNode()
	require.False(t, app.isInUseOn(young))

	f.ask(app.name, "b")
	driver := manualDriver{t: t, client: csi.NewControllerClient(f.dial(0))}
	expectRefusal := func() {
		t.Helper()
		eventually(t, "the ledger to refuse", func() bool {
			code := driver.publish(app.name, f.b.nodeID())
			require.Equal(t, []string{young.nodeID()}, app.attachedTo())
			return code == codes.FailedPrecondition
		})
		assert.DirExists(t, app.file(young, "")+"/")
	}
	expectRefusal()

	young.proxy.intercept.Store(nil)
	eventually(t, "the kubelet to list the volume", func() bool { return app.isInUseOn(young) })
	f.ageNode(young.name)
	expectRefusal()

	app.stop()
	f.awaitPublished(app.name, f.b.nodeID())
	// If the new Node's volumesAttached lacks the volume, the kubelet drops it from volumesInUse before it unmounts.
	eventually(t, "the unmount", func() bool { return len(app.linksOn(young)) == 0 })
}
