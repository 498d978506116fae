package snapshot

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// An entry is an object, or a list without its items, of which only the kind has been decoded.
type entry struct {
	APIVersion, Kind             string
	Metadata, Spec, Status, Data json.RawMessage
}

// itemKind returns the kind of a typed list's items, which need not repeat it.
func (e *entry) itemKind() string {
	if kind, isList := strings.CutSuffix(e.Kind, "List"); isList {
		return kind
	}
	return ""
}

// decode returns the function that stores e, an item of list.
func (e *entry) decode(list *entry) (func(*Snapshot), error) {
	kind, apiVersion := cmp.Or(e.Kind, list.itemKind()), cmp.Or(e.APIVersion, list.APIVersion)
	if kind == "" || apiVersion == "" {
		return nil, errors.New("an object has no kind or no apiVersion, so it is cut short or not from kubectl get")
	}
	r := resourceOf(apiVersion, kind)
	if r == nil {
		return func(*Snapshot) {}, nil
	}
	var meta metav1.ObjectMeta
	if err := unmarshal(e.Metadata, &meta); err != nil {
		return nil, fmt.Errorf("the metadata of a %s: %w", kind, err)
	}
	if meta.Name == "" {
		return nil, fmt.Errorf("a %s has no name", kind)
	}
	written := trim(&meta, r)
	store, err := r.decode(meta, e)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", RefTo(r.kind, &meta), err)
	}
	return func(s *Snapshot) {
		delete(s.Unknown, r.kind)
		s.saw(written)
		store(s)
	}, nil
}

// trim drops the bulk of an object's metadata, and returns the time of its last write.
func trim(meta *metav1.ObjectMeta, r *resource) time.Time {
	written := LastWrite(meta)
	if len(meta.ManagedFields) > 0 {
		meta.ManagedFields = []metav1.ManagedFieldsEntry{{Time: &metav1.Time{Time: written}}}
	}
	delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	if r.kind != ConfigMap {
		meta.Labels = nil
	}
	if r.namespaced {
		meta.Namespace = cmp.Or(meta.Namespace, metav1.NamespaceDefault)
	} else {
		meta.Namespace = ""
	}
	return written
}

func (s *Snapshot) saw(written time.Time) {
	if written.After(s.Newest) {
		s.Newest = written
	}
}

// unmarshal leaves into as it is if the field is absent.
func unmarshal[T any](field json.RawMessage, into *T) error {
	if len(field) == 0 {
		return nil
	}
	return json.Unmarshal(field, into)
}
