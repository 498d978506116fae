// Package object names and checks the Kubernetes objects that callers pass in.
package object

import (
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsNil reports whether obj is nil or a nil pointer.
func IsNil[T any](obj T) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// Describe returns the kind and name of obj, for an error message.
func Describe(obj metav1.Object) string {
	t := reflect.TypeOf(obj)
	if t == nil {
		return "object"
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case IsNil(obj):
		return t.Name()
	case obj.GetNamespace() == "":
		return fmt.Sprintf("%s %q", t.Name(), obj.GetName())
	default:
		return fmt.Sprintf("%s %q", t.Name(), obj.GetNamespace()+"/"+obj.GetName())
	}
}

// Check returns an error unless every object can guard a request.
func Check(objs ...metav1.Object) error {
	for _, obj := range objs {
		switch {
		case IsNil(obj):
			return fmt.Errorf("%s is nil", Describe(obj))
		case obj.GetName() == "":
			return fmt.Errorf("%s has no name", Describe(obj))
		case obj.GetUID() == "":
			return fmt.Errorf("%s has no UID: pass a copy that came from the server", Describe(obj))
		case obj.GetResourceVersion() == "", obj.GetResourceVersion() == "0":
			// For some kinds the server takes these to mean "no precondition".
			return fmt.Errorf("%s has resourceVersion %q: pass a copy that came from the server",
				Describe(obj), obj.GetResourceVersion())
		}
	}
	return nil
}
