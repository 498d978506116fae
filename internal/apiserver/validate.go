package apiserver

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var (
	metadataPath = field.NewPath("metadata")
	specPath     = field.NewPath("spec")
	statusPath   = field.NewPath("status")
)

// validate checks obj. old is nil for a create. A write is not refused for a problem that old has
// too, since Add stores objects unchecked.
func (k *kind) validate(old, obj Object) error {
	errs := k.validateObject(obj)
	if old == nil {
		return k.invalid(obj, errs)
	}
	if len(errs) > 0 {
		inOld := k.validateObject(old)
		errs = slices.DeleteFunc(errs, func(e *field.Error) bool {
			return slices.ContainsFunc(inOld, func(o *field.Error) bool { return o.Error() == e.Error() })
		})
	}
	errs = append(errs, apivalidation.ValidateObjectMetaAccessorUpdate(obj, old, metadataPath)...)
	return k.invalid(obj, append(errs, validateChange(old, obj)...))
}

func (k *kind) invalid(obj Object, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	// The explorer compares answers, and some of these come in the order of a map.
	slices.SortFunc(errs, func(a, b *field.Error) int { return cmp.Compare(a.Error(), b.Error()) })
	return apierrors.NewInvalid(k.GroupKind(), obj.GetName(), errs)
}

func (k *kind) validateObject(obj Object) field.ErrorList {
	errs := apivalidation.ValidateObjectMetaAccessor(obj, k.is(namespaced), k.validName, metadataPath)
	standard := []string{
		string(corev1.FinalizerKubernetes), metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents,
	}
	for _, name := range obj.GetFinalizers() {
		if !k.is(anyFinalizer) && !strings.Contains(name, "/") && !slices.Contains(standard, name) {
			const problem = "name is neither a standard finalizer name nor is it fully qualified"
			errs = append(errs, field.Invalid(metadataPath.Child("finalizers"), name, problem))
		}
	}
	switch o := obj.(type) {
	case *storagev1.VolumeAttachment:
		errs = append(errs, validateAttachment(o)...)
	case *storagev1.CSINode:
		errs = append(errs, validateCSINode(o)...)
	case *storagev1.StorageClass:
		errs = append(errs, validateStorageClass(o)...)
	case *corev1.PersistentVolume:
		errs = append(errs, validatePV(o)...)
	case *corev1.PersistentVolumeClaim:
		errs = append(errs, validatePVC(o)...)
	case *corev1.ConfigMap:
		errs = append(errs, validateData(o.Data, o.BinaryData)...)
	case *corev1.Secret:
		errs = append(errs, validateData(nil, o.Data)...)
	case *coordinationv1.Lease:
		errs = append(errs, atLeast(1, o.Spec.LeaseDurationSeconds, specPath.Child("leaseDurationSeconds"))...)
		errs = append(errs, atLeast(0, o.Spec.LeaseTransitions, specPath.Child("leaseTransitions"))...)
	case *appsv1.StatefulSet:
		errs = append(errs, atLeast(0, o.Spec.Replicas, specPath.Child("replicas"))...)
	}
	return errs
}

// validateChange refuses a change to a field that is immutable. old and obj have the same type.
func validateChange(old, obj Object) field.ErrorList {
	switch o := obj.(type) {
	case *storagev1.VolumeAttachment:
		return immutable(old.(*storagev1.VolumeAttachment).Spec, o.Spec, specPath)
	case *storagev1.CSINode:
		return validateCSINodeChange(old.(*storagev1.CSINode), o)
	case *storagev1.StorageClass:
		was := old.(*storagev1.StorageClass)
		return slices.Concat(
			immutable(was.Provisioner, o.Provisioner, field.NewPath("provisioner")),
			immutable(was.Parameters, o.Parameters, field.NewPath("parameters")),
		)
	case *storagev1.CSIDriver:
		was := old.(*storagev1.CSIDriver)
		before, after := ptr.Deref(was.Spec.AttachRequired, true), ptr.Deref(o.Spec.AttachRequired, true)
		return immutable(before, after, specPath.Child("attachRequired"))
	case *corev1.PersistentVolume:
		return validatePVChange(old.(*corev1.PersistentVolume), o)
	case *corev1.PersistentVolumeClaim:
		return validatePVCChange(old.(*corev1.PersistentVolumeClaim), o)
	case *corev1.ConfigMap:
		if was := old.(*corev1.ConfigMap); ptr.Deref(was.Immutable, false) {
			return slices.Concat(
				immutable(was.Immutable, o.Immutable, field.NewPath("immutable")),
				immutable(was.Data, o.Data, field.NewPath("data")),
				immutable(was.BinaryData, o.BinaryData, field.NewPath("binaryData")),
			)
		}
	case *corev1.Secret:
		if was := old.(*corev1.Secret); ptr.Deref(was.Immutable, false) {
			return slices.Concat(
				immutable(was.Immutable, o.Immutable, field.NewPath("immutable")),
				immutable(was.Data, o.Data, field.NewPath("data")),
			)
		}
	case *appsv1.StatefulSet:
		was := old.(*appsv1.StatefulSet)
		return slices.Concat(
			immutable(was.Spec.Selector, o.Spec.Selector, specPath.Child("selector")),
			immutable(was.Spec.ServiceName, o.Spec.ServiceName, specPath.Child("serviceName")),
			immutable(was.Spec.VolumeClaimTemplates, o.Spec.VolumeClaimTemplates,
				specPath.Child("volumeClaimTemplates")),
		)
	}
	return nil
}

func immutable[T any](was, is T, at *field.Path) field.ErrorList {
	if equality.Semantic.DeepEqual(was, is) {
		return nil
	}
	return field.ErrorList{field.Invalid(at, field.OmitValueType{}, apivalidation.FieldImmutableErrorMsg)}
}

func atLeast(least int32, value *int32, at *field.Path) field.ErrorList {
	if value == nil || *value >= least {
		return nil
	}
	return field.ErrorList{field.Invalid(at, *value, "is too small")}
}

// wellFormed turns the problems that a check of apimachinery has found in a value into errors.
func wellFormed(check func(string) []string, value string, at *field.Path) (errs field.ErrorList) {
	for _, problem := range check(value) {
		errs = append(errs, field.Invalid(at, value, problem))
	}
	return errs
}

// validateData checks the keys and the size of a ConfigMap or a Secret.
func validateData(text map[string]string, binary map[string][]byte) (errs field.ErrorList) {
	at := field.NewPath("data")
	size := 0
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(text)), maps.Keys(binary)) {
		size += len(text[key]) + len(binary[key])
		errs = append(errs, wellFormed(validation.IsConfigMapKey, key, at.Key(key))...)
	}
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(at, "", corev1.MaxSecretSize))
	}
	return errs
}
