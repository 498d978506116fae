package hazards

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// Claims plays the races of releasing claims, on the durable store.
func Claims(t *testing.T, c Cluster) {
	const (
		backupFinalizer = `{"metadata":{"finalizers":["example.com/backup"]}}`
		succeeded       = `{"status":{"phase":"Succeeded"}}`
	)
	ctx := t.Context()
	pods := c.Admin.CoreV1().Pods(fixture.Namespace)
	nodes := c.Admin.CoreV1().Nodes()
	configMaps := c.Admin.CoreV1().ConfigMaps(fixture.Namespace)
	run := func(name string, play func(*testing.T, *claimsRig)) {
		t.Run(name, func(t *testing.T) { play(t, newClaimsRig(t, c)) })
	}

	run("the leader changes during a release", func(t *testing.T, r *claimsRig) {
		r.nodeErr = errors.New("deposed")
		fails(t, r.release(), saying("deposed"))
		fails(t, r.acquire(claimOf(r.pod)), saying("being released"))
		r.nodeErr = nil
		// The new leader resumes it.
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, nodeUnpublish, controllerUnpublish}))
	})
	run("the holder is force-deleted and its name is used again", func(t *testing.T, r *claimsRig) {
		r.forceDelete(r.pod)
		fixture.Pod(c.Admin, r.pod.Name, "node")
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, controllerUnpublish}))
	})
	run("the holder cannot be read", func(t *testing.T, r *claimsRig) {
		r.Gone = func(context.Context, claims.Holder) (bool, error) { return true, errors.New("no view") }
		fails(t, r.reap(verdicts{kept: 1}, Calls{}), saying("no view"))
	})
	run("the holder is asked to stop but still runs", func(t *testing.T, r *claimsRig) {
		fixture.Delete(pods, r.pod.Name)
		ok(t, r.reap(verdicts{kept: 1}, Calls{}))
		fixture.Patch(pods, r.pod.Name, succeeded, "status")
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, controllerUnpublish}))
	})
	run("a finished Pod's volume is still mounted", func(t *testing.T, r *claimsRig) {
		node := r.mount()
		fixture.Patch(pods, r.pod.Name, succeeded, "status")
		ok(t, r.reap(verdicts{kept: 1}, Calls{}))
		fixture.Patch(nodes, node, inUse("other", "disk"), "status") // only another driver's volume is left
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, controllerUnpublish}))
	})
	run("a force-deleted Pod's Node goes out of service", func(t *testing.T, r *claimsRig) {
		node := r.mount()
		r.forceDelete(r.pod)
		ok(t, r.reap(verdicts{kept: 1}, Calls{}))
		fixture.Patch(nodes, node, outOfService)
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, controllerUnpublish}))
	})
	run("a force-deleted Pod's Node is gone", func(t *testing.T, r *claimsRig) {
		fixture.Delete(nodes, r.mount())
		r.forceDelete(r.pod)
		ok(t, r.reap(verdicts{kept: 1}, Calls{}))
		r.backdate("csistate/nodeMissing", 6*time.Minute)
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, controllerUnpublish}))
	})
	run("a force-deleted Pod's Node is made again", func(t *testing.T, r *claimsRig) {
		node := r.mount()
		r.InUse = claims.VolumeInUse(c.Subject.CoreV1().Nodes(), r.driver)
		fixture.Delete(nodes, node)
		fixture.Node(c.Admin, node)
		r.forceDelete(r.pod)
		ok(t, r.reap(verdicts{kept: 1}, Calls{}))
	})
	run("a claim names no Node", func(t *testing.T, r *claimsRig) {
		r.InUse = claims.VolumeInUse(c.Subject.CoreV1().Nodes(), r.driver)
		r.forceDelete(r.pod)
		fails(t, r.reap(verdicts{kept: 1}, Calls{}), saying("no node name"))
	})
	run("the use is that of another Pod on the node", func(t *testing.T, r *claimsRig) {
		other := fixture.Pod(c.Admin, r.pod.Name+"-2", "node")
		claim := claimOf(other)
		claim.Node = r.mount()
		ok(t, r.acquire(claim))
		r.forceDelete(r.pod)
		ok(t, r.reap(verdicts{released: 1, kept: 1}, Calls{nodeUnpublish}))
		r.forceDelete(other)
		ok(t, r.reap(verdicts{kept: 1}, Calls{nodeUnpublish})) // the last claim waits for the unmount
	})
	run("a finalizer is on the ConfigMap", func(t *testing.T, r *claimsRig) {
		name := r.configMapName()
		labels := func() map[string]string { return fixture.Get(configMaps, name).Labels }
		claim := claimOf(r.pod)
		fixture.Patch(configMaps, name, backupFinalizer)
		ok(t, r.release())
		ok(t, r.reap(verdicts{}, Calls{nodeUnpublish, controllerUnpublish}))
		equal(t, "the labels", labels(), map[string]string{"csistate/no-claims-of": r.driver})

		ok(t, r.acquire(claim))
		// The label no-claims-of must go, since it says that the ConfigMap is safe to delete.
		equal(t, "the labels", labels(), map[string]string{"csistate/claims-of": r.driver})
		fixture.Patch(configMaps, name, fixture.NoFinalizers)
		claim.NodeID = "m2"
		fails(t, r.acquire(claim), saying("holds it"))
		ok(t, r.release())
		equal(t, "deleted", fixture.Get(configMaps, name) == nil, true)
	})
	run("the ConfigMap is being deleted", func(t *testing.T, r *claimsRig) {
		name := r.configMapName()
		other := claimOf(r.pod)
		other.Holder.Name = "other"
		fixture.Patch(configMaps, name, backupFinalizer)
		fixture.Delete(configMaps, name)
		fails(t, r.acquire(other), saying("being deleted"))
		ok(t, r.release())
		ok(t, r.reap(verdicts{}, Calls{nodeUnpublish, controllerUnpublish}))
		fails(t, r.acquire(other), saying("being deleted"))

		fixture.Patch(configMaps, name, fixture.NoFinalizers)
		ok(t, r.acquire(other))
	})
	run("the last claim on a node does the controller unpublish", func(t *testing.T, r *claimsRig) {
		other := fixture.Pod(c.Admin, r.pod.Name+"-2", "node")
		ok(t, r.acquire(claimOf(other)))
		r.forceDelete(r.pod)
		ok(t, r.reap(verdicts{released: 1, kept: 1}, Calls{nodeUnpublish}))
		r.forceDelete(other)
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, nodeUnpublish, controllerUnpublish}))
	})
	run("the node is gone for good", func(t *testing.T, r *claimsRig) {
		r.forceDelete(r.pod)
		r.nodeErr = errors.New("no route")
		fails(t, r.reap(verdicts{failed: 1}, Calls{nodeUnpublish}), saying("no route"))
		r.nodeErr = fmt.Errorf("m1: %w", claims.ErrNodeGone)
		ok(t, r.reap(verdicts{released: 1}, Calls{nodeUnpublish, nodeUnpublish, controllerUnpublish}))
	})
	run("a record is made of characters that JSON escapes", func(t *testing.T, r *claimsRig) {
		claim := claimOf(r.pod)
		claim.Attributes = map[string]string{"json": strings.Repeat(`"`, 500_000)}
		ok(t, claims.Acquire(ctx, r.Store, "quoted", claim))
		ok(t, claims.Release(ctx, r.Config, "quoted", claim.Holder))
	})
	run("a full record refuses an acquire and takes every release", func(t *testing.T, r *claimsRig) {
		record := claims.Record{Volume: "full"}
		for i := range 3000 {
			record.Claims = append(record.Claims, ordinaryClaim(i))
		}
		fixture.Must(r.Store.Put(ctx, record))

		// Fill it to the last few bytes.
		room := 1 << 17
		for i := 3000; room > 0; i++ {
			padded := ordinaryClaim(i)
			padded.Attributes = map[string]string{"pad": strings.Repeat("x", room)}
			if err := claims.Acquire(ctx, r.Store, "full", padded); err != nil {
				fails(t, err, wrapping(claims.ErrFull))
				room /= 4
			}
		}

		// Every other claim reaches its longest checkpoint, and the first can still be released.
		record = fixture.Must(r.Store.Get(ctx, "full"))
		for i := 1; i < len(record.Claims); i++ {
			record.Claims[i].Checkpoint = claims.NodeDetached
			record.Claims[i].Release = "0123456789abcdef"
		}
		ok(t, fixture.ErrorOf(r.Store.Put(ctx, record)))
		ok(t, claims.Release(ctx, r.Config, "full", ordinaryClaim(0).Holder))
	})
}

// ordinaryClaim returns a claim whose names have the lengths that docs/reference.md gives.
func ordinaryClaim(i int) claims.Claim {
	return claims.Claim{
		Holder: claims.Holder{
			Kind:      "Pod",
			Namespace: "production-tenant",
			Name:      fmt.Sprintf("web-frontend-7d9f8b6c5d-%05d", i),
			UID:       types.UID(fmt.Sprintf("%036d", i)),
		},
		Node:     "ip-10-100-100-100.eu-west-1.compute.internal",
		NodeID:   "i-0123456789abcdef0",
		Mode:     claims.ManyWriters,
		Acquired: 1,
	}
}
