package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// An entry is the top-level fields of an object, or those of a list without its items.
type entry map[string]json.RawMessage

// field decodes one of them. It leaves into as it is if the field is absent.
func field[T any](e entry, name string, into *T) error {
	if e[name] == nil {
		return nil
	}
	return json.Unmarshal(e[name], into)
}

// text returns a field that is a string, or else "".
func (e entry) text(name string) (text string) {
	_ = field(e, name, &text)
	return text
}

// itemKind returns the kind of a typed list's items, which need not repeat it.
func (e entry) itemKind() string {
	if kind, isList := strings.CutSuffix(e.text("kind"), "List"); isList {
		return kind
	}
	return ""
}

// An object is an entry that has been decoded.
type object struct {
	*resource // nil for a kind that is not read
	namespace string
	// manifest says that no API server has stored it.
	manifest bool
	store    func(*Snapshot)
}

var errNoKind = errors.New("an object has no kind or no apiVersion, so it is truncated or not from kubectl get")

// decode decodes e, an item of list.
func (e entry) decode(list entry) (object, error) {
	kind, apiVersion := e.text("kind"), e.text("apiVersion")
	if kind == "" || apiVersion == "" {
		kind, apiVersion = cmp.Or(kind, list.itemKind()), cmp.Or(apiVersion, list.text("apiVersion"))
	}
	if kind == "" || apiVersion == "" {
		return object{}, errNoKind
	}
	r := resourceOf(apiVersion, kind)
	if r == nil {
		return object{}, checkOtherKind(apiVersion, kind)
	}
	var meta metav1.ObjectMeta
	if err := field(e, "metadata", &meta); err != nil {
		return object{}, fmt.Errorf("the metadata of a %s: %w", kind, err)
	}
	if meta.Name == "" && meta.GenerateName == "" {
		return object{}, fmt.Errorf("a %s has no name", kind)
	}
	if meta.Namespace != "" && len(validation.IsDNS1123Label(meta.Namespace)) > 0 {
		return object{}, fmt.Errorf("%s %s: %q is not the name of a namespace", kind, meta.Name, meta.Namespace)
	}
	written := trim(&meta, r)
	store, err := r.decode(meta, e)
	if err != nil {
		return object{}, fmt.Errorf("%v: %w", RefTo(r.kind, &meta), err)
	}
	return object{
		resource:  r,
		namespace: meta.Namespace,
		manifest:  !r.noStatus && len(e["status"]) <= len("null") && meta.UID == "" && written.IsZero(),
		store: func(s *Snapshot) {
			if written.After(s.Newest) {
				s.Newest = written
			}
			store(s)
		},
	}, nil
}

var kindName = regexp.MustCompile(`^\w+$`)

// checkOtherKind refuses what looks like a mistyped kind, whose object would be missed.
func checkOtherKind(apiVersion, kind string) error {
	mistyped := slices.ContainsFunc(resources, func(r resource) bool {
		return strings.EqualFold(kind, string(r.kind)) && resourceOf(apiVersion, string(r.kind)) != nil
	})
	if mistyped || !kindName.MatchString(kind) {
		return fmt.Errorf("%q is not a kind of %s", kind, apiVersion)
	}
	return nil
}

// trim drops the bulk of an object's metadata, and returns the time of its last write.
func trim(meta *metav1.ObjectMeta, r *resource) time.Time {
	written := LastWrite(meta)
	if len(meta.ManagedFields) > 0 {
		meta.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: written}}}
	}
	delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	if r.namespaced {
		meta.Namespace = cmp.Or(meta.Namespace, metav1.NamespaceDefault)
	} else {
		meta.Namespace = ""
	}
	return written
}
