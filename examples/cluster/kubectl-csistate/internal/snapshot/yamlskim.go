package snapshot

import (
	"bytes"
	"slices"
	"unicode"
)

var identity = []string{
	"name", "namespace", "uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields",
}

// wanted holds, for the bulky top-level fields of each kind, all that the plugin reads of them. Parsing YAML
// takes most of the time of a check, and the rest is most of a dump.
var wanted = map[Kind]map[string][]string{
	Pod: {
		"metadata:": identity,
		"spec:":     {"nodeName", "volumes"},
		"status:":   {"phase"},
	},
	PersistentVolumeClaim: {
		"metadata:": identity,
		"spec:":     {"resources", "volumeName", "volumeAttributesClassName"},
	},
	PersistentVolume: {
		"spec:":   {"accessModes", "claimRef", "csi"},
		"status:": {"phase"},
	},
	VolumeAttachment: {
		"status:": {"attached", "attachError", "detachError"},
	},
	Node: {
		"metadata:": identity,
		"status:":   {"conditions", "volumesAttached", "volumesInUse"},
	},
}

// A skimmer finds the lines of one object that are not wanted, if it is laid out as kubectl does it.
type skimmer struct {
	ofKind   map[string][]string
	ofField  []string // of the top-level field that the line is in, or nil for all of it
	skipping bool
}

// skips takes a line that is neither blank nor a comment. depth is its indent beyond that of the object's fields.
func (s *skimmer) skips(words []byte, depth int) bool {
	switch {
	case depth == 0 && bytes.HasPrefix(words, []byte("kind: ")):
		*s = skimmer{ofKind: wanted[Kind(words[len("kind: "):])]}
	case depth == 0:
		s.ofField = s.ofKind[string(words)]
		s.skipping = false
	case depth < 2:
		s.ofField = nil
		s.skipping = false
	case depth == 2 && s.ofField != nil && unicode.IsLetter(rune(words[0])):
		key, _, _ := bytes.Cut(words, []byte(":"))
		s.skipping = !slices.Contains(s.ofField, string(key))
	case depth == 2 && (words[0] == '"' || words[0] == '\''):
		s.skipping = false
	}
	return s.skipping
}
