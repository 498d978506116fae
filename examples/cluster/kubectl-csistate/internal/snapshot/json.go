package snapshot

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
)

// jsonParts splits a stream of JSON documents.
func jsonParts(text io.Reader) iter.Seq[parser] {
	return func(yield func(parser) bool) {
		limited := &budget{Reader: text, left: maxObjectSize, exceeded: errObjectTooLarge}
		r := &jsonReader{Decoder: json.NewDecoder(limited), text: limited, yield: yield}
		if err := r.documents(); err != nil && !errors.Is(err, errStopped) {
			yield(failing(err))
		}
	}
}

var errStopped = errors.New("no more parts are wanted")

type jsonReader struct {
	*json.Decoder
	text    *budget
	yield   func(parser) bool
	emitted int64 // the offset at which the part began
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
			return errors.New("it is truncated: the JSON does not end")
		case errors.As(err, &syntax):
			return fmt.Errorf("bad JSON after byte %d: %w", r.InputOffset(), err)
		case err != nil:
			return err
		}
	}
}

func (r *jsonReader) document(first json.Token) error {
	if first != json.Delim('{') {
		return errNoObject
	}
	r.text.left = maxObjectSize
	p := part{fields: entry{}}
	for r.More() {
		key, err := r.Token()
		if err != nil {
			return err
		}
		if key == "items" {
			err = r.items(&p)
		} else {
			var value json.RawMessage
			err = r.Decode(&value)
			p.fields[fmt.Sprint(key)] = value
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

func (r *jsonReader) items(p *part) error {
	p.items = []entry{}
	switch first, err := r.Token(); {
	case err != nil, first == nil:
		return err
	case first != json.Delim('['):
		return errors.New(`"items" is not a list`)
	}
	for r.More() {
		var item entry
		if err := r.Decode(&item); err != nil {
			return err
		}
		r.text.left = maxObjectSize
		p.items = append(p.items, item)
		if r.InputOffset()-r.emitted < partSize {
			continue
		}
		if err := r.emit(part{fields: maps.Clone(p.fields), items: p.items}); err != nil {
			return err
		}
		p.items = []entry{}
	}
	_, err := r.Token()
	return err
}

func (r *jsonReader) emit(p part) error {
	size := r.InputOffset() - r.emitted
	r.emitted += size
	switch {
	case size > partSize+maxObjectSize: // the decoder had read some of it before its budget began
		return errObjectTooLarge
	case !r.yield(parser{size: int(size), parse: func() (part, error) { return p, nil }}):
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
