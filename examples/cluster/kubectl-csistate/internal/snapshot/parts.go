package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strings"
)

// A dump's List can be far larger than memory allows for its syntax tree. So a document is read in parts.
const (
	// partSize is the length of text after which a list's next item begins a new part.
	partSize = 256 << 10
	// maxObjectSize is the most text of one object. The API server stores about 1.5 MiB.
	maxObjectSize = 16 << 20
)

var errObjectTooLarge = fmt.Errorf("an object takes more than %d MiB", maxObjectSize>>20)

// A part is some of one document.
type part struct {
	entry            // the document's own fields, as far as this part has them
	items    []entry // nil if it has no such field
	finishes bool    // whether it is the document's last
}

// A parser returns a part. Several run at once.
type parser func() (part, error)

// A decoded part still has those items whose kind is only in another part.
type decoded struct {
	part
	stores []func(*Snapshot)
	err    error
}

func decodePart(parse parser) (d decoded) {
	d.part, d.err = parse()
	if d.err != nil || d.items == nil {
		return d
	}
	untyped := []entry{}
	for _, item := range d.items {
		if cmp.Or(item.Kind, d.itemKind()) == "" || cmp.Or(item.APIVersion, d.APIVersion) == "" {
			untyped = append(untyped, item)
			continue
		}
		store, err := item.decode(&d.entry)
		if err != nil {
			return decoded{err: err}
		}
		d.stores = append(d.stores, store)
	}
	d.items = untyped
	return d
}

// decodeParts decodes a few parts at once, and yields them in order.
func decodeParts(parsers iter.Seq[parser]) iter.Seq[decoded] {
	return func(yield func(decoded) bool) {
		var running []chan decoded
		for parse := range parsers {
			done := make(chan decoded, 1)
			go func() { done <- decodePart(parse) }()
			running = append(running, done)
			if len(running) <= min(runtime.GOMAXPROCS(0)+1, 4) {
				continue
			}
			if !yield(<-running[0]) {
				return
			}
			running = running[1:]
		}
		for _, done := range running {
			if !yield(<-done) {
				return
			}
		}
	}
}

// read stores the objects of each document, and returns the last document's own fields.
func (s *Snapshot) read(parsers iter.Seq[parser]) (last *entry, err error) {
	var document part
	for d := range decodeParts(parsers) {
		if d.err != nil {
			return nil, d.err
		}
		for _, store := range d.stores {
			store(s)
		}
		document.extend(d.part)
		if !d.finishes {
			continue
		}
		if err := s.finish(&document); err != nil {
			return nil, err
		}
		last = new(document.entry)
		document = part{}
	}
	if last == nil {
		return nil, errors.New("it is empty")
	}
	return last, nil
}

func (p *part) extend(next part) {
	next.APIVersion, next.Kind = cmp.Or(next.APIVersion, p.APIVersion), cmp.Or(next.Kind, p.Kind)
	if p.items != nil {
		next.items = append(p.items, next.items...)
	}
	*p = next
}

// finish stores what had to wait for the whole document: the items of a typed list, or a single object.
func (s *Snapshot) finish(document *part) error {
	objects := document.items
	list := &document.entry
	switch {
	case strings.HasSuffix(document.Kind, "List"):
		if r := resourceOf(document.APIVersion, document.itemKind()); r != nil {
			delete(s.Unknown, r.kind) // even if the list is empty
		}
	case objects != nil && (document.Kind == "" || document.Metadata == nil):
		return errors.New(`it is cut short: a list ends before its "kind"`) // which kubectl writes after the items
	default:
		objects = []entry{document.entry}
		list = &entry{}
	}
	for _, object := range objects {
		store, err := object.decode(list)
		if err != nil {
			return err
		}
		store(s)
	}
	return nil
}

// failing returns a parser that fails.
func failing(err error) parser {
	return func() (part, error) { return part{}, err }
}
