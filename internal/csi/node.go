package csi

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// UniqueName returns the name that a Node's status has for a volume.
func UniqueName(driver, handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + driver + "^" + handle)
}

// InUse reports whether a volume may be mounted on node. It is not if node is nil, or has the
// out-of-service taint: an operator has then declared it shut down, and its status is stale.
func InUse(node *corev1.Node, volume corev1.UniqueVolumeName) bool {
	return node != nil && !outOfService(node) && slices.Contains(node.Status.VolumesInUse, volume)
}

func outOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

// CheckNodeName returns an error for a name that no Node can have.
func CheckNodeName(name string) error {
	if name == "" {
		return errors.New("the node name is empty")
	}
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		return fmt.Errorf("the node name %q must be at most 253 lower-case letters, digits, '-' and '.', as in a domain name", name)
	}
	return nil
}
