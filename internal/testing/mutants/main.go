// Command mutants takes out each guard in turn, and fails unless a test notices. It works on a
// scratch copy of the one file, which the go command lays over the checkout.
//
// Run it from the root of the module. An argument selects the guards whose name or file matches
// it, as a regular expression. With -build it only checks that each mutant compiles.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

func main() {
	buildOnly := flag.Bool("build", false, "Only check that each mutant compiles.")
	flag.Parse()
	if err := run(strings.Join(flag.Args(), "|"), *buildOnly); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(pattern string, buildOnly bool) error {
	selected, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	if err := stale(".", mutants()); err != nil {
		return err
	}
	chosen := slices.DeleteFunc(mutants(), func(m mutant) bool { return !selected.MatchString(m.name + " " + m.file) })
	if len(chosen) == 0 {
		return fmt.Errorf("no mutant matches %q", pattern)
	}
	if buildOnly {
		for _, m := range chosen {
			err = errors.Join(err, m.with(m.build))
		}
		return err
	}

	missed := 0
	passes := map[suite]bool{} // with every guard in place
	for _, m := range chosen {
		if !passes[m.suite()] { // or any failure would count as a catch
			if output, err := m.suite().test("", m.suite().selection()); err != nil {
				return fmt.Errorf("the tests fail with every guard in place:\n%s", output)
			}
			passes[m.suite()] = true
		}
		if err := m.with(m.try); err != nil {
			fmt.Printf("MISSED  %s: %v\n", m.name, err)
			missed++
		}
	}
	fmt.Printf("%d caught, %d missed\n", len(chosen)-missed, missed)
	if missed > 0 {
		return errors.New("a guard can be taken out unnoticed")
	}
	return nil
}
