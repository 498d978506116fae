package apiserver

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

func (s *Server) create(t *table, a clienttesting.CreateActionImpl) (Object, error) {
	obj, err := s.receive(a.Object, a.Namespace)
	if err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	if prefix := obj.GetGenerateName(); obj.GetName() == "" && prefix != "" {
		obj.SetName(fmt.Sprintf("%s%05d", prefix, s.revision))
	}
	key := keyOf(a.Namespace, obj.GetName())
	obj.SetUID(types.UID("uid-" + s.nextVersion(t, key)))
	obj.SetCreationTimestamp(s.now())
	obj.SetDeletionTimestamp(nil)
	resetStatus(obj)
	if err := validate(t, nil, obj); err != nil {
		return nil, err
	}
	if t.objects[key] != nil {
		return nil, apierrors.NewAlreadyExists(t.resource.GroupResource(), obj.GetName())
	}
	s.commit(t, key, obj)
	return obj, nil
}

func (s *Server) update(t *table, a clienttesting.UpdateActionImpl) (Object, error) {
	obj, err := s.receive(a.Object, a.Namespace)
	if err != nil {
		return nil, err
	}
	old, err := t.get(keyOf(a.Namespace, obj.GetName()))
	if err != nil {
		return nil, err
	}
	if uid := obj.GetUID(); uid != "" {
		if err := t.check(old, &metav1.Preconditions{UID: &uid}); err != nil {
			return nil, err
		}
	}
	return s.replace(t, old, obj, a.Subresource)
}

func (s *Server) patch(t *table, a clienttesting.PatchActionImpl) (Object, error) {
	old, err := t.get(keyOf(a.Namespace, a.Name))
	if err != nil {
		return nil, err
	}
	patched, err := s.replays.applyPatch(old, a)
	if err != nil {
		return nil, err
	}
	obj, err := s.receive(patched, a.Namespace)
	if err != nil {
		return nil, err
	}
	return s.replace(t, old, obj, a.Subresource)
}

// applyPatch lends old to a scratch tracker, since client-go's reaction knows each kind of patch.
func applyPatch(old Object, a clienttesting.PatchActionImpl) (runtime.Object, error) {
	if a.PatchType == types.ApplyPatchType {
		return nil, apierrors.NewBadRequest("fakeapi does not support server-side apply")
	}
	tracker := clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	if err := tracker.Create(a.Resource, old, a.Namespace); err != nil {
		return nil, err
	}
	_, patched, err := clienttesting.ObjectReaction(tracker)(a)
	switch {
	case err == nil:
		return patched, nil
	case a.PatchType == types.JSONPatchType:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", a.Resource.GroupResource(), "", "", 0, false)
	default:
		return nil, apierrors.NewBadRequest("cannot apply the patch: " + err.Error())
	}
}

// replace is the path that updates and patches share.
func (s *Server) replace(t *table, old, obj Object, subresource string) (Object, error) {
	switch version := obj.GetResourceVersion(); {
	case version == old.GetResourceVersion():
	case version != "" && version != "0":
		return nil, apierrors.NewConflict(t.resource.GroupResource(), old.GetName(),
			errors.New("the object has been modified; please apply your changes to the latest version and try again"))
	case !allowsUnconditionalUpdate(obj):
		return nil, invalid(t, obj, field.Invalid(field.NewPath("metadata", "resourceVersion"), version, "must be specified for an update"))
	}
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	if old.GetDeletionTimestamp() != nil {
		obj.SetDeletionTimestamp(old.GetDeletionTimestamp())
		obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
	dropUnwritable(old, obj, subresource)
	s.dropDisabledFields(obj)
	if err := validate(t, old, obj); err != nil {
		return nil, err
	}
	switch key := keyOf(old.GetNamespace(), old.GetName()); {
	case obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 && ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) == 0:
		s.commit(t, key, nil)
	case !bytes.Equal(encode(old), encode(obj)):
		s.commit(t, key, obj)
	}
	return obj, nil
}

// receive copies an object as the wire would: times lose their fractions, and empty maps become nil.
func (s *Server) receive(sent runtime.Object, namespace string) (Object, error) {
	in, ok := sent.(Object)
	if !ok {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("fakeapi does not support %T", sent))
	}
	if in.GetNamespace() != "" && namespace != "" && in.GetNamespace() != namespace {
		return nil, apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	obj := reflect.New(reflect.TypeOf(in).Elem()).Interface().(Object)
	if err := obj.Unmarshal(encode(in)); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	obj.SetNamespace(namespace)
	if s.replays != nil {
		s.replays.freezeTimes(reflect.ValueOf(obj))
	}
	return obj, nil
}

func encode(obj Object) []byte {
	data, _ := obj.Marshal() // generated code, which fails only on a buffer that is too small
	return data
}

// resetStatus drops the status that a create sent. Only a Node may bring its own.
func resetStatus(obj Object) {
	switch o := obj.(type) {
	case *corev1.Node:
	case *corev1.Pod:
		o.Status = corev1.PodStatus{Phase: corev1.PodPending}
	case *corev1.PersistentVolume:
		o.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending}
	case *corev1.PersistentVolumeClaim:
		o.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	default:
		if status := part(obj, "Status"); status.IsValid() {
			status.SetZero()
		}
	}
}

func part(obj Object, name string) reflect.Value {
	v := reflect.ValueOf(obj).Elem()
	for i := v.NumField() - 1; i >= 0; i-- { // FieldByName would search the embedded metadata too
		if v.Type().Field(i).Name == name {
			return v.Field(i)
		}
	}
	return reflect.Value{}
}
