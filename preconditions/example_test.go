package preconditions_test

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/preconditions"
)

func ExamplePatchBytes() {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1", UID: "5f2c", ResourceVersion: "41"}}
	cordoned := node.DeepCopy()
	cordoned.Spec.Unschedulable = true

	patch, _ := preconditions.PatchBytes(node, cordoned)
	fmt.Println(string(patch))
	// Output: {"metadata":{"resourceVersion":"41","uid":"5f2c"},"spec":{"unschedulable":true}}
}
