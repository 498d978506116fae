package apiserver

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// prepareCreate sets the fields that a create cannot. Only a Node may bring its own status.
func (k *kind) prepareCreate(obj Object) {
	if k.is(hasGeneration) {
		obj.SetGeneration(1)
	}
	switch o := obj.(type) {
	case *corev1.Node:
	case *corev1.Pod:
		o.Status = corev1.PodStatus{Phase: corev1.PodPending}
	case *corev1.PersistentVolume:
		o.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending}
	case *corev1.PersistentVolumeClaim:
		o.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	case *corev1.Secret:
		mergeStringData(o)
	default:
		if k.is(hasStatus) {
			copyStatus(obj, nil)
		}
	}
}

// prepareUpdate silently undoes the changes that this subresource cannot make, and counts the generation.
func (k *kind) prepareUpdate(old, obj Object, subresource string) Object {
	obj.SetGeneration(old.GetGeneration())
	if subresource == "status" {
		return k.prepareStatusUpdate(old, obj)
	}
	if k.is(hasStatus) {
		copyStatus(obj, old)
	}
	if secret, ok := obj.(*corev1.Secret); ok {
		mergeStringData(secret)
	}
	if k.is(hasGeneration) && !sameButForMetadata(old, obj) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	return obj
}

func (k *kind) prepareStatusUpdate(old, obj Object) Object {
	if k.is(custom) {
		kept := old.DeepCopyObject().(Object)
		copyStatus(kept, obj)
		kept.SetUID(obj.GetUID())
		return kept
	}
	copyField("Spec", obj, old)
	switch o := obj.(type) {
	case *storagev1.VolumeAttachment:
		o.Finalizers = old.GetFinalizers()
		o.Annotations = old.GetAnnotations()
		o.Labels = old.GetLabels()
		o.OwnerReferences = old.GetOwnerReferences()
		if o.Status.AttachError != nil {
			o.Status.AttachError.ErrorCode = nil
		}
	case *corev1.Pod:
		o.OwnerReferences = old.GetOwnerReferences()
	}
	return obj
}

func sameButForMetadata(old, obj Object) bool {
	u, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return equality.Semantic.DeepEqual(fieldOf(old, "Spec").Interface(), fieldOf(obj, "Spec").Interface())
	}
	was := maps.Clone(old.(*unstructured.Unstructured).Object)
	was["metadata"] = u.Object["metadata"]
	return equality.Semantic.DeepEqual(was, u.Object)
}

func mergeStringData(secret *corev1.Secret) {
	for key, value := range secret.StringData {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}
