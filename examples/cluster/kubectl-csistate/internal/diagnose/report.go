package diagnose

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A Finding is one thing that is wrong with one object.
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
	// Undo is the command that must follow Command later.
	Undo string `json:"undo,omitempty"`
	// Since is when it began, if the objects say so and it could have been work in progress.
	Since time.Time `json:"since,omitzero"`
	// AgeUnknown says that it could be work in progress, since the objects do not say when it began.
	AgeUnknown bool `json:"ageUnknown,omitempty"`
	// Repairable says that the repair command can do it safely.
	Repairable bool `json:"repairable,omitempty"`
	// Node and Driver are set if it concerns one.
	Node   string `json:"node,omitempty"`
	Driver string `json:"driver,omitempty"`
	// Pods are those that it blocks or puts at risk, and the first few of those that block them.
	Pods []snapshot.Ref `json:"pods,omitempty"`

	about    string      // tells an object's findings of one ID apart
	causedBy *Finding    // the finding that explains this one, if there is one
	shared   sharedCause // otherwise, what it may have in common with others
}

// An identity is the same for one finding in two reports.
type identity struct {
	id ID
	subject
}

// A subject is an object, and which aspect of it a finding is about.
type subject struct {
	object snapshot.Ref
	about  string
}

func (f *Finding) identity() identity { return identity{f.ID, subject{f.Object, f.about}} }

// A Skip names the checks that lack a kind.
type Skip struct {
	Kind   snapshot.Kind `json:"kind"`
	Reason string        `json:"reason"`
	Checks []ID          `json:"checks"`
}

// A Report is the result of every check.
type Report struct {
	// Causes has the findings that share a cause as one, worst first.
	Causes []Group `json:"causes"`
	// Findings has each object's own, errors first.
	Findings []Finding `json:"findings"`
	Skipped  []Skip    `json:"skipped"`
	// InProgress counts the objects that would have a finding if they stayed as they are.
	InProgress int `json:"inProgress"`
	// SkippedFiles counts the files of a dump that hold no Kubernetes object.
	SkippedFiles int `json:"skippedFiles,omitempty"`

	// NothingChecked says that every check was skipped.
	NothingChecked bool `json:"-"`

	unconfirmed sets.Set[identity]
}

// Unconfirmed reports whether a finding could be work in progress, which a second check can tell.
func (r Report) Unconfirmed() bool { return len(r.unconfirmed) > 0 }

// DefaultOlderThan is the default of --older-than.
const DefaultOlderThan = 5 * time.Minute

// Options say how to tell a fault from work in progress, what to report, and how to write a command.
type Options struct {
	Now       time.Time
	OlderThan time.Duration
	// Earlier, if it is set, must have each finding of unknown age too, or that is work in progress.
	Earlier *Report
	// Node and Driver, if they are set, select findings.
	Node, Driver string
	// Flags are added to each suggested command, so that it reaches the same cluster.
	Flags []string
}

// Run runs every check. It is an error if no object names the node or the driver that is selected.
func Run(s *snapshot.Snapshot, o Options) (Report, error) {
	d := diagnose(s, o)
	if err := d.checkSelection(); err != nil {
		return Report{}, err
	}
	findings := d.selected(d.findings)
	r := Report{
		Causes:       group(findings),
		Findings:     []Finding{},
		Skipped:      d.skips(),
		SkippedFiles: s.SkippedFiles,
		unconfirmed:  sets.New[identity](),
	}
	young, skipped := sets.New[snapshot.Ref](), sets.New[ID]()
	for _, f := range d.young {
		if d.selects(f) {
			young.Insert(f.Object)
		}
	}
	for _, f := range findings {
		r.Findings = append(r.Findings, *f)
		if f.AgeUnknown {
			r.unconfirmed.Insert(f.identity())
		}
	}
	for _, skip := range r.Skipped {
		skipped.Insert(skip.Checks...)
	}
	r.InProgress = len(young)
	r.NothingChecked = len(findings) == 0 && len(skipped) == len(Checks)
	return r, nil
}
