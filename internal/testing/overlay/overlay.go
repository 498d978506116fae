// Package overlay lets a test build the library without one of its guards, and leaves the checkout as it is.
package overlay

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
)

// Mutate returns the source of file with the one occurrence of guard replaced. Any run of white space matches
// any other, so a guard may be indented or wrapped anew.
func Mutate(file, guard, without string) (string, error) {
	source, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	whiteSpace := regexp.MustCompile(`\s+`)
	pattern := regexp.MustCompile(whiteSpace.ReplaceAllString(regexp.QuoteMeta(guard), `\s+`))
	found := pattern.FindAllIndex(source, -1)
	if len(found) != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once", file, guard, len(found))
	}
	start, end := found[0][0], found[0][1]
	return string(source[:start]) + without + string(source[end:]), nil
}

// Replace writes to scratch the result of [Mutate]. It returns the flag that makes the go command use that copy.
func Replace(scratch, file, guard, without string) (flag string, err error) {
	mutated, err := Mutate(file, guard, without)
	if err != nil {
		return "", err
	}
	original, err := filepath.Abs(file)
	if err != nil {
		return "", err
	}
	copied, index := filepath.Join(scratch, "copy.go"), filepath.Join(scratch, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {original: copied}})
	return "-overlay=" + index, errors.Join(err,
		os.WriteFile(copied, []byte(mutated), 0o600),
		os.WriteFile(index, mapping, 0o600))
}
