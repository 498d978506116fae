package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// plainDriver is a second driver, on the worker a. It has no ledger, and expands only on the node.
const plainDriver = "plain.example.com"

func ofPlainDriver(pv *corev1.PersistentVolume) { pv.Spec.CSI.Driver = plainDriver }

func TestWithRealKubelets(t *testing.T) {
	t.Parallel()
	f := startFleet(t)
	plain := f.newSite(t)
	plain.run("driver", "--driver-name="+plainDriver, "--node-only-expansion", "--backend="+f.dir+"/array")
	plain.run("attacher", append(quick, "--reconcile-sync=1h")...)
	plain.run("resizer", quick...)
	f.a.addPlugin(plainDriver, "--node-only-expansion")

	// The scenarios mostly wait, so they all run at once, which t.Parallel would not allow.
	var scenarios sync.WaitGroup
	for name, scenario := range map[string]func(*testing.T, *fleet){
		"a volume's whole life":                           wholeLife,
		"an offline expansion":                            offlineExpansion,
		"an expansion on the node only":                   nodeOnlyExpansion,
		"a Pod moves":                                     podMoves,
		"a registration on a CSINode that is about to go": registrationRace,
		"a failed detach is taken for attached":           failedDetachRace,
		"a stale PVC is resized again":                    staleResizeRace,
		"a new leader drops a release":                    droppedReleaseRace,
		"NodeExpandVolume times out":                      nodeExpansionTimesOut,
		"a new Node does not list its volumes yet":        youngNode,
		"NodeExpandVolume refuses a mounted volume":       nodeExpansionNeedsARestart,
		"NodeExpandVolume refuses the size":               nodeExpansionIsInfeasible,
		"a mount and an unmount fail":                     mountFails,
		"a node dies and is tainted":                      nodeDies,
	} {
		scenarios.Go(func() { t.Run(name, func(t *testing.T) { scenario(t, f.in(t)) }) })
	}
	scenarios.Wait()
}

func wholeLife(t *testing.T, f *fleet) {
	app := f.newApp("life")
	app.runOn(f.a)
	assert.True(t, f.lists("a", app.name))
	assert.True(t, app.isInUseOn(f.a))
	assert.Len(t, f.claimsOn(app.name), 1)
	assert.Len(t, app.linksOn(f.a), 2, "staged and published")

	fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	app.await(hazards.Sized("2Gi"))
	assert.Equal(t, "2Gi", app.fileSystemSize(f.a))
	eventually(t, "pre-resize-capacity to go", func() bool {
		return app.pv().Annotations["volume.alpha.kubernetes.io/pre-resize-capacity"] == ""
	})

	if !f.old { // Kubernetes 1.29 has no VolumeAttributesClasses
		f.addClass("gold")
		fixture.Patch(app.pvcs, app.name, fixture.RequestClass("gold"))
		app.await(hazards.Sized("2Gi").WithClass("gold"))
		assert.Equal(t, map[string]string{"tier": "gold"}, f.array.Volume(app.name).Parameters)
	}

	app.stop()
	eventually(t, "the detach", func() bool { return f.attachment(app.name, "a") == nil })
	assert.Empty(t, app.linksOn(f.a))
	assert.Empty(t, app.attachedTo())
	assert.Empty(t, f.claimsOn(app.name))

	fixture.Delete(app.pvcs, app.name)
	fixture.Delete(f.admin.CoreV1().PersistentVolumes(), app.name)
	eventually(t, "the PV to go", func() bool { return app.pv() == nil })
}

// linksOn returns the paths at which the node plugin has staged or published the volume.
func (a *app) linksOn(w *worker) []string {
	staged := fixture.Must(filepath.Glob(w.dir + "/plugins/kubernetes.io/csi/*/*/globalmount/volume"))
	published := fixture.Must(filepath.Glob(w.dir + "/pods/*/volumes/kubernetes.io~csi/*/mount"))
	return slices.DeleteFunc(append(staged, published...), func(link string) bool {
		target, _ := os.Readlink(link) // another volume's may have gone
		return filepath.Base(target) != "volume-"+a.name
	})
}

func offlineExpansion(t *testing.T, f *fleet) {
	app := f.newApp("offline")
	app.answer(func(call backend.Call) error {
		if call.Op == backend.Expand && f.a.runtime.mountOf(app.name) != "" {
			return status.Error(codes.FailedPrecondition, "the volume is in use")
		}
		return nil
	})
	app.runOn(f.a)
	fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	app.await(hazards.Sized("1Gi").WithConditions("ControllerResizeError"))
	app.stop()
	app.await(hazards.AwaitingNode("1Gi", "2Gi"))
	app.runOn(f.b)
	app.await(hazards.Sized("2Gi"))
	assert.Equal(t, "2Gi", app.fileSystemSize(f.b))
}

func nodeOnlyExpansion(t *testing.T, f *fleet) {
	app := f.newApp("node-only", ofPlainDriver)
	app.runOn(f.a)
	if !f.old { // Kubernetes 1.29 cannot lower a request
		fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Ti"))
		eventually(t, "the kubelet to give up", func() bool {
			resizeStatus := app.pvc().Status.AllocatedResourceStatuses["storage"]
			return resizeStatus == corev1.PersistentVolumeClaimNodeResizeInfeasible
		})
	}
	fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	app.await(hazards.Sized("2Gi"))
	assert.Equal(t, "2Gi", app.fileSystemSize(f.a))
	assert.EqualValues(t, 2<<30, f.array.Volume(app.name).Size)
}

func podMoves(t *testing.T, f *fleet) {
	app := f.newApp("moving")
	app.runOn(f.a)
	require.NoError(t, os.WriteFile(app.file(f.a, "note"), []byte("written on a"), 0o644))

	// The Pod is deleted by force, so its successor comes while its container still runs.
	letStop := f.a.runtime.keepRunning(app.name)
	require.NoError(t, f.removePod(app.name))
	app.schedule(f.b)
	app.awaitEvent("FailedAttachVolume", "Multi-Attach")
	f.newConsole(t, f.config).awaitFinding("volume-held-elsewhere", app.name, "still on Node a")
	assert.Equal(t, []string{"a/m1"}, app.attachedTo())

	letStop()
	app.awaitRunning(f.b)
	assert.Equal(t, []string{"b/m1"}, app.attachedTo())
	assert.Empty(t, app.linksOn(f.a))
	assert.Equal(t, "written on a", string(fixture.Must(os.ReadFile(app.file(f.b, "note")))))
}

func nodeDies(t *testing.T, f *fleet) {
	dying := f.addWorker("dying")
	app := f.newApp("survivor")
	dying.addPlugin(fixture.Driver)
	app.runOn(dying)

	dying.powerOff()
	eventually(t, "the Node to be not ready", func() bool { return !dying.isReady() })
	assert.Equal(t, []string{dying.nodeID()}, app.attachedTo())

	console := f.newConsole(t, f.config)
	console.follow(console.awaitFinding("node-not-ready", dying.name, ""))
	eventually(t, "Kubernetes to delete the Pod", func() bool { return fixture.Get(app.pods, app.name) == nil })
	app.pod = "successor" // Kubernetes deletes by name, and a second delete may be on its way
	app.runOn(f.b)
	assert.Equal(t, []string{"b/m1"}, app.attachedTo())
	assert.True(t, app.isInUseOn(dying), "no kubelet was there to unmount it")
}
