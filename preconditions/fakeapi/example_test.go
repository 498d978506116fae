package fakeapi_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/preconditions/fakeapi"
)

func Example() {
	ctx := context.Background()
	nodes := fakeapi.New().Client().CoreV1().Nodes()
	node, _ := nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}, metav1.CreateOptions{})

	node.Spec.Unschedulable = true
	_, err := nodes.Update(ctx, node, metav1.UpdateOptions{})
	fmt.Println("first update:", err)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	fmt.Println("the same copy conflicts:", apierrors.IsConflict(err))
	// Output:
	// first update: <nil>
	// the same copy conflicts: true
}
