package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A Finding is one thing that is wrong.
type Finding struct {
	ID       ID           `json:"id"`
	Severity Severity     `json:"severity"`
	Object   snapshot.Ref `json:"object"`
	Cause    string       `json:"cause"`
	// Component is who must act.
	Component string `json:"component"`
	Next      string `json:"next"`
	// Command, if there is one, is what Next refers to, quoted for a POSIX shell.
	Command string `json:"command,omitempty"`
	// Since is when it began, if the objects say so and it could have been work in progress.
	Since time.Time `json:"since,omitzero"`
	// AgeUnknown says that it could be work in progress, since the objects do not say when it began.
	AgeUnknown bool `json:"ageUnknown,omitempty"`
	// Repairable says that the repair command can do it safely.
	Repairable bool `json:"repairable,omitempty"`

	about string // tells an object's findings of one ID apart
}

// A Skip names the checks that lack a kind.
type Skip struct {
	Kind   snapshot.Kind `json:"kind"`
	Reason string        `json:"reason"`
	Checks []ID          `json:"checks"`
}

// A Report is the result of every check.
type Report struct {
	// Findings has errors first.
	Findings []Finding `json:"findings"`
	Skipped  []Skip    `json:"skipped"`
}

// Options say how to tell a fault from work in progress, and how to write a command.
type Options struct {
	Now       time.Time
	OlderThan time.Duration
	// Flags are added to each suggested command, so that it reaches the same cluster.
	Flags []string
}

// Run runs every check.
func Run(s *snapshot.Snapshot, o Options) Report { return diagnose(s, o).report() }

// Blind reports whether every check was skipped.
func (r Report) Blind() bool {
	skipped := sets.New[ID]()
	for _, skip := range r.Skipped {
		skipped.Insert(skip.Checks...)
	}
	return len(r.Findings) == 0 && len(skipped) == len(Checks)
}

// Unconfirmed reports whether a finding could be work in progress.
func (r Report) Unconfirmed() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.AgeUnknown })
}

// ConfirmedBy returns r without each finding of unknown age that an earlier report does not have too.
func (r Report) ConfirmedBy(earlier Report) Report {
	type identity struct {
		id     ID
		object snapshot.Ref
		about  string
	}
	seen := sets.New[identity]()
	for _, f := range earlier.Findings {
		seen.Insert(identity{f.ID, f.Object, f.about})
	}
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool {
		return f.AgeUnknown && !seen.Has(identity{f.ID, f.Object, f.about})
	})
	return r
}

// A diagnosis collects the findings in a snapshot.
type diagnosis struct {
	*index
	Options
	findings []Finding
	skipped  map[snapshot.Kind]sets.Set[ID]
}

func diagnose(s *snapshot.Snapshot, o Options) *diagnosis {
	d := &diagnosis{index: newIndex(s), Options: o, findings: []Finding{}, skipped: map[snapshot.Kind]sets.Set[ID]{}}
	for id, check := range Checks {
		for _, kind := range check.Needs {
			if !s.Knows(kind) {
				d.skip(id, kind)
			}
		}
	}
	d.checkCSINodes()
	d.checkAttachments()
	d.checkVolumes()
	d.checkNodes()
	d.checkPVCs()
	d.checkClaims()
	slices.SortFunc(d.findings, func(a, b Finding) int {
		return cmp.Or(
			cmp.Compare(a.Severity, b.Severity),
			a.Object.Compare(b.Object),
			cmp.Compare(a.ID, b.ID),
			cmp.Compare(a.about, b.about),
		)
	})
	return d
}

func (d *diagnosis) report() Report {
	r := Report{Findings: d.findings, Skipped: []Skip{}}
	for _, kind := range slices.Sorted(maps.Keys(d.skipped)) {
		reason := cmp.Or(d.Unknown[kind], "some are outside the namespace "+d.Namespace)
		r.Skipped = append(r.Skipped, Skip{Kind: kind, Reason: reason, Checks: sets.List(d.skipped[kind])})
	}
	return r
}

func (d *diagnosis) skip(id ID, lacking snapshot.Kind) {
	if d.skipped[lacking] == nil {
		d.skipped[lacking] = sets.New[ID]()
	}
	d.skipped[lacking].Insert(id)
}

// add keeps a finding, unless its check is skipped or it may still be work in progress.
func (d *diagnosis) add(began start, f Finding) {
	check := Checks[f.ID]
	if slices.ContainsFunc(check.Needs, func(kind snapshot.Kind) bool { return !d.Knows(kind) }) {
		return
	}
	if d.OlderThan > 0 && d.Now.Sub(began.earliest) < d.OlderThan {
		return
	}
	f.Severity = check.Severity
	f.AgeUnknown = !began.exact
	if began.exact {
		f.Since = began.earliest.UTC()
	}
	d.findings = append(d.findings, f)
}

// A start is what the objects say of when a finding began.
type start struct {
	earliest time.Time
	exact    bool
}

// atOnce is the start of what is never work in progress.
var atOnce = start{exact: true}

// since is the start of what began with the latest of these events.
func since(events ...time.Time) start {
	began := after(events...)
	began.exact = !began.earliest.IsZero()
	return began
}

// after is the start of what began at an unknown time, but not before any of these events.
func after(events ...time.Time) start {
	return start{earliest: slices.MaxFunc(append(events, time.Time{}), time.Time.Compare)}
}
