package diagnose

import (
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	translation "k8s.io/csi-translation-lib"
)

// A VolumeID names a volume in its storage system. Several PersistentVolumes may have the same one.
type VolumeID struct{ Driver, Handle string }

// VolumeOf returns a zero VolumeID for a PV that is neither a CSI one nor migrated to CSI.
func VolumeOf(pv *corev1.PersistentVolume) VolumeID {
	if pv.Spec.CSI != nil {
		return VolumeID{Driver: pv.Spec.CSI.Driver, Handle: pv.Spec.CSI.VolumeHandle}
	}
	driver := pv.Annotations["pv.kubernetes.io/migrated-to"]
	if driver == "" {
		return VolumeID{}
	}
	translated, err := translation.New().TranslateInTreePVToCSI(logr.Discard(), pv)
	if err != nil {
		return VolumeID{Driver: driver}
	}
	return VolumeID{Driver: driver, Handle: translated.Spec.CSI.VolumeHandle}
}

// volumesOn returns the CSI volumes in a Node's status.volumesAttached and status.volumesInUse. The kubelet
// lists a volume as in use from when a Pod waits for it until it is unmounted. None is in use on a Node with
// the out-of-service taint: an operator has declared it shut down, so its status is stale.
func volumesOn(node *corev1.Node) (attached, inUse []VolumeID) {
	for _, volume := range node.Status.VolumesAttached {
		if id, ok := parseUniqueName(volume.Name); ok {
			attached = append(attached, id)
		}
	}
	if hasTaint(node, corev1.TaintNodeOutOfService) {
		return attached, nil
	}
	for _, name := range node.Status.VolumesInUse {
		if id, ok := parseUniqueName(name); ok {
			inUse = append(inUse, id)
		}
	}
	return attached, inUse
}

// parseUniqueName is false for a volume that is not a CSI one.
func parseUniqueName(name corev1.UniqueVolumeName) (VolumeID, bool) {
	rest, isCSI := strings.CutPrefix(string(name), "kubernetes.io/csi/")
	driver, handle, ok := strings.Cut(rest, "^")
	return VolumeID{Driver: driver, Handle: handle}, isCSI && ok
}

// multiNode reports whether a volume with these access modes may be attached to several nodes at once.
func multiNode(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}
