package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func reportText(r diagnose.Report) (lines []string) {
	count := map[diagnose.Severity]int{}
	for _, g := range r.Causes {
		count[g.Severity]++
		details := findingText(g.Finding)
		lines = append(lines, fmt.Sprintf("%s %s: %v", g.Severity, g.ID, g.Object), details[0])
		if len(g.Objects) > 1 {
			lines = append(lines, "  Count: "+countByKind(g.Objects))
		}
		if len(g.Pods) > 1 || len(g.Pods) == 1 && g.Pods[0] != g.Object {
			lines = append(lines, "  Pods:  "+diagnose.FirstOf(g.Pods))
		}
		lines = append(append(lines, details[1:]...), "")
	}
	switch {
	case len(r.Causes) > 0:
		errors, warnings := counted(count[diagnose.Error], "error"), counted(count[diagnose.Warning], "warning")
		lines = append(lines, errors+", "+warnings+".")
	case r.NothingChecked:
	case r.InProgress > 0:
		lines = append(lines, "Nothing has been stuck for longer than --older-than.")
	case len(r.Skipped) > 0:
		lines = append(lines, "The checks that ran found nothing wrong.")
	default:
		lines = append(lines, "Nothing is wrong.")
	}
	if len(r.Findings) > len(r.Causes) {
		lines = append(lines, "Each object has a finding of its own in -o json, and in kubectl csistate explain.")
	}
	if r.InProgress > 0 {
		lines = append(lines, fmt.Sprintf("Left out as work in progress: %s. Lower --older-than to see why.",
			counted(r.InProgress, "object")))
	}
	if r.SkippedFiles > 0 {
		lines = append(lines, fmt.Sprintf("Skipped %s with no Kubernetes object.", counted(r.SkippedFiles, "file")))
	}
	return append(lines, skippedText(r.Skipped)...)
}

// countByKind counts objects by kind. They are sorted.
func countByKind(objects []snapshot.Ref) string {
	var counts []string
	for len(objects) > 0 {
		kind, n := objects[0].Kind, 1
		for n < len(objects) && objects[n].Kind == kind {
			n++
		}
		counts = append(counts, counted(n, string(kind)))
		objects = objects[n:]
	}
	return strings.Join(counts, ", ")
}

func findingText(f diagnose.Finding) []string {
	lines := []string{"  Cause: " + f.Cause}
	switch {
	case f.AgeUnknown:
		lines = append(lines, "  Since: unknown")
	case !f.Since.IsZero():
		lines = append(lines, "  Since: "+f.Since.Format(time.RFC3339))
	}
	lines = append(lines, "  Who:   "+f.Component, "  Next:  "+f.Next)
	if f.Command != "" {
		lines = append(lines, "         "+f.Command)
	}
	if f.Undo != "" {
		lines = append(lines, "  Undo:  "+f.Undo)
	}
	return lines
}

func skippedText(skipped []diagnose.Skip) (lines []string) {
	for _, skip := range skipped {
		var checks []string
		for _, id := range skip.Checks {
			checks = append(checks, string(id))
		}
		lines = append(lines,
			fmt.Sprintf("Skipped for lack of %s (%s): %s", plural(skip.Kind), skip.Reason, strings.Join(checks, ", ")))
	}
	return lines
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func explanationText(e diagnose.Explanation) (lines []string) {
	for i, chain := range e.Chains {
		if i > 0 {
			lines = append(lines, "")
		}
		lines = appendTree(lines, chain, "", "")
	}
	if len(e.Skipped) > 0 {
		lines = append(lines, "")
	}
	return append(lines, skippedText(e.Skipped)...)
}

// appendTree draws a link after branch, and all that is below it after indent.
func appendTree(lines []string, link diagnose.Link, branch, indent string) []string {
	lines = append(lines, fmt.Sprintf("%s%v: %s", branch, link.Object, link.State))
	margin := indent + "   "
	if len(link.Links) > 0 {
		margin = indent + "│  "
	}
	if link.Next != "" {
		lines = append(lines, margin+"Next: "+link.Next)
	}
	for _, f := range link.Findings {
		lines = append(lines, fmt.Sprintf("%s%s %s", margin, f.Severity, f.ID))
		for _, line := range findingText(f) {
			lines = append(lines, margin+line)
		}
	}
	for i, below := range link.Links {
		if i == len(link.Links)-1 {
			lines = appendTree(lines, below, indent+"└─ ", indent+"   ")
		} else {
			lines = appendTree(lines, below, indent+"├─ ", indent+"│  ")
		}
	}
	return lines
}
