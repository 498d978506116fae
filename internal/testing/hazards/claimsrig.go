package hazards

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// A claimsRig is a Pod that has a claim on the volume "disk" at the node ID "m1". Every rig is a driver of
// its own, in one namespace and with that one volume ID.
type claimsRig struct {
	Cluster
	claims.Config
	t      *testing.T
	driver string
	pod    *corev1.Pod

	calls Calls
	// nodeErr is what NodeUnpublish returns.
	nodeErr error
}

// The calls of a release.
const (
	nodeUnpublish       = "NodeUnpublish"
	controllerUnpublish = "ControllerUnpublish m1"
)

func newClaimsRig(t *testing.T, c Cluster) *claimsRig {
	r := &claimsRig{Cluster: c, t: t, driver: nameFor(t), pod: fixture.Pod(c.Admin, nameFor(t), "node")}
	r.Config = claims.Config{
		Store: fixture.Must(claims.NewConfigMapStore(c.Subject.CoreV1().ConfigMaps(fixture.Namespace), r.driver)),
		Gone:  claims.PodGone(c.Subject.CoreV1().Pods),
		InUse: func(context.Context, string, claims.Claim) (bool, error) { return false, nil },
		NodeUnpublish: func(context.Context, string, claims.Claim) error {
			r.calls = append(r.calls, nodeUnpublish)
			return r.nodeErr
		},
		ControllerUnpublish: func(_ context.Context, _ string, c claims.Claim) error {
			r.calls = append(r.calls, "ControllerUnpublish "+c.NodeID)
			return nil
		},
	}
	ok(t, r.acquire(claimOf(r.pod)))
	return r
}

func claimOf(pod *corev1.Pod) claims.Claim {
	holder := claims.Holder{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	return claims.Claim{Holder: holder, NodeID: "m1", Mode: claims.SingleNode}
}

func (r *claimsRig) acquire(claim claims.Claim) error {
	return claims.Acquire(r.t.Context(), r.Store, "disk", claim)
}

// release releases the claim of the rig's Pod.
func (r *claimsRig) release() error {
	return claims.Release(r.t.Context(), r.Config, "disk", claimOf(r.pod).Holder)
}

// verdicts counts the outcomes of a pass.
type verdicts struct{ released, kept, failed int }

// reap makes a pass, checks its outcomes and all the calls so far, and returns its error.
func (r *claimsRig) reap(want verdicts, calls Calls) error {
	r.t.Helper()
	report, err := claims.ReapOnStart(r.t.Context(), r.Config)
	got := verdicts{released: len(report.Released), kept: len(report.Kept), failed: len(report.Failed)}
	if got != want {
		r.t.Fatalf("the pass: got %+v, want %+v", got, want)
	}
	equal(r.t, "calls", r.calls, calls)
	return err
}

func (r *claimsRig) forceDelete(pod *corev1.Pod) {
	noGrace := metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}
	fixture.Check(r.Admin.CoreV1().Pods(pod.Namespace).Delete(r.t.Context(), pod.Name, noGrace))
}

// mount makes the Pod's claim anew, on a Node that has the volume in use, and sets Config.InUse.
func (r *claimsRig) mount() (node string) {
	node = fixture.Node(r.Admin, nameFor(r.t)).Name
	fixture.Patch(r.Admin.CoreV1().Nodes(), node, inUse(r.driver, "disk"), "status")
	claim := claimOf(r.pod)
	claim.Node = node
	ok(r.t, r.release())
	ok(r.t, r.acquire(claim))
	r.InUse = claims.VolumeInUse(olderNodes{r.Subject.CoreV1().Nodes()}, r.driver)
	r.calls = nil
	return node
}

// olderNodes shows each Node as it will be in an hour.
type olderNodes struct {
	preconditions.Getter[*corev1.Node]
}

func (o olderNodes) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Node, error) {
	node, err := o.Getter.Get(ctx, name, options)
	if err == nil {
		node.CreationTimestamp.Time = node.CreationTimestamp.Add(-time.Hour)
	}
	return node, err
}

// backdate moves the time that an attribute of the Pod's claim has into the past.
func (r *claimsRig) backdate(key string, by time.Duration) {
	record := fixture.Must(r.Store.Get(r.t.Context(), "disk"))
	attributes := record.Claims[0].Attributes
	attributes[key] = fixture.Must(time.Parse(time.RFC3339, attributes[key])).Add(-by).Format(time.RFC3339)
	fixture.Must(r.Store.Put(r.t.Context(), record))
}

// configMapName returns the name of the volume's ConfigMap.
func (r *claimsRig) configMapName() string {
	ofDriver := metav1.ListOptions{LabelSelector: "csistate/claims-of=" + r.driver}
	list := fixture.Must(r.Admin.CoreV1().ConfigMaps(fixture.Namespace).List(r.t.Context(), ofDriver))
	return list.Items[0].Name
}
