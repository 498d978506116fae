package controller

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

// A Kind is a pointer to an object of a built-in kind.
type Kind[T any] interface {
	*T
	message
}

// An encoded is an object as protobuf, with the fields that an informer reads. It never changes. With
// client-go's decoded objects, the two controllers take twice the memory: see docs/measurements.md.
type encoded struct {
	namespace, name, resourceVersion string
	data                             []byte
}

func (e *encoded) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.namespace, Name: e.name, ResourceVersion: e.resourceVersion}
}

func (e *encoded) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (e *encoded) DeepCopyObject() runtime.Object { return e }

func encode(m message) (*encoded, error) {
	data, err := m.Marshal()
	return &encoded{
		namespace:       m.GetNamespace(),
		name:            m.GetName(),
		resourceVersion: m.GetResourceVersion(),
		data:            data,
	}, err
}

// decode returns the object in an informer's item.
func decode[T any, P Kind[T]](item any) *T {
	e, ok := item.(*encoded)
	if !ok {
		return item.(*T)
	}
	obj := new(T)
	_ = P(obj).Unmarshal(e.data) // Marshal wrote it
	return obj
}
