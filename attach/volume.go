package attach

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/csi"
)

// A VolumeID names a volume in its storage system. Several PersistentVolumes may have the same one.
type VolumeID struct{ Driver, Handle string }

// VolumesOn returns the CSI volumes in a Node's status.volumesAttached and status.volumesInUse. The kubelet
// lists a volume as in use from when a Pod waits for it until it is unmounted. None is in use on a Node with
// the out-of-service taint: an operator has declared it shut down, so its status is stale.
func VolumesOn(node *corev1.Node) (attached, inUse []VolumeID) {
	if node == nil {
		return nil, nil
	}
	for _, volume := range node.Status.VolumesAttached {
		if driver, handle, ok := csi.ParseUniqueName(volume.Name); ok {
			attached = append(attached, VolumeID{Driver: driver, Handle: handle})
		}
	}
	for _, name := range csi.VolumesInUse(node) {
		if driver, handle, ok := csi.ParseUniqueName(name); ok {
			inUse = append(inUse, VolumeID{Driver: driver, Handle: handle})
		}
	}
	return attached, inUse
}

// MultiNode reports whether a volume with these access modes may be attached to several nodes at once.
func MultiNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}
