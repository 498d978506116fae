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
	"regexp"
	"strings"

	"github.com/csistate/csistate/internal/testing/overlay"
)

func main() {
	if err := run(strings.Join(os.Args[1:], "|")); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(pattern string) error {
	selected, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	var results []error
	for dir, mutants := range guards() {
		for _, m := range mutants {
			if !selected.MatchString(m.name + " " + m.file) {
				continue
			}
			if test, err := failingTest(dir); test != "" || err != nil { // the go command caches a pass
				return errors.Join(fmt.Errorf("%s fails with every guard in place: %s", dir, test), err)
			}
			results = append(results, m.try(dir))
		}
	}
	if len(results) == 0 {
		return fmt.Errorf("no mutant matches %q", pattern)
	}
	fmt.Println(len(results), "tried")
	return errors.Join(results...)
}

// try prints the name of a test in dir that fails without the guard.
func (m mutant) try(dir string) (err error) {
	scratch, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	overlayFlag, err := overlay.Replace(scratch, m.file, m.guard, m.without)
	if err != nil {
		return err
	}
	test, err := failingTest(dir, overlayFlag)
	if test == "" {
		return errors.Join(fmt.Errorf("no test notices the loss of %q", m.name), err)
	}
	fmt.Printf("%s: %s\n", m.name, test)
	return nil
}

// failingTest returns the name of a test in dir that fails, or "". It runs the explorer's last.
func failingTest(dir string, flags ...string) (string, error) {
	for _, selection := range []string{"-skip=TestExplore", "-run=TestExplore"} {
		args := append([]string{"-C", dir, "test", "-vet=off", "-failfast", "-timeout=5m", selection}, flags...)
		output, err := exec.Command("go", append(args, ".")...).CombinedOutput()
		if failed := regexp.MustCompile(`--- FAIL: (\S+)`).FindAllSubmatch(output, -1); failed != nil {
			return string(failed[len(failed)-1][1]), nil
		}
		if err != nil {
			return "", fmt.Errorf("%w\n%s", err, output)
		}
	}
	return "", nil
}
