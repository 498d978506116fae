package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

// jsonParts splits a stream of JSON documents.
func jsonParts(text io.Reader) iter.Seq[parser] {
	return func(yield func(parser) bool) {
		r := newJSONReader(text, func(p part) bool {
			return yield(func() (part, error) { return p, nil })
		})
		if err := r.documents(); err != nil && !errors.Is(err, errStopped) {
			yield(failing(err))
		}
	}
}

var errStopped = errors.New("no more parts are wanted")

type jsonReader struct {
	*json.Decoder
	text  *budget
	yield func(part) bool
}

func newJSONReader(text io.Reader, yield func(part) bool) *jsonReader {
	limited := &budget{Reader: text, left: maxObjectSize, exceeded: errObjectTooLarge}
	return &jsonReader{Decoder: json.NewDecoder(limited), text: limited, yield: yield}
}

func (r *jsonReader) documents() error {
	for {
		first, err := r.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = r.document(first)
		}
		var syntax *json.SyntaxError
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("it is cut short: the JSON does not end")
		case errors.As(err, &syntax):
			return fmt.Errorf("bad JSON after byte %d: %w", r.InputOffset(), err)
		case err != nil:
			return err
		}
	}
}

func (r *jsonReader) document(first json.Token) error {
	if first != json.Delim('{') {
		return errors.New("a document is not a Kubernetes object or list: save it with kubectl get -o json or -o yaml")
	}
	r.text.left = maxObjectSize
	var p part
	for r.More() {
		key, err := r.Token()
		if err == nil {
			err = r.field(&p, key)
		}
		if err != nil {
			return err
		}
	}
	if _, err := r.Token(); err != nil {
		return err
	}
	p.finishes = true
	return r.emit(p)
}

func (r *jsonReader) field(p *part, key json.Token) error {
	switch key {
	case "apiVersion":
		return r.Decode(&p.APIVersion)
	case "kind":
		return r.Decode(&p.Kind)
	case "metadata":
		return r.Decode(&p.Metadata)
	case "spec":
		return r.Decode(&p.Spec)
	case "status":
		return r.Decode(&p.Status)
	case "data":
		return r.Decode(&p.Data)
	case "items":
		return r.items(p)
	default:
		return r.Decode(&json.RawMessage{})
	}
}

func (r *jsonReader) items(p *part) error {
	p.items = []entry{}
	switch first, err := r.Token(); {
	case err != nil, first == nil:
		return err
	case first != json.Delim('['):
		return errors.New(`"items" is not a list`)
	}
	start := r.InputOffset()
	for r.More() {
		var item entry
		if err := r.Decode(&item); err != nil {
			return err
		}
		r.text.left = maxObjectSize
		p.items = append(p.items, item)
		if r.InputOffset()-start < partSize {
			continue
		}
		if err := r.emit(*p); err != nil {
			return err
		}
		p.items = []entry{}
		start = r.InputOffset()
	}
	_, err := r.Token()
	return err
}

func (r *jsonReader) emit(p part) error {
	if !r.yield(p) {
		return errStopped
	}
	return nil
}

// A budget is a reader that fails once it has given more bytes than were left.
type budget struct {
	io.Reader
	left     int64
	exceeded error
}

func (b *budget) Read(data []byte) (int, error) {
	if b.left < 0 {
		return 0, b.exceeded
	}
	n, err := b.Reader.Read(data[:min(int64(len(data)), b.left+1)])
	b.left -= int64(n)
	return n, err
}
