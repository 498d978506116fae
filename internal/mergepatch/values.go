package mergepatch

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// same reports whether a and b certainly encode alike. It is several times faster than
// reflect.DeepEqual because it looks for no cycles, which JSON could not encode anyway.
func same(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.String:
		return a.String() == b.String()
	case reflect.Struct:
		for i := range a.NumField() {
			if !same(a.Field(i), b.Field(i)) {
				return false
			}
		}
		return true
	case reflect.Pointer:
		return a.Pointer() == b.Pointer() || !a.IsNil() && !b.IsNil() && same(a.Elem(), b.Elem())
	case reflect.Slice:
		return a.Len() == b.Len() && (a.Pointer() == b.Pointer() || a.IsNil() == b.IsNil() && sameElements(a, b))
	case reflect.Map:
		return a.Pointer() == b.Pointer() || sameEntries(a, b)
	default:
		return a.Comparable() && a.Equal(b)
	}
}

// sameEntries compares the commonest maps without reflection. It leaves any other to diffMap.
func sameEntries(a, b reflect.Value) bool {
	if !a.CanInterface() || a.IsNil() != b.IsNil() {
		return false
	}
	switch entries := a.Interface().(type) {
	case map[string]string:
		return maps.Equal(entries, b.Interface().(map[string]string))
	case corev1.ResourceList:
		return maps.Equal(entries, b.Interface().(corev1.ResourceList))
	}
	return false
}

func sameElements(a, b reflect.Value) bool {
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return bytes.Equal(a.Bytes(), b.Bytes())
	}
	for i := range a.Len() {
		if !same(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

// omitted reports whether encoding/json leaves out a field with these tag options.
func omitted(v reflect.Value, options string) bool {
	if strings.Contains(options, "omitzero") && v.IsZero() {
		return true
	}
	if !strings.Contains(options, "omitempty") || v.Kind() == reflect.Struct {
		return false
	}
	return v.IsZero() || v.Kind() == reflect.Slice && v.Len() == 0
}

func encodesItself(v reflect.Value) bool {
	switch reflect.Zero(reflect.PointerTo(v.Type())).Interface().(type) {
	case json.Marshaler, encoding.TextMarshaler:
		return true
	}
	return false
}

func jsonName(tagged string, field reflect.StructField) string {
	return cmp.Or(tagged, field.Name)
}

func deref(v reflect.Value) reflect.Value {
	for (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) && !v.IsNil() {
		v = v.Elem()
	}
	return v
}

// orZero dereferences an embedded pointer, taking nil for an empty struct.
func orZero(v reflect.Value) reflect.Value {
	if v.Kind() == reflect.Pointer && v.IsNil() {
		return reflect.Zero(v.Type().Elem())
	}
	return reflect.Indirect(v)
}

func pointerTo(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v.Addr()
	}
	return v
}
