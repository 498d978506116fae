package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A message is an object of a built-in kind, all of which have a protobuf form.
type message interface {
	metav1.Object
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal(data []byte) error
}

type pointerTo[T any] interface {
	*T
	message
}

// An encoded is an object as protobuf, with the two fields that an informer reads. It never changes.
type encoded struct {
	name, resourceVersion string
	data                  []byte
}

func (e *encoded) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: e.name, ResourceVersion: e.resourceVersion}
}

func (e *encoded) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e *encoded) DeepCopyObject() runtime.Object { return e }

// encode drops obj's managedFields, and encodes the rest. An informer may pass it one of its own results.
func encode(obj runtime.Object) (*encoded, error) {
	if e, ok := obj.(*encoded); ok {
		return e, nil
	}
	m := obj.(message)
	m.SetManagedFields(nil)
	data, err := m.Marshal()
	return &encoded{name: m.GetName(), resourceVersion: m.GetResourceVersion(), data: data}, err
}

// decode returns a new copy of the object in an informer's item.
func decode[T any, P pointerTo[T]](item any) *T {
	obj := new(T)
	if err := P(obj).Unmarshal(item.(*encoded).data); err != nil {
		panic(err) // the data is what Marshal returned
	}
	return obj
}
