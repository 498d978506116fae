package mergepatch

import (
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/runtime"
)

const null = "null"

// Diff returns the patch that turns old into updated, which are of one type. It walks the types of the
// Kubernetes API, and compares the encoded forms of any other.
func Diff[T any](old, updated T) (Patch, error) {
	a, b := content(old), content(updated)
	if a.Type() != b.Type() {
		return nil, fmt.Errorf("cannot compare a %T with a %T", old, updated)
	}
	if isAPIStruct(a) {
		return diffStruct(nil, a, b)
	}
	before, after, err := encodeBoth(a, b)
	if err != nil {
		return nil, err
	}
	return diffObjects(before, after, "")
}

func content[T any](obj T) reflect.Value {
	v := reflect.ValueOf(obj)
	if u, ok := v.Interface().(runtime.Unstructured); ok {
		return reflect.ValueOf(u.UnstructuredContent())
	}
	return reflect.Indirect(v)
}

// isAPIStruct reports whether v is a struct that follows the Kubernetes API conventions: plain fields,
// inline or with omitempty or omitzero, and no name twice.
func isAPIStruct(v reflect.Value) bool {
	path := v.Type().PkgPath()
	known := strings.HasPrefix(path, "k8s.io/api/") || path == "k8s.io/apimachinery/pkg/apis/meta/v1"
	return known && v.Kind() == reflect.Struct && !encodesItself(v)
}

func diffStruct(p Patch, a, b reflect.Value) (Patch, error) {
	for i := range a.NumField() {
		x, y := a.Field(i), b.Field(i)
		if same(x, y) {
			continue
		}
		field := a.Type().Field(i)
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		inline := name == "" && field.Anonymous && field.Type.Kind() != reflect.Map
		var err error
		switch {
		case name == "-", !field.IsExported() && !inline:
		case inline && orZero(x).Kind() == reflect.Struct:
			p, err = diffStruct(p, orZero(x), orZero(y))
		case y.Kind() != reflect.Map && omitted(y, options):
			if !omitted(x, options) {
				p = append(p, Member{Name: jsonName(name, field), JSON: []byte(null)})
			}
		default:
			p, err = diffValue(p, jsonName(name, field), x, y)
		}
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// diffMap removes keys one by one, never the map: a cache may have trimmed keys that must stay.
func diffMap(a, b reflect.Value) (p Patch, err error) {
	for it := a.MapRange(); it.Next(); {
		if key := it.Key(); !b.MapIndex(key).IsValid() {
			p = append(p, Member{Name: key.String(), JSON: []byte(null)})
		}
	}
	for it := b.MapRange(); it.Next(); {
		key, y := it.Key(), it.Value()
		if !utf8.ValidString(key.String()) && !a.MapIndex(key).IsValid() {
			return nil, fmt.Errorf("the key %q is %w", key.String(), errNotUTF8)
		}
		if x := a.MapIndex(key); !x.IsValid() || !same(x, y) {
			p, err = diffValue(p, key.String(), x, y)
			if err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

// diffValue appends the member that turns a, which may be absent, into b.
func diffValue(p Patch, name string, a, b reflect.Value) (Patch, error) {
	a, b = deref(a), deref(b)
	var nested Patch
	var err error
	switch {
	case !a.IsValid() || a.Type() != b.Type():
		return replace(p, name, reflect.Value{}, b)
	case isAPIStruct(b):
		nested, err = diffStruct(nil, a, b)
	case b.Kind() == reflect.Map && b.Type().Key().Kind() == reflect.String && !encodesItself(b):
		nested, err = diffMap(a, b)
	default:
		return replace(p, name, a, b)
	}
	if len(nested) > 0 {
		p = append(p, Member{Name: name, Nested: nested})
	}
	return p, err
}

// replace appends the member that turns a, which may be absent, into b, by their encoded forms.
func replace(p Patch, name string, a, b reflect.Value) (Patch, error) {
	if b.Kind() == reflect.String && !encodesItself(b) {
		if !utf8.ValidString(b.String()) {
			return nil, fmt.Errorf("%s is %w", name, errNotUTF8)
		}
		return append(p, String(name, b.String())), nil
	}
	if b.Type() == reflect.TypeFor[[]byte]() && b.IsNil() { // null would remove its key
		return append(p, String(name, "")), nil
	}
	before, after, err := encodeBoth(a, b)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return diffEncoded(p, name, before, after, name)
}
