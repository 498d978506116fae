package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A sharedCause is a cause that has no finding of its own, such as a driver's controller or a Secret.
type sharedCause struct {
	subject
	// cause and next replace those of the findings that share it, if there are several.
	cause, next string
}

// A Group is the findings that share a cause. Its Finding names that cause, with the worst severity and every Pod.
type Group struct {
	Finding
	// Objects has the object of each of the findings.
	Objects []snapshot.Ref `json:"objects"`
}

// group keeps the order of the findings within each group.
func group(findings []*Finding) []Group {
	var keys []identity
	members := map[identity][]*Finding{}
	for _, f := range findings {
		root := f
		for root.causedBy != nil {
			root = root.causedBy
		}
		key := root.identity()
		if root.shared.cause != "" {
			key = identity{subject: root.shared.subject}
		}
		if members[key] == nil {
			keys = append(keys, key)
		}
		members[key] = append(members[key], f)
	}
	groups := []Group{}
	for _, key := range keys {
		groups = append(groups, summarize(members[key]))
	}
	slices.SortStableFunc(groups, func(a, b Group) int {
		return cmp.Or(
			cmp.Compare(a.Severity, b.Severity),
			cmp.Compare(len(b.Pods), len(a.Pods)),
			cmp.Compare(len(b.Objects), len(a.Objects)),
		)
	})
	return groups
}

// summarize takes one group's findings, errors first.
func summarize(members []*Finding) Group {
	roots := slices.DeleteFunc(slices.Clone(members), func(f *Finding) bool { return f.causedBy != nil })
	g := Group{Finding: *roots[0]}
	if len(roots) > 1 {
		g.Finding = commonFinding(roots)
	}
	g.Severity = members[0].Severity
	objects, pods := sets.New[snapshot.Ref](), sets.New[snapshot.Ref]()
	for _, f := range members {
		objects.Insert(f.Object)
		pods.Insert(f.Pods...)
	}
	g.Objects = slices.SortedFunc(slices.Values(objects.UnsortedList()), snapshot.Ref.Compare)
	g.Pods = slices.SortedFunc(slices.Values(pods.UnsortedList()), snapshot.Ref.Compare)
	return g
}

// commonFinding returns the finding of what several have in common. It has the commonest ID, and the earliest start.
func commonFinding(roots []*Finding) Finding {
	first := roots[0]
	f := Finding{
		Object: first.shared.object, Cause: first.shared.cause, Next: first.shared.next,
		Node: first.Node, Driver: first.Driver, AgeUnknown: true,
	}
	counts := map[ID]int{}
	components := sets.New[string]()
	for _, root := range roots {
		counts[root.ID]++
		if counts[root.ID] > counts[f.ID] {
			f.ID = root.ID
		}
		components.Insert(root.Component)
		f.AgeUnknown = f.AgeUnknown && root.AgeUnknown
		if !root.Since.IsZero() && (f.Since.IsZero() || root.Since.Before(f.Since)) {
			f.Since = root.Since
		}
		f.Node = when(root.Node == f.Node, f.Node)
		f.Driver = when(root.Driver == f.Driver, f.Driver)
	}
	f.Component = strings.Join(sets.List(components), ", ")
	return f
}
