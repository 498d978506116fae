package diagnose

import (
	"fmt"
	"slices"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkSelection keeps a mistyped name from looking healthy.
func (d *diagnosis) checkSelection() error {
	if d.Node != "" && !d.namesNode(d.Node) {
		return fmt.Errorf("no object names the node %q", d.Node)
	}
	if d.Driver != "" && !d.namesDriver(d.Driver) {
		return fmt.Errorf("no object names the driver %q", d.Driver)
	}
	return nil
}

func (x *index) namesNode(name string) bool {
	return x.Nodes[name] != nil || x.CSINodes[name] != nil || len(x.attachmentsOn[name])+len(x.podsOn[name]) > 0
}

func (x *index) namesDriver(name string) bool {
	named := x.CSIDrivers[name] != nil || x.installed.Has(name) || x.attaching.Has(name)
	for _, volume := range x.volumes {
		named = named || volume.Driver == name
	}
	for ref := range x.PVCs {
		named = named || x.driverOf(ref) == name
	}
	for _, pod := range x.pods {
		named = named || slices.Contains(pod.InlineDrivers, name)
	}
	return named
}

// selected returns the findings on the node and the driver, those that they explain, and those that explain them.
func (d *diagnosis) selected(findings []*Finding) []*Finding {
	keep := map[*Finding]bool{}
	for _, f := range findings {
		var chain []*Finding
		for link := f; link != nil; link = link.causedBy {
			chain = append(chain, link)
		}
		if d.selectsDriver(f) && slices.ContainsFunc(chain, d.selectsNode) {
			for _, link := range chain {
				keep[link] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(findings), func(f *Finding) bool { return !keep[f] })
}

func (d *diagnosis) selects(f *Finding) bool { return d.selectsNode(f) && d.selectsDriver(f) }

func (d *diagnosis) selectsNode(f *Finding) bool {
	if d.Node == "" || f.Node == d.Node {
		return true
	}
	if f.Object.Kind == snapshot.PersistentVolume && d.attachmentOn(d.PVs[f.Object.Name], d.Node) != nil {
		return true
	}
	return slices.ContainsFunc(f.Pods, func(pod snapshot.Ref) bool { return d.Pods[pod].Node == d.Node })
}

// selectsDriver counts a fault of a whole node as a fault of each driver on it.
func (d *diagnosis) selectsDriver(f *Finding) bool {
	switch {
	case d.Driver == "":
		return true
	case f.Driver != "":
		return f.Driver == d.Driver
	case f.Object.Kind == snapshot.Node, f.Object.Kind == snapshot.CSINode:
		_, registered := d.registered[registration{d.Driver, f.Node}]
		if registered || d.CSINodes[f.Node] == nil {
			return true
		}
	}
	return slices.ContainsFunc(f.Pods, func(pod snapshot.Ref) bool {
		return slices.Contains(d.driversOf(d.Pods[pod]), d.Driver)
	})
}
