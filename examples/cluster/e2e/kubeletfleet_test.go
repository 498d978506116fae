package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// A fleet is a whole cluster: Kubernetes' controllers, the example driver with its ledger and sidecars, and
// two workers.
type fleet struct {
	*site
	shared      string // the folder that the sandboxes write to
	nodeAccount *rest.Config
	hooks       *sync.Map // a backend.Hook for each volume that has one
	a, b        *worker
}

func startFleet(t testing.TB) *fleet {
	// No Node has an address of this type, so the API server never dials a kubelet.
	p := startPlane(t, "kubelet-preferred-address-types=ExternalDNS")
	f := &fleet{site: p.newSite(t), nodeAccount: p.accountIn("driver/node-rbac.yaml"), hooks: &sync.Map{}}
	f.array.SetHook(func(call backend.Call, apply func()) error {
		if hook, ok := f.hooks.Load(call.Volume); ok {
			return hook.(backend.Hook)(call, apply)
		}
		apply()
		return nil
	})
	f.shareWithSandboxes()
	f.a, f.b = f.addWorker("a"), f.addWorker("b")
	p.startControllers("attachdetach,persistentvolume-binder,pvc-protection,pv-protection,"+
		"nodelifecycle,taint-eviction-controller,podgc",
		"--pvclaimbinder-sync-period=2s", "--node-monitor-period=1s", "--node-monitor-grace-period=10s",
		"--disable-attach-detach-reconcile-sync") // which would put back what a test removes
	f.run("driver", append(quick, f.socket(0), "--node-expansion", "--claims-namespace="+fixture.Namespace)...)
	f.run("attacher", append(quick, f.socket(0), "--reconcile-sync=1h")...)
	f.run("resizer", append(quick, f.socket(0))...)
	f.a.addPlugin(fixture.Driver)
	f.b.addPlugin(fixture.Driver)
	return f
}

// in returns the fleet for the use of a subtest.
func (f fleet) in(t *testing.T) *fleet {
	p, s := *f.plane, *f.site
	p.t, s.t, s.plane, f.site = t, t, &p, &s
	return &f
}

// An app is a PV, its PVC and a Pod that uses it, which all have the volume's name.
type app struct {
	*fleet
	name string
	pod  string // the Pod's name, should a test need another
	pvcs typedcorev1.PersistentVolumeClaimInterface
	pods typedcorev1.PodInterface
}

// newApp has no Pod yet.
func (f *fleet) newApp(name string, edits ...func(*corev1.PersistentVolume)) *app {
	core := f.admin.CoreV1()
	a := &app{fleet: f, name: name, pod: name}
	a.pvcs, a.pods = core.PersistentVolumeClaims(fixture.Namespace), core.Pods(fixture.Namespace)
	fixture.Must(f.array.Do(backend.Call{Op: backend.Create, Volume: name, Size: 1 << 30}))
	pv := &corev1.PersistentVolume{ObjectMeta: fixture.Named(name), Spec: fixture.VolumeSpec(name)}
	pv.Spec.StorageClassName = "expandable"
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: fixture.Namespace, Name: name}
	for _, edit := range edits {
		edit(pv)
	}
	fixture.Must(core.PersistentVolumes().Create(f.t.Context(), pv, metav1.CreateOptions{}))
	fixture.Must(a.pvcs.Create(f.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: fixture.Named(name),
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName:       name,
			StorageClassName: &pv.Spec.StorageClassName,
			AccessModes:      pv.Spec.AccessModes,
			Resources:        corev1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
		},
	}, metav1.CreateOptions{}))
	eventually(f.t, "the PVC to be bound", func() bool { return a.pvc().Status.Phase == corev1.ClaimBound })
	return a
}

func (a *app) pvc() *corev1.PersistentVolumeClaim { return fixture.Get(a.pvcs, a.name) }

func (a *app) pv() *corev1.PersistentVolume {
	return fixture.Get(a.admin.CoreV1().PersistentVolumes(), a.name)
}

// schedule creates the Pod.
func (a *app) schedule(w *worker) { fixture.Pod(a.admin, a.pod, w.name, a.name) }

// runOn creates the Pod, and waits until it runs.
func (a *app) runOn(w *worker) {
	a.t.Helper()
	a.schedule(w)
	a.awaitRunning(w)
}

func (a *app) awaitRunning(w *worker) {
	a.t.Helper()
	eventually(a.t, "the Pod to run on "+w.name, func() bool {
		pod := fixture.Get(a.pods, a.pod)
		require.NotNil(a.t, pod, "it was deleted")
		return pod.Status.Phase == corev1.PodRunning
	})
	require.DirExists(a.t, a.file(w, "")+"/")
	require.Contains(a.t, a.attachedTo(), w.nodeID())
}

// stop deletes the Pod, and waits until its kubelet has let it go.
func (a *app) stop() {
	a.t.Helper()
	fixture.Delete(a.pods, a.pod)
	eventually(a.t, "the Pod to go", func() bool { return fixture.Get(a.pods, a.pod) == nil })
}

// file returns the path of a file in the volume, through the mount of the container that runs on w.
func (a *app) file(w *worker, name string) string {
	a.t.Helper()
	mount := w.runtime.mountOf(a.name)
	require.NotEmpty(a.t, mount, "no container runs on %s", w.name)
	return filepath.Join(mount, name)
}

// fileSystemSize returns what NodeExpandVolume has last recorded.
func (a *app) fileSystemSize(w *worker) string {
	a.t.Helper()
	size := fixture.Must(strconv.ParseInt(string(fixture.Must(os.ReadFile(a.file(w, ".size")))), 10, 64))
	return resource.NewQuantity(size, resource.BinarySI).String()
}

func (a *app) attachedTo() []string { return a.array.Volume(a.name).NodeIDs }

func (a *app) isInUseOn(w *worker) bool {
	return slices.ContainsFunc(w.node().Status.VolumesInUse, func(v corev1.UniqueVolumeName) bool {
		return strings.HasSuffix(string(v), "^"+a.name)
	})
}

// answer has the array fail each call on the volume for which refuse returns an error.
func (a *app) answer(refuse func(backend.Call) error) {
	a.hooks.Store(a.name, backend.Hook(func(call backend.Call, apply func()) error {
		err := refuse(call)
		if err == nil {
			apply()
		}
		return err
	}))
}

func (a *app) await(want hazards.ResizeState) {
	a.t.Helper()
	a.awaitResizeState(a.name, want)
}

// awaitEvent waits for an Event about the Pod or the PVC.
func (a *app) awaitEvent(reason, text string) {
	a.t.Helper()
	selector := metav1.ListOptions{FieldSelector: "involvedObject.name=" + a.name + ",reason=" + reason}
	eventually(a.t, "the Event "+reason+": "+text, func() bool {
		events := fixture.Must(a.admin.CoreV1().Events(fixture.Namespace).List(a.t.Context(), selector))
		return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return strings.Contains(e.Message, text) })
	})
}
