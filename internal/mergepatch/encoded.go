package mergepatch

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unicode/utf8"
)

var errNotUTF8 = errors.New("not valid UTF-8")

// encodeBoth encodes a value before and after a change. It leaves out one that is absent, and a list
// of another length, which cannot be the same. It refuses new text that JSON would store changed.
func encodeBoth(a, b reflect.Value) (before, after []byte, err error) {
	after, err = json.Marshal(pointerTo(b).Interface())
	if err != nil {
		return nil, nil, err
	}
	if !utf8.Valid(after) { // from a type that encodes itself
		return nil, nil, fmt.Errorf("its JSON is %w", errNotUTF8)
	}
	if bytes.Contains(after, []byte(`\ufffd`)) { // which is how the encoder writes a bad byte
		old := badText(nil, a)
		for _, text := range badText(nil, b) {
			if !slices.Contains(old, text) {
				return nil, nil, fmt.Errorf("the text %q is %w", text, errNotUTF8)
			}
		}
	}
	if a.IsValid() && (a.Kind() != reflect.Slice || a.Len() == b.Len() || after[0] != '[') {
		before, err = json.Marshal(pointerTo(a).Interface())
	}
	return before, after, err
}

// badText appends the strings in v that are not valid UTF-8.
func badText(found []string, v reflect.Value) []string {
	v = deref(v)
	if v.IsValid() && v.Kind() != reflect.Pointer && v.CanInterface() {
		if marshaler, ok := pointerTo(v).Interface().(encoding.TextMarshaler); ok {
			text, _ := marshaler.MarshalText() // the encoder has met any error
			v = reflect.ValueOf(string(text))
		}
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			found = append(found, v.String())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				found = badText(found, v.Field(i))
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for key, value := range v.Seq2() {
			found = badText(badText(found, key), value)
		}
	}
	return found
}

// diffEncoded appends the member that turns the JSON before into after. Either may be absent or null.
func diffEncoded(p Patch, name string, before, after []byte, path string) (Patch, error) {
	if isNull(after) && isObject(before) && removedByKey(path) {
		after = []byte("{}")
	}
	switch {
	case bytes.Equal(before, after), isNull(before) && len(after) == 0:
		return p, nil
	case len(after) == 0:
		return append(p, Member{Name: name, JSON: []byte(null)}), nil
	case !isObject(before) || !isObject(after):
		return append(p, Member{Name: name, JSON: after}), nil
	}
	nested, err := diffObjects(before, after, path+".")
	if len(nested) > 0 {
		p = append(p, Member{Name: name, Nested: nested})
	}
	return p, err
}

// removedByKey reports whether an object goes key by key, since a cache may have trimmed keys that must stay.
func removedByKey(path string) bool {
	return path == "metadata" || path == "metadata.labels" || path == "metadata.annotations"
}

func diffObjects(before, after []byte, prefix string) (p Patch, err error) {
	var a, b map[string]json.RawMessage
	if json.Unmarshal(before, &a) != nil || json.Unmarshal(after, &b) != nil {
		return nil, errors.New("it does not encode as a JSON object")
	}
	for name := range a {
		if _, kept := b[name]; !kept && err == nil {
			p, err = diffEncoded(p, name, a[name], nil, prefix+name)
		}
	}
	for name := range b {
		if err == nil && (!isNull(a[name]) || !isNull(b[name])) {
			p, err = diffEncoded(p, name, a[name], b[name], prefix+name)
		}
	}
	return p, err
}

func isNull(data []byte) bool { return len(data) == 0 || string(data) == null }

func isObject(data []byte) bool { return len(data) > 0 && data[0] == '{' }
