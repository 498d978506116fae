package snapshot

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// yamlToJSON converts one document. It goes by the syntax tree so that it can refuse aliases, which
// kubectl never writes and which can grow without bound.
func yamlToJSON(text []byte) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	out := bytes.NewBuffer(make([]byte, 0, len(text)))
	for _, root := range document.Content {
		if err := checkKeys(root); err != nil {
			return nil, err
		}
		if err := writeJSON(out, root); err != nil {
			return nil, err
		}
	}
	return out.Bytes(), nil
}

// checkKeys notices two documents that were joined without a separator, of which one would be lost.
func checkKeys(root *yaml.Node) error {
	seen := map[string]bool{}
	for i := 0; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		key := root.Content[i]
		if seen[key.Value] {
			return fmt.Errorf("line %d: %q is there twice: put a line of --- between documents", key.Line, key.Value)
		}
		seen[key.Value] = true
	}
	return nil
}

func writeJSON(out *bytes.Buffer, node *yaml.Node) error {
	switch node.Kind {
	case yaml.ScalarNode:
		writeScalar(out, node)
		return nil
	case yaml.MappingNode:
		return writeCollection(out, node, "{}")
	case yaml.SequenceNode:
		return writeCollection(out, node, "[]")
	default:
		return fmt.Errorf("line %d: the YAML alias *%s is not supported: write its value out", node.Line, node.Value)
	}
}

func writeCollection(out *bytes.Buffer, node *yaml.Node, brackets string) error {
	out.WriteByte(brackets[0])
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 { // a key
			writeString(out, child.Value)
			out.WriteByte(':')
			continue
		}
		if err := writeJSON(out, child); err != nil {
			return err
		}
		if i < len(node.Content)-1 {
			out.WriteByte(',')
		}
	}
	out.WriteByte(brackets[1])
	return nil
}

func writeScalar(out *bytes.Buffer, node *yaml.Node) {
	switch tag := node.Tag; {
	case tag == "!!null":
		out.WriteString("null")
	case tag == "!!bool":
		fmt.Fprint(out, strings.EqualFold(node.Value, "true"))
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(node.Value)):
		out.WriteString(node.Value)
	default:
		writeString(out, node.Value)
	}
}

func writeString(out *bytes.Buffer, text string) {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' }) {
		quoted, _ := json.Marshal(text) // a string always encodes
		out.Write(quoted)
		return
	}
	out.WriteByte('"')
	out.WriteString(text)
	out.WriteByte('"')
}
