package apiserver

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/csi"
)

func validateAttachment(va *storagev1.VolumeAttachment) (errs field.ErrorList) {
	const maxMetadata, maxMessage = 256 << 10, 1024
	size := 0
	for key, value := range va.Status.AttachmentMetadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		errs = append(errs, field.TooLong(statusPath.Child("attachmentMetadata"), "", maxMetadata))
	}
	check := func(name string, e *storagev1.VolumeError) {
		if e != nil && len(e.Message) > maxMessage {
			// The real server, too, names the wrong limit.
			errs = append(errs, field.TooLong(statusPath.Child(name, "message"), "", maxMetadata))
		}
	}
	check("attachError", va.Status.AttachError)
	check("detachError", va.Status.DetachError)
	return errs
}

func indexOfDriver(node *storagev1.CSINode, name string) int {
	return slices.IndexFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name })
}

func validateCSINode(node *storagev1.CSINode) (errs field.ErrorList) {
	const maxNodeID = 256
	for i, driver := range node.Spec.Drivers {
		entry := specPath.Child("drivers").Index(i)
		if err := csi.CheckDriverName(driver.Name); err != nil {
			errs = append(errs, field.Invalid(entry.Child("name"), driver.Name, err.Error()))
		}
		if indexOfDriver(node, driver.Name) < i {
			errs = append(errs, field.Duplicate(entry.Child("name"), driver.Name))
		}
		if driver.NodeID == "" || len(driver.NodeID) > maxNodeID {
			errs = append(errs, field.Invalid(entry.Child("nodeID"), driver.NodeID, "must have 1 to 256 bytes"))
		}
		for j, key := range driver.TopologyKeys {
			errs = append(errs, wellFormed(validation.IsQualifiedName, key, entry.Child("topologyKeys"))...)
			if slices.Index(driver.TopologyKeys, key) < j {
				errs = append(errs, field.Duplicate(entry.Child("topologyKeys"), key))
			}
		}
		if driver.Allocatable != nil {
			errs = append(errs, atLeast(0, driver.Allocatable.Count, entry.Child("allocatable", "count"))...)
		}
	}
	return errs
}

func validateCSINodeChange(old, node *storagev1.CSINode) (errs field.ErrorList) {
	for i, driver := range node.Spec.Drivers {
		if j := indexOfDriver(old, driver.Name); j >= 0 {
			errs = append(errs, immutable(old.Spec.Drivers[j], driver, specPath.Child("drivers").Index(i))...)
		}
	}
	return errs
}

func validateStorageClass(class *storagev1.StorageClass) field.ErrorList {
	return wellFormed(validation.IsQualifiedName, strings.ToLower(class.Provisioner), field.NewPath("provisioner"))
}

func notNegative(list corev1.ResourceList, at *field.Path) (errs field.ErrorList) {
	for name, quantity := range list {
		if quantity.Sign() < 0 {
			const problem = "must be greater than or equal to 0"
			errs = append(errs, field.Invalid(at.Key(string(name)), quantity.String(), problem))
		}
	}
	return errs
}

func validatePV(pv *corev1.PersistentVolume) field.ErrorList {
	errs := notNegative(pv.Spec.Capacity, specPath.Child("capacity"))
	if pv.Spec.VolumeAttributesClassName != nil && pv.Spec.CSI == nil {
		const problem = "has to be specified when using volumeAttributesClassName"
		errs = append(errs, field.Required(specPath.Child("csi"), problem))
	}
	return errs
}

func validatePVChange(old, pv *corev1.PersistentVolume) field.ErrorList {
	source := pv.Spec.PersistentVolumeSource.DeepCopy()
	if old.Spec.CSI != nil && old.Spec.CSI.ControllerExpandSecretRef == nil && source.CSI != nil {
		source.CSI.ControllerExpandSecretRef = nil // it may be set once
	}
	return immutable(&old.Spec.PersistentVolumeSource, source, specPath.Child("persistentvolumesource"))
}

func validatePVC(pvc *corev1.PersistentVolumeClaim) field.ErrorList {
	errs := slices.Concat(
		notNegative(pvc.Spec.Resources.Requests, specPath.Child("resources")),
		notNegative(pvc.Status.Capacity, statusPath.Child("capacity")),
		notNegative(pvc.Status.AllocatedResources, statusPath.Child("allocatedResources")),
	)
	known := []corev1.ClaimResourceStatus{
		corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimControllerResizeInfeasible,
		corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress,
		corev1.PersistentVolumeClaimNodeResizeInfeasible,
	}
	for _, status := range pvc.Status.AllocatedResourceStatuses {
		if !slices.Contains(known, status) {
			errs = append(errs, field.NotSupported(statusPath.Child("allocatedResourceStatuses"), status, known))
		}
	}
	return errs
}

// validatePVCChange lets a PVC get its PV and its StorageClass once, and a bound one ask for another
// size or VolumeAttributesClass.
func validatePVCChange(old, pvc *corev1.PersistentVolumeClaim) field.ErrorList {
	allowed := old.Spec.DeepCopy()
	if allowed.VolumeName == "" {
		allowed.VolumeName = pvc.Spec.VolumeName
	}
	if allowed.StorageClassName == nil {
		allowed.StorageClassName = pvc.Spec.StorageClassName
	}
	if pvc.Status.Phase == corev1.ClaimBound {
		allowed.Resources.Requests = pvc.Spec.Resources.Requests
		allowed.VolumeAttributesClassName = pvc.Spec.VolumeAttributesClassName
	}
	const defaultMode = corev1.PersistentVolumeFilesystem
	if ptr.Deref(allowed.VolumeMode, defaultMode) == ptr.Deref(pvc.Spec.VolumeMode, defaultMode) {
		allowed.VolumeMode = pvc.Spec.VolumeMode
	}
	errs := immutable(allowed, &pvc.Spec, specPath)

	size := pvc.Spec.Resources.Requests.Storage()
	if size.Cmp(*old.Spec.Resources.Requests.Storage()) < 0 && size.Cmp(*old.Status.Capacity.Storage()) <= 0 {
		at := specPath.Child("resources", "requests", "storage")
		errs = append(errs, field.Forbidden(at, "field can not be less than status.capacity"))
	}
	return errs
}
