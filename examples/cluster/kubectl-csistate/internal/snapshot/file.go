package snapshot

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// unpack returns a file's content, which is to be read within what is left of maxDumpSize.
func (d *dump) unpack(name string, file io.Reader) (content *budget, err error) {
	if hasExtension(name, ".gz", ".tgz") {
		file, err = gzip.NewReader(file)
	}
	return &budget{Reader: file, left: d.left, exceeded: errDumpTooLarge}, err
}

// readFile reads JSON or YAML. A bundled file that is broken is skipped, unless it is of a kind that is read.
func (d *dump) readFile(r *reader, name string, file io.Reader) error {
	start, err := d.parse(r, name, file)
	d.stored += r.stored
	switch {
	case err == nil, errors.Is(err, errDumpTooLarge), r.stored > 0:
		return err
	case !r.bundled && !hasExtension(name, ".gz") && bytes.IndexByte(start, 0) >= 0:
		return errors.New("it is not text, and its name does not end in .tar.gz, .tgz, .tar, .zip or .gz")
	case !r.bundled:
		return err
	case errors.Is(err, errEmpty), errors.Is(err, errNoObject), r.origin.resource == nil && !showsKnownKind(start):
		d.SkippedFiles++
		return nil
	}
	return err
}

// parse stores a file's objects. It returns as much of the text's start as it could read, also with an error.
func (d *dump) parse(r *reader, name string, file io.Reader) (start []byte, err error) {
	raw := bufio.NewReader(file)
	start, err = peek(raw)
	if err != nil {
		return start, err
	}
	content, err := d.unpack(name, raw)
	if err != nil {
		return start, fmt.Errorf("it is not in gzip format: %w", err) // and may be plain text
	}
	defer func() { d.left = content.left }()
	text := bufio.NewReaderSize(transform.NewReader(content, unicode.BOMOverride(transform.Nop)), 32<<10)
	start, err = peek(text)
	if err != nil {
		return start, err
	}
	parts := yamlParts(text)
	if yaml.IsJSONBuffer(start) {
		parts = jsonParts(text)
	}
	_, err = r.read(parts)
	return start, err
}

// peek returns a copy of as much as fits in r's buffer.
func peek(r *bufio.Reader) ([]byte, error) {
	start, err := r.Peek(r.Size())
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return bytes.Clone(start), err
}

var typeFields = regexp.MustCompile(`\b(apiVersion|kind)"?:\s*"?([\w./]+?)(?:List)?["\s]`)

// showsKnownKind reports whether the start of a text that cannot be parsed has a kind that is read, after its
// apiVersion or before it.
func showsKnownKind(start []byte) bool {
	seen := map[string]string{}
	for _, match := range typeFields.FindAllSubmatch(start, 4) { // those of a List, and of its first item
		seen[string(match[1])] = string(match[2])
		if seen["apiVersion"] != "" && resourceOf(seen["apiVersion"], seen["kind"]) != nil {
			return true
		}
	}
	return false
}
