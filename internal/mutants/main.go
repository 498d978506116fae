// Command mutants takes out each guard in turn, and fails unless a test notices. It works on a
// scratch copy of the one file, which the go command lays over the checkout.
//
// Run it from the root of the module. An argument selects the guards whose name or file matches
// it, as a regular expression.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/csistate/csistate/internal/overlay"
)

// A mutant replaces the one occurrence of guard in file.
type mutant struct{ name, file, guard, without string }

func main() {
	selected, err := regexp.Compile(strings.Join(os.Args[1:], "|"))
	if err != nil {
		fmt.Println(err)
		os.Exit(2)
	}
	caught, missed := 0, 0
	sound := map[string]bool{}
	for _, m := range mutants() {
		if !selected.MatchString(m.name + " " + m.file) {
			continue
		}
		if !sound[m.tests()] { // or any failure would count as a catch
			if output, err := exec.Command("go", "test", m.tests()).CombinedOutput(); err != nil {
				fmt.Printf("the tests fail with every guard in place:\n%s", output)
				os.Exit(1)
			}
			sound[m.tests()] = true
		}
		if test, err := m.try(); err != nil {
			fmt.Printf("MISSED  %s: %v\n", m.name, err)
			missed++
		} else {
			fmt.Printf("caught  %s: %s\n", m.name, test)
			caught++
		}
	}
	if fmt.Printf("%d caught, %d missed\n", caught, missed); missed > 0 || caught == 0 {
		os.Exit(1)
	}
}

// tests returns the package whose tests must notice.
func (m mutant) tests() string {
	switch dir := filepath.Dir(m.file); dir {
	case "internal/mergepatch", "internal/object", "internal/stopwatch":
		return "./preconditions"
	case "internal/apiserver":
		return "./preconditions/..."
	case "internal/csi":
		return "./attach"
	default:
		return "./" + dir
	}
}

// try returns the name of a test that fails without the guard.
func (m mutant) try() (test string, err error) {
	scratch, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	mutated, err := overlay.Replace(scratch, m.file, m.guard, m.without)
	if err != nil {
		return "", err
	}
	for _, which := range []string{"-skip=TestExplore", "-run=TestExplore"} { // the quick ones first
		output, err := exec.Command("go", "test", "-vet=off", "-failfast", "-timeout=5m", mutated, which, m.tests()).CombinedOutput()
		if failed := regexp.MustCompile(`--- FAIL: (\S+)`).FindAllSubmatch(output, -1); failed != nil {
			return string(failed[len(failed)-1][1]), nil
		}
		if err != nil {
			return "", fmt.Errorf("no test failed, but go test did: %w\n%s", err, output)
		}
	}
	return "", errors.New("every test passes")
}
