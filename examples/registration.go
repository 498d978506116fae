package main

import (
	"context"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// registration starts just after a Node was replaced: its CSINode still belongs to the old one.
// A driver registers until it succeeds once, and the garbage collector runs at any time.
func registration(api *fakeapi.Server, guarded bool) (explore.World, func() string) {
	admin := api.Client()
	fixture.CSINode(admin, fixture.Node(admin, "node-1"), "old-machine")
	fixture.Delete(admin.CoreV1().Nodes(), "node-1")
	node := fixture.Node(admin, "node-1")
	registered := false

	find := func(ctx context.Context, client kubernetes.Interface) (*storagev1.CSINode, error) {
		csiNodes := client.StorageV1().CSINodes()
		if guarded {
			result, err := csinode.EnsureCSINodeOwned(ctx, csiNodes, client.CoreV1().Nodes(), "node-1")
			return result.CSINode, err
		}
		csiNode, err := csiNodes.Get(ctx, "node-1", metav1.GetOptions{})
		if !preconditions.IsGone(err) {
			return csiNode, err
		}
		owner := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
		csiNode = &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: owner}}
		return csiNodes.Create(ctx, csiNode, metav1.CreateOptions{})
	}
	driver := func(ctx context.Context, client kubernetes.Interface) error {
		if registered {
			return nil
		}
		csiNode, err := find(ctx, client)
		if err != nil {
			return err
		}
		if !hasEntry(csiNode) {
			entry := storagev1.CSINodeDriver{Name: "new.example.com", NodeID: "new-machine"}
			csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, entry)
			_, err = client.StorageV1().CSINodes().Update(ctx, csiNode, metav1.UpdateOptions{})
		}
		registered = err == nil
		return err
	}
	garbageCollector := func(ctx context.Context, _ kubernetes.Interface) error {
		return explore.Step(ctx, "collect garbage", func() error {
			api.CollectGarbage()
			return nil
		})
	}

	live := func() *storagev1.CSINode { return fixture.Get(admin.StorageV1().CSINodes(), "node-1") }
	world := explore.World{
		Actors: []explore.Actor{
			{Name: "driver", Run: driver, Runs: 2},
			{Name: "garbage collector", Run: garbageCollector, Reliable: true},
		},
		Invariants: []func() error{func() error { return unless(!registered || hasEntry(live()), registrationLost) }},
		Goals:      []func() error{func() error { return unless(registered, "the driver never registered") }},
		State:      func() string { return fmt.Sprint(registered) },
	}
	return world, func() string {
		if live() == nil {
			return "there is no CSINode"
		}
		owned := csinode.OwnedBy(live(), node)
		return fmt.Sprintf("CSINode owned by the live Node: %t; driver registered: %t", owned, hasEntry(live()))
	}
}

func hasEntry(csiNode *storagev1.CSINode) bool {
	isNew := func(entry storagev1.CSINodeDriver) bool { return entry.NodeID == "new-machine" }
	return csiNode != nil && slices.ContainsFunc(csiNode.Spec.Drivers, isNew)
}
