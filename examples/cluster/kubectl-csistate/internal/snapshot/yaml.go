package snapshot

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
)

// yamlParts splits a stream of YAML documents, and a long list between its items. It goes by lines:
// within a top-level "items:", nothing but the next item begins with a dash at the first one's indent.
func yamlParts(text io.Reader) iter.Seq[parser] {
	return func(yield func(parser) bool) {
		lines := bufio.NewScanner(text)
		lines.Buffer(nil, maxObjectSize)
		splitter := yamlSplitter{indent: outsideItems}
		for lines.Scan() {
			if parse := splitter.add(lines.Bytes()); parse != nil && !yield(parse) {
				return
			}
			if len(splitter.text) > partSize+maxObjectSize {
				yield(failing(errObjectTooLarge))
				return
			}
		}
		switch err := lines.Err(); {
		case errors.Is(err, bufio.ErrTooLong):
			yield(failing(errObjectTooLarge))
		case err != nil:
			yield(failing(err))
		case splitter.hasContent:
			yield(splitter.cut(lastOfFile))
		}
	}
}

type yamlSplitter struct {
	text       []byte // of the part so far
	hasContent bool   // whether that is more than comments
	skipped    int    // the lines before it
	lines      int
	object     skimmer
	indent     int // of the items' dashes, or one of these:
}

const (
	outsideItems = -1
	beforeItems  = -2
)

// A position says where a part lies.
type position int

const (
	withinDocument position = iota
	lastOfDocument
	lastOfFile
)

// add takes a line, and returns the part that ended before it, if one did.
func (y *yamlSplitter) add(line []byte) (ended parser) {
	words := bytes.TrimLeft(line, " \t")
	indent := len(line) - len(words)
	switch {
	case len(words) == 0, words[0] == '#':
	case line[0] == '%': // a directive
		line = nil
	case hasWord(line, "---"), hasWord(line, "..."):
		if y.hasContent {
			ended = y.cut(lastOfDocument)
		}
		line = bytes.TrimSpace(line[len("---"):])
		y.hasContent = len(line) > 0 && line[0] != '#'
		y.indent = outsideItems
		y.object = skimmer{}
	case hasWord(words, "-") && (y.indent == beforeItems || y.indent == indent):
		if len(y.text) > partSize && y.indent == indent {
			ended = y.cut(withinDocument)
			y.text = append(y.text, "items:\n"...)
			y.skipped--
		}
		y.indent = indent
		y.object = skimmer{}
	default:
		y.hasContent = true
		if y.skips(words, indent) {
			line = nil // but not its line break, for the numbers in an error
		}
	}
	y.text = append(append(y.text, line...), '\n')
	y.lines++
	return ended
}

// skips takes a line within an object or a list, and reports whether it need not be parsed.
func (y *yamlSplitter) skips(words []byte, indent int) bool {
	switch {
	case indent == 0 && string(bytes.TrimSpace(words)) == "items:":
		y.indent = beforeItems
	case indent == 0:
		y.indent = outsideItems
	}
	if y.indent >= 0 {
		indent -= y.indent + len("- ")
	}
	return y.object.skips(words, indent)
}

func hasWord(line []byte, word string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(word))
	return ok && (len(rest) == 0 || rest[0] == ' ' || rest[0] == '\t')
}

// cut returns the part so far, and begins the next.
func (y *yamlSplitter) cut(at position) parser {
	text := y.text
	skipped := y.skipped
	y.text = nil
	y.skipped = y.lines
	return func() (part, error) {
		data, err := yamlToJSON(text)
		if err != nil && skipped > 0 { // once more, so that the error has the line's number in the file
			_, err = yamlToJSON(append(bytes.Repeat([]byte{'\n'}, skipped), text...))
		}
		if err != nil {
			return part{}, err
		}
		return parsePart(data, at)
	}
}

func parsePart(data []byte, at position) (p part, err error) {
	r := newJSONReader(bytes.NewReader(data), func(next part) bool {
		p.extend(next)
		return true
	})
	if err := r.documents(); err != nil {
		return part{}, err
	}
	p.finishes = at != withinDocument
	// Half of a YAML document is a YAML document too. Only the field that kubectl writes last can tell.
	if kind := resourceOf(p.APIVersion, p.Kind); at == lastOfFile && kind != nil {
		if field := p.lacks(kind); field != "" {
			const format = "it is cut short, or is not from kubectl get: the last %s has no %s"
			return part{}, fmt.Errorf(format, p.Kind, field)
		}
	}
	return p, nil
}

// lacks returns the field that kubectl writes last, if e does not have it.
func (e *entry) lacks(r *resource) string {
	switch {
	case !r.noStatus && e.Status == nil:
		return "status"
	case r.kind == CSINode && e.Spec == nil:
		return "spec"
	}
	return ""
}
