package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

// A machine is what now stands behind a Node's name.
type machine struct {
	nodeID string
	boots  int
	stop   func()
}

func nodeOf(nodeID string) string {
	node, _, _ := strings.Cut(nodeID, "/")
	return node
}

// boot creates a Node, in place of an earlier one, and keeps the driver registered on it under a new ID.
func (c *chaos) boot(i int) {
	m, name := &c.machines[i], fmt.Sprint("n", i)
	if m.boots++; m.stop != nil {
		m.stop()
		eventually(c.t, "the API server", func() bool {
			return c.admin.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}) == nil
		})
	}
	fixture.Node(c.admin, name)
	m.nodeID = fmt.Sprint(name, "/m", m.boots)
	kubelet, entry := c.asNode(name), storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: m.nodeID}
	m.stop = background(c.t, func(ctx context.Context) {
		nodes := kubelet.CoreV1().Nodes()
		beat := func(csinode.Result, error) { heartbeat(ctx, nodes, name) }
		_ = csinode.KeepRegistered(ctx, kubelet.StorageV1().CSINodes(), nodes, name, entry, 5*time.Second, beat) // it ends with ctx
	})
}

// heartbeat posts a Node's status, as a kubelet does. Kubernetes' controller takes an attachment that
// it finds at its start for mounted, and does not detach it until the Node's next update.
func heartbeat(ctx context.Context, nodes typedcorev1.NodeInterface, name string) {
	patch := fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`, time.Now().Format(time.RFC3339))
	_, _ = nodes.PatchStatus(ctx, name, []byte(patch)) // the next one makes up for a failure
}

// A wish is what a user last asked of a volume.
type wish struct {
	node, class string
	mebibytes   int64
}

// users moves Pods and edits claims. A user mostly waits for the backend, but now and then does not.
// A request that fails is not repeated: the end is judged against what the API holds.
func (c *chaos) users(ctx context.Context) {
	const users = 10
	var running sync.WaitGroup
	for user := range users {
		running.Go(func() {
			wait.UntilWithContext(ctx, func(context.Context) {
				i := c.intN(chaosVolumes/users)*users + user
				c.act(c.t.Context(), fmt.Sprint("v", i), &c.wishes[i], c.intN(50) == 0)
			}, 50*time.Millisecond)
		})
	}
	running.Wait()
}

func (c *chaos) act(ctx context.Context, name string, w *wish, impatient bool) {
	edit := func(patch string) (done bool) {
		_, err := c.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err == nil
	}
	truth := c.array.Volume(name)
	switch roll := c.intN(10); {
	case roll < 7 && (impatient || nodeOf(strings.Join(truth.NodeIDs, "")) == w.node):
		if w.node != "" || impatient {
			_ = c.removePod(name)
		}
		if w.node == "" || roll < 2 {
			w.node = fmt.Sprint("n", c.intN(chaosNodes))
			_, _ = c.admin.CoreV1().Pods(fixture.Namespace).Create(ctx, fixture.NewPod(name, w.node, name), metav1.CreateOptions{})
		} else {
			w.node = ""
		}
	case roll == 7 && (impatient || truth.Size >= w.mebibytes<<20):
		w.mebibytes = max(w.mebibytes, 1024) + 1
		request := fixture.RequestSize(fmt.Sprint(w.mebibytes, "Mi"))
		if c.old || c.intN(10) > 0 {
			edit(request)
			return
		}
		edit(fixture.RequestSize("2Ti")) // too much; it must be lowered even if the run ends here
		time.Sleep(time.Duration(c.intN(300)) * time.Millisecond)
		if wait.PollUntilContextTimeout(ctx, time.Second, 3*time.Minute, true, func(context.Context) (bool, error) { return edit(request), nil }) != nil {
			c.t.Errorf("the request of %s cannot be lowered", name)
		}
	case roll == 8 && !c.old && (impatient || truth.Parameters["tier"] == w.class):
		w.class = fmt.Sprint("class", c.intN(2))
		edit(fixture.RequestClass(w.class))
	}
}

// watchClaims fails the test if a capacity falls, and plays the kubelets' part in expansions.
func (c *chaos) watchClaims() {
	options := &sidecar.Options{RetryStart: 100 * time.Millisecond, RetryMax: time.Second}
	informers := options.Informers(c.admin)
	pvcs, pvs := informers.Core().V1().PersistentVolumeClaims(), informers.Core().V1().PersistentVolumes()
	checkGrowth := func(name string, was, is corev1.ResourceList) {
		if is.Storage().Cmp(*was.Storage()) < 0 {
			c.t.Errorf("a capacity of %s fell from %v to %v", name, was.Storage(), is.Storage())
		}
	}
	kubelets := options.NewQueue(func(ctx context.Context, name string) error {
		pvc, _ := pvcs.Lister().PersistentVolumeClaims(fixture.Namespace).Get(name)
		pv, err := fixture.Live(ctx, c.admin.CoreV1().PersistentVolumes())(name)
		if err == nil {
			_, err = resize.ExpandOnNode(ctx, c.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), pvc, pv, time.Minute, func(_ context.Context, size resource.Quantity) error {
				if disk := c.array.Volume(name).Size; size.Value() > disk {
					c.t.Errorf("the file system of %s is to have %v on a disk of %d bytes", name, &size, disk)
				}
				return nil
			})
		}
		return err
	})
	fixture.Check(sidecar.OnChange(pvs.Informer(), func(old, pv *corev1.PersistentVolume) {
		if old != nil && pv != nil {
			checkGrowth(pv.Name, old.Spec.Capacity, pv.Spec.Capacity)
		}
	}))
	fixture.Check(sidecar.OnChange(pvcs.Informer(), func(old, pvc *corev1.PersistentVolumeClaim) {
		if old == nil || pvc == nil {
			return
		}
		checkGrowth(pvc.Name, old.Status.Capacity, pvc.Status.Capacity)
		for _, condition := range pvc.Status.Conditions {
			if condition.Type == corev1.PersistentVolumeClaimFileSystemResizePending && pvc.Status.AllocatedResourceStatuses["storage"] != corev1.PersistentVolumeClaimNodeResizeInProgress {
				kubelets.Add(pvc.Name)
			}
		}
	}))
	background(c.t, func(ctx context.Context) {
		informers.Start(ctx.Done())
		kubelets.Run(ctx, 4)
		informers.Shutdown()
	})
}
