package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// registration starts just after a Node was replaced: its CSINode still belongs to the old one.
// A driver registers until it succeeds once, and the garbage collector runs at any time.
func registration(api *fakeapi.Server, guarded bool) (world, error) {
	oldNode := newNode()
	oldNode.UID = "deleted"
	oldCSINode := newCSINode(oldNode)
	oldCSINode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: driverName, NodeID: "old-machine"}}
	node := newNode()
	if err := api.Add(oldCSINode, node); err != nil {
		return world{}, err
	}
	registered := false

	find := func(ctx context.Context, client kubernetes.Interface) (*storagev1.CSINode, error) {
		csiNodes := client.StorageV1().CSINodes()
		if guarded {
			result, err := csinode.EnsureCSINodeOwned(ctx, csiNodes, client.CoreV1().Nodes(), nodeName)
			return result.CSINode, err
		}
		csiNode, err := csiNodes.Get(ctx, nodeName, metav1.GetOptions{})
		if !preconditions.IsGone(err) {
			return csiNode, err
		}
		return csiNodes.Create(ctx, newCSINode(node), metav1.CreateOptions{})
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

	observer := api.Client().StorageV1().CSINodes()
	staysRegistered := func() error {
		csiNode, err := lookUp(observer, nodeName)
		return cmp.Or(err, unless(!registered || hasEntry(csiNode), registrationLost))
	}
	return world{
		World: explore.World{
			Actors: []explore.Actor{
				{Name: "driver", Run: driver, Runs: 2},
				{Name: "garbage collector", Run: garbageCollector, Reliable: true},
			},
			Invariants: []func() error{staysRegistered},
			Goals:      []func() error{func() error { return unless(registered, "the driver never registered") }},
			State:      func() string { return fmt.Sprint(registered) },
		},
		describe: func() (string, error) {
			csiNode, err := lookUp(observer, nodeName)
			if csiNode == nil {
				return "there is no CSINode", err
			}
			const format = "CSINode owned by the live Node: %t; driver registered: %t"
			return fmt.Sprintf(format, csinode.OwnedBy(csiNode, node), hasEntry(csiNode)), err
		},
	}, nil
}

func newCSINode(owner *corev1.Node) *storagev1.CSINode {
	return &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{
		Name:            owner.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: owner.Name, UID: owner.UID}},
	}}
}

func hasEntry(csiNode *storagev1.CSINode) bool {
	isNew := func(entry storagev1.CSINodeDriver) bool { return entry.NodeID == "new-machine" }
	return csiNode != nil && slices.ContainsFunc(csiNode.Spec.Drivers, isNew)
}
