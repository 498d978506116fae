package hazards

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
)

const backupFinalizer = `{"metadata":{"finalizers":["example.com/backup"]}}`

type claimsRig struct {
	claims.Config
	t       *testing.T
	pod     *corev1.Pod
	calls   []string
	nodeErr error
}

func (r *claimsRig) reap(want, calls string) error {
	r.t.Helper()
	report, err := claims.ReapOnStart(r.t.Context(), r.Config)
	shows(r.t, "released, kept and failed", []int{len(report.Released), len(report.Kept), len(report.Failed)}, want)
	shows(r.t, "calls", r.calls, calls)
	return err
}

// Claims plays the races of releasing claims, on the durable store.
func Claims(t *testing.T, c Cluster) {
	ctx, pods := t.Context(), c.Admin.CoreV1().Pods(fixture.Namespace)
	nodes, configMaps := c.Admin.CoreV1().Nodes(), c.Admin.CoreV1().ConfigMaps(fixture.Namespace)
	recordName := func(t *testing.T) string {
		return fixture.Must(configMaps.List(ctx, metav1.ListOptions{LabelSelector: "csistate/claims-of=" + nameFor(t)})).Items[0].Name
	}
	storeOf := func(driver string) claims.Store {
		return fixture.Must(claims.NewConfigMapStore(c.Subject.CoreV1().ConfigMaps(fixture.Namespace), driver))
	}
	claimOf := func(pod *corev1.Pod) claims.Claim {
		return claims.Claim{Holder: claims.Holder{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}, NodeID: "m1", Mode: claims.SingleNode}
	}
	collect := func(pod *corev1.Pod) {
		fixture.Check(pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}))
	}
	// Every test is a driver of its own, in one namespace and on one volume ID.
	run := func(name string, play func(*testing.T, *claimsRig)) {
		t.Run(name, func(t *testing.T) {
			r := &claimsRig{t: t, pod: fixture.Pod(c.Admin, nameFor(t), "node")}
			r.Config = claims.Config{
				Store: storeOf(nameFor(t)), Gone: claims.PodGone(c.Subject.CoreV1().Pods),
				NodeUnpublish: func(context.Context, string, claims.Claim) error { r.calls = append(r.calls, "node"); return r.nodeErr },
				ControllerUnpublish: func(_ context.Context, _ string, c claims.Claim) error {
					r.calls = append(r.calls, c.NodeID)
					return nil
				},
			}
			ok(t, claims.Acquire(ctx, r.Store, "disk", claimOf(r.pod)))
			play(t, r)
		})
	}

	run("the leader changes during a release", func(t *testing.T, r *claimsRig) {
		r.nodeErr = errors.New("deposed")
		fails(t, claims.Release(ctx, r.Config, "disk", claimOf(r.pod).Holder), saying("deposed"))
		fails(t, claims.Acquire(ctx, r.Store, "disk", claimOf(r.pod)), saying("being released"))
		r.nodeErr = nil
		ok(t, r.reap("[1 0 0]", "[node node m1]"))
	})
	run("the holder is collected and its name is used again", func(t *testing.T, r *claimsRig) {
		collect(r.pod)
		fixture.Pod(c.Admin, r.pod.Name, "node")
		ok(t, r.reap("[1 0 0]", "[node m1]"))
	})
	run("the holder cannot be read", func(t *testing.T, r *claimsRig) {
		r.Gone = func(context.Context, claims.Holder) (bool, error) { return true, errors.New("no view") }
		fails(t, r.reap("[0 1 0]", "[]"), saying("no view"))
	})
	run("the holder is asked to stop but still runs", func(t *testing.T, r *claimsRig) {
		fixture.Delete(pods, r.pod.Name)
		ok(t, r.reap("[0 1 0]", "[]"))
		fixture.Patch(pods, r.pod.Name, `{"status":{"phase":"Succeeded"}}`, "status")
		ok(t, r.reap("[1 0 0]", "[node m1]"))
	})
	// mounted gives the Pod's claim a Node that has the volume in use.
	mounted := func(t *testing.T, r *claimsRig) (node string) {
		node, claim := nameFor(t), claimOf(r.pod)
		claim.Node = node
		fixture.Node(c.Admin, node)
		fixture.Patch(nodes, node, `{"status":{"volumesInUse":["kubernetes.io/csi/`+nameFor(t)+`^disk"]}}`, "status")
		ok(t, claims.Release(ctx, r.Config, "disk", claim.Holder))
		ok(t, claims.Acquire(ctx, r.Store, "disk", claim))
		r.InUse, r.calls = claims.VolumeInUse(c.Subject.CoreV1().Nodes(), nameFor(t)), nil
		return node
	}
	run("C10 a finished Pod's volume is still mounted", func(t *testing.T, r *claimsRig) {
		node := mounted(t, r)
		fixture.Patch(pods, r.pod.Name, `{"status":{"phase":"Succeeded"}}`, "status")
		ok(t, r.reap("[0 1 0]", "[]"))
		fixture.Patch(nodes, node, `{"status":{"volumesInUse":["kubernetes.io/csi/other^disk"]}}`, "status")
		ok(t, r.reap("[1 0 0]", "[node m1]"))
	})
	run("C10 a force-deleted Pod's Node goes out of service", func(t *testing.T, r *claimsRig) {
		node := mounted(t, r)
		collect(r.pod)
		ok(t, r.reap("[0 1 0]", "[]"))
		fixture.Patch(nodes, node, `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`)
		ok(t, r.reap("[1 0 0]", "[node m1]"))
	})
	run("C10 a force-deleted Pod's Node is gone", func(t *testing.T, r *claimsRig) {
		fixture.Delete(nodes, mounted(t, r))
		collect(r.pod)
		ok(t, r.reap("[1 0 0]", "[node m1]"))
	})
	run("C10 a claim names no Node", func(t *testing.T, r *claimsRig) {
		r.InUse = claims.VolumeInUse(c.Subject.CoreV1().Nodes(), nameFor(t))
		collect(r.pod)
		fails(t, r.reap("[0 1 0]", "[]"), saying("no node name"))
	})
	run("C10 the use is that of another Pod on the node", func(t *testing.T, r *claimsRig) {
		other := fixture.Pod(c.Admin, r.pod.Name+"-2", "node")
		claim := claimOf(other)
		claim.Node = mounted(t, r)
		ok(t, claims.Acquire(ctx, r.Store, "disk", claim))
		collect(r.pod)
		ok(t, r.reap("[1 1 0]", "[node]"))
		collect(other)
		ok(t, r.reap("[0 1 0]", "[node]"))
	})
	run("C16 a finalizer is on the ConfigMap", func(t *testing.T, r *claimsRig) {
		name, claim := recordName(t), claimOf(r.pod)
		fixture.Patch(configMaps, name, backupFinalizer)
		ok(t, claims.Release(ctx, r.Config, "disk", claim.Holder))
		ok(t, r.reap("[0 0 0]", "[node m1]"))
		shows(t, "the labels", fixture.Get(configMaps, name).Labels, "map[csistate/no-claims-of:"+nameFor(t)+"]")

		ok(t, claims.Acquire(ctx, r.Store, "disk", claim))
		// A rollback deletes the ConfigMaps that have the other label.
		shows(t, "the labels", fixture.Get(configMaps, name).Labels, "map[csistate/claims-of:"+nameFor(t)+"]")
		fixture.Patch(configMaps, name, fixture.NoFinalizers)
		claim.NodeID = "m2"
		fails(t, claims.Acquire(ctx, r.Store, "disk", claim), saying("holds it"))
		ok(t, claims.Release(ctx, r.Config, "disk", claim.Holder))
		shows(t, "deleted", fixture.Get(configMaps, name) == nil, "true")
	})
	run("C16 the ConfigMap is being deleted", func(t *testing.T, r *claimsRig) {
		name, claim, other := recordName(t), claimOf(r.pod), claimOf(r.pod)
		other.Holder.Name = "other"
		fixture.Patch(configMaps, name, backupFinalizer)
		fixture.Delete(configMaps, name)
		fails(t, claims.Acquire(ctx, r.Store, "disk", other), saying("being deleted"))
		ok(t, claims.Release(ctx, r.Config, "disk", claim.Holder))
		ok(t, r.reap("[0 0 0]", "[node m1]"))
		fails(t, claims.Acquire(ctx, r.Store, "disk", other), saying("being deleted"))

		fixture.Patch(configMaps, name, fixture.NoFinalizers)
		ok(t, claims.Acquire(ctx, r.Store, "disk", other))
	})
	run("C11 the last claim on a node does the controller unpublish", func(t *testing.T, r *claimsRig) {
		other := fixture.Pod(c.Admin, r.pod.Name+"-2", "node")
		ok(t, claims.Acquire(ctx, r.Store, "disk", claimOf(other)))
		collect(r.pod)
		ok(t, r.reap("[1 1 0]", "[node]"))
		collect(other)
		ok(t, r.reap("[1 0 0]", "[node node m1]"))
	})
	run("the node is gone for good", func(t *testing.T, r *claimsRig) {
		collect(r.pod)
		r.nodeErr = errors.New("no route")
		fails(t, r.reap("[0 0 1]", "[node]"), saying("no route"))
		r.nodeErr = fmt.Errorf("m1: %w", claims.ErrNodeGone)
		ok(t, r.reap("[1 0 0]", "[node node m1]"))
	})
	run("a record is made of characters that JSON escapes", func(t *testing.T, r *claimsRig) {
		claim := claimOf(r.pod)
		claim.Attributes = map[string]string{"json": strings.Repeat(`"`, 500_000)}
		ok(t, claims.Acquire(ctx, r.Store, "quoted", claim))
		ok(t, claims.Release(ctx, r.Config, "quoted", claim.Holder))
	})
	run("a full record refuses an acquire and takes every release", func(t *testing.T, r *claimsRig) {
		ordinary := func(i int) claims.Claim {
			uid := types.UID(fmt.Sprintf("%036d", i))
			return claims.Claim{
				Holder: claims.Holder{Kind: "Pod", Namespace: "production-tenant", Name: fmt.Sprintf("web-frontend-7d9f8b6c5d-%05d", i), UID: uid},
				Node:   "ip-10-100-100-100.eu-west-1.compute.internal", NodeID: "i-0123456789abcdef0", Mode: claims.ManyWriters, Acquired: 1,
			}
		}
		record := claims.Record{Volume: "full"}
		for i := range 3000 {
			record.Claims = append(record.Claims, ordinary(i))
		}
		fixture.Must(r.Store.Put(ctx, record))
		for i, room := 3000, 1<<17; room > 0; i++ { // fill it to the last few bytes
			padded := ordinary(i)
			padded.Attributes = map[string]string{"pad": strings.Repeat("x", room)}
			if err := claims.Acquire(ctx, r.Store, "full", padded); err != nil {
				fails(t, err, func(err error) bool { return errors.Is(err, claims.ErrFull) })
				room /= 4
			}
		}
		record = fixture.Must(r.Store.Get(ctx, "full"))
		for i := range record.Claims[1:] {
			record.Claims[i+1].Checkpoint, record.Claims[i+1].Release = claims.NodeDetached, "0123456789abcdef"
		}
		ok(t, fixture.ErrorOf(r.Store.Put(ctx, record)))
		ok(t, claims.Release(ctx, r.Config, "full", ordinary(0).Holder))
	})
}
