// Package mergepatch computes the JSON merge patch (RFC 7386) between two Go values.
// For the types of the Kubernetes API it walks the values, and encodes only the fields that differ. The
// libraries encode and decode both objects whole, which takes about ten times as long: see docs/measurements.md.
package mergepatch

import (
	"slices"
	"strings"
)

// A Patch is the members of one JSON object in a merge patch.
type Patch []Member

// A Member either replaces a value with JSON (null removes it) or descends into an object.
type Member struct {
	Name   string
	JSON   []byte
	Nested Patch
}

// Cut removes the member called name, and returns what remains and what it descended into.
func (p Patch) Cut(name string) (rest, nested Patch) {
	for i, m := range p {
		if m.Name == name {
			return slices.Delete(p, i, i+1), m.Nested
		}
	}
	return p, nil
}

// String returns a member that sets name to a string.
func String(name, value string) Member {
	return Member{Name: name, JSON: appendString(make([]byte, 0, len(value)+2), value)}
}

// Append appends the patch to buf as JSON, with its members in order of name.
func (p Patch) Append(buf []byte) []byte {
	slices.SortFunc(p, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	buf = append(buf, '{')
	for i, m := range p {
		if i > 0 {
			buf = append(buf, ',')
		}
		buf = append(appendString(buf, m.Name), ':')
		if m.JSON != nil {
			buf = append(buf, m.JSON...)
		} else {
			buf = m.Nested.Append(buf)
		}
	}
	return append(buf, '}')
}

func appendString(buf []byte, s string) []byte {
	const hex = "0123456789abcdef"
	buf = append(buf, '"')
	for _, c := range []byte(s) {
		switch {
		case c < ' ':
			buf = append(buf, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		case c == '"', c == '\\': // the short form keeps a patch of 1 MiB of JSON within the server's 3 MiB
			buf = append(buf, '\\', c)
		default:
			buf = append(buf, c)
		}
	}
	return append(buf, '"')
}
