package apiserver

import (
	"reflect"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/csistate/csistate/internal/csi"
)

func allowsUnconditionalUpdate(obj Object) bool {
	switch obj.(type) {
	case *storagev1.VolumeAttachment, *storagev1.CSINode, *coordinationv1.Lease:
		return false
	}
	return true
}

// dropUnwritable silently undoes the changes that this subresource cannot make.
func dropUnwritable(old, obj Object, subresource string) {
	kept := "Status"
	if subresource == "status" {
		kept = "Spec"
		if _, ok := obj.(*storagev1.VolumeAttachment); ok {
			obj.SetFinalizers(old.GetFinalizers())
			obj.SetAnnotations(old.GetAnnotations())
			obj.SetLabels(old.GetLabels())
			obj.SetOwnerReferences(old.GetOwnerReferences())
		}
	}
	if to := part(obj, kept); to.IsValid() {
		to.Set(part(old, kept))
	}
	if va, ok := obj.(*storagev1.VolumeAttachment); ok && subresource == "status" && va.Status.AttachError != nil {
		va.Status.AttachError.ErrorCode = nil
	}
}

// validate checks obj. old is nil for a create.
func validate(t *table, old, obj Object) error {
	metadata := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMetaAccessor(obj, obj.GetNamespace() != "", path.ValidatePathSegmentName, metadata)
	if old != nil {
		errs = append(errs, apivalidation.ValidateObjectMetaAccessorUpdate(obj, old, metadata)...)
	}
	switch o := obj.(type) {
	case *storagev1.VolumeAttachment:
		was, _ := old.(*storagev1.VolumeAttachment)
		errs = append(errs, validateAttachment(was, o)...)
	case *storagev1.CSINode:
		was, _ := old.(*storagev1.CSINode)
		errs = append(errs, validateCSINode(was, o)...)
	case *corev1.PersistentVolumeClaim:
		errs = append(errs, validateClaim(o)...)
	case *corev1.ConfigMap:
		size := 0
		for _, value := range o.Data {
			size += len(value)
		}
		for _, value := range o.BinaryData {
			size += len(value)
		}
		if size > 1<<20 {
			errs = append(errs, field.TooLong(field.NewPath(""), "", 1<<20))
		}
	}
	return invalid(t, obj, errs...)
}

func invalid(t *table, obj Object, errs ...*field.Error) error {
	if len(errs) == 0 {
		return nil
	}
	kind := schema.GroupKind{Group: t.resource.Group, Kind: reflect.TypeOf(obj).Elem().Name()}
	return apierrors.NewInvalid(kind, obj.GetName(), errs)
}

func validateAttachment(old, va *storagev1.VolumeAttachment) (errs field.ErrorList) {
	const maxMetadata, maxMessage = 256 << 10, 1024
	if old != nil && !equality.Semantic.DeepEqual(old.Spec, va.Spec) {
		errs = append(errs, field.Invalid(field.NewPath("spec"), "", "field is immutable"))
	}
	size := 0
	for key, value := range va.Status.AttachmentMetadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		errs = append(errs, field.TooLong(field.NewPath("status", "attachmentMetadata"), "", maxMetadata))
	}
	check := func(name string, e *storagev1.VolumeError) {
		if e != nil && len(e.Message) > maxMessage {
			// The real server, too, names the wrong limit.
			errs = append(errs, field.TooLong(field.NewPath("status", name, "message"), "", maxMetadata))
		}
	}
	check("attachError", va.Status.AttachError)
	check("detachError", va.Status.DetachError)
	return errs
}

func validateCSINode(old, node *storagev1.CSINode) (errs field.ErrorList) {
	const maxNodeID = 256
	for i, driver := range node.Spec.Drivers {
		entry := field.NewPath("spec", "drivers").Index(i)
		named := func(d storagev1.CSINodeDriver) bool { return d.Name == driver.Name }
		if err := csi.CheckDriverName(driver.Name); err != nil {
			errs = append(errs, field.Invalid(entry.Child("name"), driver.Name, err.Error()))
		}
		if slices.IndexFunc(node.Spec.Drivers, named) < i {
			errs = append(errs, field.Duplicate(entry.Child("name"), driver.Name))
		}
		if driver.NodeID == "" || len(driver.NodeID) > maxNodeID {
			errs = append(errs, field.Invalid(entry.Child("nodeID"), driver.NodeID, "must have 1 to 256 bytes"))
		}
		if old == nil {
			continue
		}
		if j := slices.IndexFunc(old.Spec.Drivers, named); j >= 0 && !equality.Semantic.DeepEqual(old.Spec.Drivers[j], driver) {
			errs = append(errs, field.Invalid(entry, driver.Name, "field is immutable"))
		}
	}
	return errs
}

func validateClaim(pvc *corev1.PersistentVolumeClaim) (errs field.ErrorList) {
	known := []corev1.ClaimResourceStatus{
		corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimControllerResizeInfeasible,
		corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress,
		corev1.PersistentVolumeClaimNodeResizeInfeasible,
	}
	for _, status := range pvc.Status.AllocatedResourceStatuses {
		if !slices.Contains(known, status) {
			errs = append(errs, field.NotSupported(field.NewPath("status", "allocatedResourceStatuses"), status, known))
		}
	}
	return errs
}
