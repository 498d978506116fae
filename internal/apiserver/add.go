package apiserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/csistate/csistate/internal/object"
)

// Add stores objects as they are, unchecked, and sets their UIDs and resourceVersions. It stores all or none.
func (s *Server) Add(objects ...runtime.Object) error {
	s.guard.tell(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	objects, err := withoutLists(objects)
	if err != nil {
		return err
	}

	type place struct {
		table *table
		key   string
	}
	places := make([]place, len(objects))
	copies := make([]Object, len(objects))
	taken := map[place]bool{}
	for i, given := range objects {
		t, obj, err := s.copyToAdd(given)
		if err != nil {
			return fmt.Errorf("object %d (%T): %w", i+1, given, err)
		}
		at := place{t, keyOf(obj.GetNamespace(), obj.GetName())}
		if taken[at] || t.objects[at.key] != nil {
			return apierrors.NewAlreadyExists(t.groupResource(), obj.GetName())
		}
		places[i], copies[i], taken[at] = at, obj, true
	}

	for i, obj := range copies {
		t, key := places[i].table, places[i].key
		obj.SetResourceVersion(s.nextVersion(t, key))
		if obj.GetUID() == "" { // with the name in it, since the object may go on to another server
			sum := crc32.ChecksumIEEE([]byte(t.resource + key))
			obj.SetUID(types.UID(fmt.Sprintf("uid-%08x-%s", sum, obj.GetResourceVersion())))
		}
		s.commit(t, key, obj)
		given := objects[i].(Object)
		given.SetUID(obj.GetUID())
		given.SetResourceVersion(obj.GetResourceVersion())
	}
	return nil
}

func (s *Server) copyToAdd(given runtime.Object) (*table, Object, error) {
	named, ok := given.(Object)
	if !ok || object.IsNil(given) {
		return nil, nil, errors.New("it is nil, or has no metadata")
	}
	t, err := s.tableFor(named)
	switch {
	case err != nil:
		return nil, nil, err
	case named.GetName() == "" || strings.Contains(named.GetName()+named.GetNamespace(), "/"):
		return nil, nil, errors.New("it needs a name, with no slash")
	case t.is(namespaced) && named.GetNamespace() == "":
		return nil, nil, fmt.Errorf("%s needs a namespace", named.GetName())
	case !t.is(namespaced) && named.GetNamespace() != "":
		return nil, nil, fmt.Errorf("%s must have no namespace", named.GetName())
	}
	data, err := json.Marshal(given)
	if err != nil {
		return nil, nil, err
	}
	obj, err := t.decodeJSON(data)
	if err != nil {
		return nil, nil, err
	}
	if t.is(hasGeneration) && obj.GetGeneration() == 0 {
		obj.SetGeneration(1)
	}
	s.replays.freezeTimes(obj)
	return t, obj, nil
}

// tableFor finds the table of an object. A custom resource that names no kind goes by its Go type's name.
func (s *Server) tableFor(obj Object) (*table, error) {
	gvk := groupVersionKindOf(obj)
	var found []*kind
	for _, k := range s.served() {
		if k.GroupVersionKind == gvk || k.is(custom) && gvk.Version == "" && k.Kind == gvk.Kind {
			found = append(found, k)
		}
	}
	switch {
	case len(found) == 1:
		return s.table(found[0].groupVersionResource()), nil
	case len(found) > 1:
		return nil, fmt.Errorf("several groups have the kind %s: set its apiVersion and kind", gvk.Kind)
	}
	k := clientsetKind(gvk)
	if k == nil {
		return nil, fmt.Errorf("the kind %q is not served: call Define first", gvk.Kind)
	}
	return s.table(k.groupVersionResource()), nil
}

// withoutLists replaces each list by its items.
func withoutLists(given []runtime.Object) (objects []runtime.Object, _ error) {
	for _, obj := range given {
		if object.IsNil(obj) || !meta.IsListType(obj) {
			objects = append(objects, obj)
			continue
		}
		items, err := meta.ExtractList(obj)
		if err != nil {
			return nil, err
		}
		objects = append(objects, items...)
	}
	return objects, nil
}
