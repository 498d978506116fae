package csinode_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func ExampleEnsureCSINodeOwned() {
	ctx := context.Background()
	client := fakeapi.New().Client()
	csiNodes, nodes := client.StorageV1().CSINodes(), client.CoreV1().Nodes()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}

	// A driver registers, and then the machine is replaced under its name.
	_, _ = nodes.Create(ctx, node, metav1.CreateOptions{})
	entry := storagev1.CSINodeDriver{Name: "disk.example.com", NodeID: "i-1"}
	_, _ = csinode.Register(ctx, csiNodes, nodes, "node-1", entry)
	_ = nodes.Delete(ctx, "node-1", metav1.DeleteOptions{})
	_, _ = nodes.Create(ctx, node, metav1.CreateOptions{})

	result, err := csinode.EnsureCSINodeOwned(ctx, csiNodes, nodes, "node-1")
	fmt.Println(result.Replaced, result.Dropped, err)
	// Output: true [disk.example.com] <nil>
}
