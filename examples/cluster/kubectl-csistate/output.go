package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// write prints a result in the format that was asked for. All of the plugin's output passes through here or
// through note, so that no text from an object can steer the terminal.
func write[T any](o *options, result T, text func(T) []string) error {
	lines, err := render(o.output, result, text)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(o.Out)
	for _, line := range lines {
		_, _ = out.WriteString(printable(line) + "\n") // Flush has the error
	}
	return out.Flush()
}

func render[T any](format string, result T, text func(T) []string) ([]string, error) {
	if format == "" {
		return text(result), nil
	}
	data, err := json.MarshalIndent(result, "", "    ")
	if err == nil && format == "yaml" {
		data, err = toYAML(data)
	}
	return strings.Split(strings.TrimSuffix(string(data), "\n"), "\n"), err
}

// toYAML decodes the JSON as JSON, since a YAML parser would refuse some of the text in it.
func toYAML(data []byte) ([]byte, error) {
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(fields), encoder.Close())
	return out.Bytes(), err
}

// note prints a line on standard error.
func (o *options) note(format string, args ...any) {
	_, _ = fmt.Fprintln(o.ErrOut, printable(fmt.Sprintf(format, args...)))
}

// printable escapes each control character, line break and invisible mark, as JSON would.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
