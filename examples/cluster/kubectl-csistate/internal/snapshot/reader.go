package snapshot

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

var (
	errEmpty    = errors.New("it is empty")
	errNoObject = errors.New("a document is not a Kubernetes object or list: save it with kubectl get -o json")
)

// A reader stores the objects of one file, or of one page of a list.
type reader struct {
	*Snapshot
	origin origin
	// bundled says that the file is one of a directory or an archive, which may have manifests too.
	bundled bool
	stored  int // objects and empty lists, of the kinds that are read
}

// A document is what has been read of one object or list.
type document struct {
	fields     entry
	untyped    []entry // nil if it has no items
	objects    int
	kinds      sets.Set[Kind]
	namespaces sets.Set[string]
}

func newDocument() *document {
	return &document{fields: entry{}, kinds: sets.New[Kind](), namespaces: sets.New[string]()}
}

// read stores the objects of each document, and returns the last document's own fields.
func (r *reader) read(parsers iter.Seq[parser]) (last entry, err error) {
	doc := newDocument()
	for d := range decodeParts(parsers) {
		if d.err != nil {
			return nil, d.err
		}
		for _, obj := range d.objects {
			r.store(doc, obj)
		}
		maps.Copy(doc.fields, d.fields)
		if doc.untyped == nil {
			doc.untyped = d.items
		} else {
			doc.untyped = append(doc.untyped, d.items...)
		}
		if !d.finishes {
			continue
		}
		if err := r.finish(doc, d.mayBeCut); err != nil {
			return nil, err
		}
		r.cover(doc)
		last = doc.fields
		doc = newDocument()
	}
	if last == nil {
		return nil, errEmpty
	}
	return last, nil
}

func (r *reader) wants(obj object) bool { return obj.resource != nil && (!r.bundled || !obj.manifest) }

func (r *reader) store(doc *document, obj object) {
	doc.objects++
	if !r.wants(obj) {
		return
	}
	obj.store(r.Snapshot)
	r.stored++
	doc.kinds.Insert(obj.kind)
	if obj.namespaced {
		doc.namespaces.Insert(obj.namespace)
	}
}

// finish stores what had to wait for the whole document: the items of a typed list, or a single object.
func (r *reader) finish(doc *document, mayBeCut bool) error {
	switch kind := doc.fields.text("kind"); {
	case strings.HasSuffix(kind, "List"):
		return r.finishList(doc)
	case kind == "" && doc.fields["apiVersion"] == nil && doc.objects == 0:
		return errNoObject
	case doc.untyped != nil && (kind == "" || doc.fields["metadata"] == nil):
		return errors.New(`it is truncated: a list ends before its "kind"`) // which kubectl writes after the items
	}
	obj, err := doc.fields.decode(nil)
	if err != nil {
		return err
	}
	if name := obj.lastField(); mayBeCut && name != "" && doc.fields[name] == nil && r.wants(obj) {
		return fmt.Errorf("it is truncated, or is not from kubectl get: the last %s has no %s", obj.kind, name)
	}
	r.store(doc, obj)
	return nil
}

// lastField returns the field that kubectl writes last, if the object must have it.
func (o object) lastField() string {
	switch {
	case o.resource == nil:
		return ""
	case o.kind == CSINode:
		return "spec"
	case o.noStatus:
		return ""
	}
	return "status"
}

func (r *reader) finishList(doc *document) error {
	for _, item := range doc.untyped {
		obj, err := item.decode(doc.fields)
		if err != nil {
			return err
		}
		r.store(doc, obj)
	}
	if doc.objects > 0 {
		return nil
	}
	// An empty list shows that there are none, if its kind or its path says of what.
	of := r.origin.resource
	if kind := doc.fields.itemKind(); kind != "" {
		of = resourceOf(doc.fields.text("apiVersion"), kind)
	}
	if of != nil {
		r.stored++
		doc.kinds.Insert(of.kind)
	}
	if r.origin.namespace != "" {
		doc.namespaces.Insert(r.origin.namespace)
	}
	return nil
}

// cover notes where a document's kinds are now known. A list is of one namespace or of all.
func (r *reader) cover(doc *document) {
	if len(doc.namespaces) > 1 {
		doc.namespaces = sets.New(metav1.NamespaceAll)
	}
	for kind := range doc.kinds {
		switch {
		case !r.origin.partial:
			delete(r.Unknown, kind)
			r.readIn[kind].Insert(doc.namespaces.UnsortedList()...)
		case !r.Knows(kind):
			r.Unknown[kind] = "a Velero backup may have only some"
			r.partial.Insert(kind)
		}
	}
}
