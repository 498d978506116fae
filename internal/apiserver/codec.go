package apiserver

import (
	"encoding/json"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// A message is a built-in object or list.
type message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// encode returns protobuf for a built-in kind and JSON for any other, as a real server stores them.
// It is for what the server has decoded or built itself, which cannot fail.
func encode(obj runtime.Object) []byte {
	var data []byte
	if m, ok := obj.(message); ok {
		data, _ = m.Marshal()
	} else {
		data, _ = json.Marshal(obj)
	}
	return data
}

// decode reverses encode. So times lose their fractions and empty maps become nil, as on the wire.
func (k *kind) decode(data []byte) (Object, error) {
	if k.is(custom) {
		return k.decodeJSON(data)
	}
	obj := k.newObject()
	m, ok := obj.(message)
	if !ok {
		return nil, unsupported(fmt.Sprintf("%T", obj))
	}
	if err := m.Unmarshal(data); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return obj, nil
}

// decodeJSON returns an object of this kind, whatever kind the JSON names.
func (k *kind) decodeJSON(data []byte) (Object, error) {
	obj := k.newObject()
	var err error
	if u, ok := obj.(*unstructured.Unstructured); ok {
		err = k.decodeCustom(data, u)
	} else {
		err = utiljson.Unmarshal(data, obj)
		obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cannot decode the %s: %v", k.Kind, err))
	}
	return obj, nil
}

// decodeCustom passes the metadata through its Go type, which checks it and drops unknown fields.
func (k *kind) decodeCustom(data []byte, into *unstructured.Unstructured) error {
	var typed metav1.PartialObjectMetadata
	if err := utiljson.Unmarshal(data, &typed); err != nil {
		return err
	}
	if err := utiljson.Unmarshal(data, &into.Object); err != nil {
		return err
	}
	metadata, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&typed.ObjectMeta)
	into.SetGroupVersionKind(k.GroupVersionKind)
	into.Object["metadata"] = metadata
	return err
}

// copyField sets the field Spec or Status of an object to that of another, or clears it if from is nil.
func copyField(name string, to, from Object) {
	field := fieldOf(to, name)
	switch {
	case !field.IsValid():
	case from == nil:
		field.SetZero()
	default:
		field.Set(fieldOf(from, name))
	}
}

func fieldOf(obj Object, name string) reflect.Value {
	v := reflect.ValueOf(obj).Elem()
	for i := v.NumField() - 1; i >= 0; i-- { // FieldByName would search the embedded metadata too
		if v.Type().Field(i).Name == name {
			return v.Field(i)
		}
	}
	return reflect.Value{}
}

// copyStatus sets the status of an object to that of another, or clears it if from is nil.
func copyStatus(to, from Object) {
	u, ok := to.(*unstructured.Unstructured)
	if !ok {
		copyField("Status", to, from)
		return
	}
	delete(u.Object, "status")
	if source, ok := from.(*unstructured.Unstructured); ok && source.Object["status"] != nil {
		u.Object["status"] = source.Object["status"]
	}
}
