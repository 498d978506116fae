package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// A diagnosis collects the findings in a snapshot.
type diagnosis struct {
	*index
	Options
	findings []*Finding
	found    map[identity]*Finding
	young    []*Finding // those that count as work in progress
	skipped  map[snapshot.Kind]sets.Set[ID]
}

func diagnose(s *snapshot.Snapshot, o Options) *diagnosis {
	d := &diagnosis{
		index: newIndex(s), Options: o, found: map[identity]*Finding{}, skipped: map[snapshot.Kind]sets.Set[ID]{},
	}
	for id, check := range Checks {
		for _, kind := range check.lacks(s) {
			d.skip(id, kind)
		}
	}
	// Causes come first, so that each check can look up what explains its finding.
	d.checkNodes()
	d.checkCSINodes()
	d.checkDrivers()
	d.checkTerminatingPods()
	d.checkPVCs()
	d.checkBoundPVs()
	d.checkMounts()
	d.checkAttachments()
	d.checkNodeLists()
	d.checkResizes()
	d.checkPVs()
	d.checkClaims()
	d.checkWaitingPods()

	for _, f := range d.findings {
		slices.SortFunc(f.Pods, snapshot.Ref.Compare)
		f.Pods = slices.Compact(f.Pods)
	}
	slices.SortFunc(d.findings, func(a, b *Finding) int {
		return cmp.Or(
			cmp.Compare(a.Severity, b.Severity),
			a.Object.Compare(b.Object),
			cmp.Compare(a.ID, b.ID),
			cmp.Compare(a.about, b.about),
		)
	})
	return d
}

func (d *diagnosis) skip(id ID, lacking snapshot.Kind) {
	if d.skipped[lacking] == nil {
		d.skipped[lacking] = sets.New[ID]()
	}
	d.skipped[lacking].Insert(id)
}

func (d *diagnosis) skips() []Skip {
	skips := []Skip{}
	for _, kind := range slices.Sorted(maps.Keys(d.skipped)) {
		skips = append(skips, Skip{Kind: kind, Reason: d.WhyUnknown(kind), Checks: sets.List(d.skipped[kind])})
	}
	return skips
}

// add keeps a finding and returns it. It returns nil if its check is skipped, or if it may be work in progress.
func (d *diagnosis) add(began start, f Finding) *Finding {
	check := Checks[f.ID]
	if len(check.lacks(d.Snapshot)) > 0 {
		return nil
	}
	if known := d.found[f.identity()]; known != nil {
		return known
	}
	d.locate(&f)
	isNew := !began.exact && d.Earlier != nil && !d.Earlier.unconfirmed.Has(f.identity())
	if isNew || d.OlderThan > 0 && d.Now.Sub(began.earliest) < d.OlderThan {
		d.young = append(d.young, &f)
		return nil
	}
	f.Severity = check.Severity
	f.AgeUnknown = !began.exact
	if began.exact {
		f.Since = began.earliest.UTC()
	}
	d.findings = append(d.findings, &f)
	d.found[f.identity()] = &f
	return &f
}

// locate fills in the node, the driver and the Pods of a finding's object.
func (d *diagnosis) locate(f *Finding) {
	var pods []*snapshot.Workload
	switch name := f.Object.Name; f.Object.Kind {
	case snapshot.Pod:
		pods = []*snapshot.Workload{d.Pods[f.Object]}
		f.Node = pods[0].Node
	case snapshot.PersistentVolumeClaim:
		pods = unfinished(d.podsOf[f.Object])
		f.Driver = d.driverOf(f.Object)
	case snapshot.PersistentVolume:
		if d.boundTo(d.PVs[name]) != nil {
			pods = unfinished(d.podsOf[pvcOf(d.PVs[name])])
		}
		f.Driver = d.volumes[name].Driver
	case snapshot.VolumeAttachment:
		a := d.attachments[name]
		pods = d.demandAt(a.place).pods
		f.Node, f.Driver = a.node, a.Driver
	case snapshot.Node, snapshot.CSINode:
		f.Node = name
	}
	f.Pods = append(f.Pods, podsNamed(pods)...)
}

// find returns the first of these findings that a subject has, or nil.
func (d *diagnosis) find(object snapshot.Ref, about string, ids ...ID) *Finding {
	for _, id := range ids {
		if f := d.found[identity{id, subject{object, about}}]; f != nil {
			return f
		}
	}
	return nil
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
func after(events ...time.Time) start { return start{earliest: latest(events...)} }

func latest(times ...time.Time) time.Time {
	return slices.MaxFunc(append(times, time.Time{}), time.Time.Compare)
}
