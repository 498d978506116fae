package csi

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const uniqueNamePrefix = "kubernetes.io/csi/"

// UniqueName returns the name that a Node's status has for a volume.
func UniqueName(driver, handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName(uniqueNamePrefix + driver + "^" + handle)
}

// InUse reports whether a volume may be mounted on node. It is false if node is nil, or has the
// out-of-service taint: an operator has then declared it shut down, and its status is stale.
func InUse(node *corev1.Node, volume corev1.UniqueVolumeName) bool {
	return node != nil && !OutOfService(node) && slices.Contains(node.Status.VolumesInUse, volume)
}

// OutOfService reports whether an operator has declared a Node shut down.
func OutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeOutOfService
	})
}

// RegisteredID returns a driver's node ID on csiNode, which may be nil, or "".
func RegisteredID(csiNode *storagev1.CSINode, driver string) string {
	if csiNode == nil {
		return ""
	}
	for _, entry := range csiNode.Spec.Drivers {
		if entry.Name == driver {
			return entry.NodeID
		}
	}
	return ""
}

// CheckNodeName returns an error for a name that no Node can have.
func CheckNodeName(name string) error {
	if name == "" {
		return errors.New("the node name is empty")
	}
	if problems := validation.IsDNS1123Subdomain(name); len(problems) > 0 {
		const rule = "at most 253 lower-case letters, digits, '-' and '.', as in a domain name"
		return fmt.Errorf("the node name %q must be %s", name, rule)
	}
	return nil
}
