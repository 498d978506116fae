package hazards

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// outOfService is the patch with which an operator says that a Node is dead.
const outOfService = `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`

// inUse is the status patch with which a kubelet says that it has a volume mounted.
func inUse(driver, handle string) string {
	return fmt.Sprintf(`{"status":{"volumesInUse":[%q]}}`, uniqueName(driver, handle))
}

// uniqueName is what a Node's status calls a volume.
func uniqueName(driver, handle string) string { return "kubernetes.io/csi/" + driver + "^" + handle }

// A controllerRig is an AttachRig whose volume a Tracker has attached.
type controllerRig struct {
	*AttachRig
	tracker *attach.Tracker
	at      attach.Attachment

	// The Tracker's clients.
	vas   attach.ControllerClient
	nodes typedcorev1.NodeInterface
}

func newControllerRig(t *testing.T, c Cluster) *controllerRig {
	r := &controllerRig{
		AttachRig: NewAttachRig(t, Cluster{Admin: c.Admin, Subject: c.Admin}),
		vas:       c.Subject.StorageV1().VolumeAttachments(),
		nodes:     c.Subject.CoreV1().Nodes(),
	}
	r.at = attach.Attachment{Handle: r.Volume, Node: r.Volume}
	r.restart()
	r.Sync(r.Attacher())
	ok(t, r.attach(r.vas))
	equal(t, "listed after the attach", r.listed(), true)
	return r
}

// restart loads the Tracker, as a new leader does.
func (r *controllerRig) restart() {
	pvs := r.Admin.CoreV1().PersistentVolumes()
	tracker, _, err := attach.LoadTracker(r.T.Context(), r.vas, pvs, r.nodes, fixture.Driver)
	fixture.Check(err)
	r.tracker = tracker
}

func (r *controllerRig) pv() *corev1.PersistentVolume { return fixture.Get(r.PVs, r.Volume) }

func (r *controllerRig) attach(vas attach.ControllerClient) error { return r.attachTo(vas, r.Volume) }

func (r *controllerRig) attachTo(vas attach.ControllerClient, node string) error {
	return r.tracker.Attach(r.T.Context(), vas, r.nodes, r.pv(), node)
}

func (r *controllerRig) detach(vas attach.ControllerClient) error {
	return r.tracker.Detach(r.T.Context(), vas, r.nodes, r.at)
}

// withAttacher runs an operation while an attacher keeps syncing.
func (r *controllerRig) withAttacher(operation func(attach.ControllerClient) error) error {
	done := make(chan error)
	go func() { done <- operation(r.vas) }()
	for {
		_ = r.Try(r.Attacher()) // it may conflict with the operation, and is retried
		select {
		case err := <-done:
			return err
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (r *controllerRig) patchNode(patch string, subresources ...string) {
	fixture.Patch(r.Admin.CoreV1().Nodes(), r.Volume, patch, subresources...)
}

// listed reports whether the Node's status.volumesAttached has the volume.
func (r *controllerRig) listed() bool {
	node := fixture.Get(r.Admin.CoreV1().Nodes(), r.Volume)
	return slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool {
		return string(v.Name) == uniqueName(fixture.Driver, r.Volume)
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
