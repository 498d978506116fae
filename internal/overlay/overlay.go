// Package overlay lets a test build the library without one of its guards, and leaves the checkout as it is.
package overlay

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Replace writes to scratch a copy of file in which the one occurrence of guard is replaced. It
// returns the flag that makes the go command use that copy.
func Replace(scratch, file, guard, without string) (flag string, err error) {
	if file, err = filepath.Abs(file); err != nil {
		return "", err
	}
	source, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	if n := strings.Count(string(source), guard); n != 1 {
		return "", fmt.Errorf("%s has %q %d times, not once", file, guard, n)
	}
	copied, index := filepath.Join(scratch, "copy.go"), filepath.Join(scratch, "overlay.json")
	mapping, err := json.Marshal(map[string]map[string]string{"Replace": {file: copied}})
	return "-overlay=" + index, errors.Join(err,
		os.WriteFile(copied, []byte(strings.Replace(string(source), guard, without, 1)), 0o600),
		os.WriteFile(index, mapping, 0o600))
}
