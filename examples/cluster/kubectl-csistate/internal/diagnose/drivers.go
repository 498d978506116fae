package diagnose

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const restartTheNodePlugin = "Start or restart the driver's node plugin on that node, so that it registers."

// checkDrivers checks that each driver is there where it is needed, and can tell its nodes apart.
func (d *diagnosis) checkDrivers() {
	for name, volume := range d.volumes {
		pv := d.PVs[name]
		if volume.Driver != "" && pv.Status.Phase == corev1.VolumeBound && !d.isInstalled(volume.Driver) {
			d.driverMissing(volume.Driver)
		}
	}
	for at, n := range d.needs() {
		if _, registered := d.registered[at]; !registered && !d.isGone(at.node) && !isVirtual(d.Nodes[at.node]) {
			d.unregistered(at, n)
		}
	}
	d.checkNodeIDs()
}

func (x *index) isInstalled(driver string) bool {
	return x.CSIDrivers[driver] != nil || x.installed.Has(driver)
}

func (d *diagnosis) driverMissing(driver string) {
	d.add(after(), Finding{
		ID:        DriverMissing,
		Object:    driverRef(driver),
		Cause:     "PersistentVolumes that are Bound name this driver, but no node has it, so no Pod can use them.",
		Component: operator,
		Next:      "Install the driver, or check that its node plugin's DaemonSet runs.",
		Driver:    driver,
	})
}

// A need is the Pods that need a driver on a node, and since when a Pod or a VolumeAttachment has needed it.
type need struct {
	pods  []*snapshot.Workload
	first time.Time
}

func (x *index) needs() map[registration]*need {
	needs := map[registration]*need{}
	want := func(at registration, from time.Time) *need {
		if needs[at] == nil {
			needs[at] = &need{first: from}
		} else if from.Before(needs[at].first) {
			needs[at].first = from
		}
		return needs[at]
	}
	for _, pod := range x.pods {
		if !pod.Active() {
			continue
		}
		for _, driver := range x.driversOf(pod) {
			n := want(registration{driver, pod.Node}, pod.Since)
			n.pods = append(n.pods, pod)
		}
	}
	for _, a := range x.attachments {
		if a.state() != attach.Detached {
			want(registration{a.Driver, a.node}, snapshot.LastRequest(a))
		}
	}
	return needs
}

// registrationChanged returns the earliest time at which a node's drivers can have become what they are.
func (x *index) registrationChanged(node string) time.Time {
	switch {
	case x.CSINodes[node] != nil:
		return snapshot.LastWrite(x.CSINodes[node])
	case x.Nodes[node] != nil:
		return x.Nodes[node].CreationTimestamp.Time
	}
	return time.Time{}
}

func (d *diagnosis) unregistered(at registration, n *need) {
	f := Finding{
		ID:        DriverUnregistered,
		Object:    csiNodeRef(at.node),
		Cause:     fmt.Sprintf("The driver %s is not registered there, so its volumes cannot be mounted.", at.driver),
		Component: nodePlugin,
		Next:      restartTheNodePlugin,
		Driver:    at.driver,
		Pods:      podsNamed(n.pods),
		about:     at.driver,
		causedBy:  cmp.Or(d.find(driverRef(at.driver), "", DriverMissing), d.nodeFault(at.node)),
		shared: sharedCause{
			subject: subject{driverRef(at.driver), "unregistered"},
			cause:   "It is not registered on several nodes that need it, so its volumes cannot be mounted there.",
			next:    "Check that the DaemonSet of its node plugin has a Pod that runs on each of them.",
		},
	}
	d.add(after(n.first, d.registrationChanged(at.node)), f)
}

// checkNodeIDs finds the Nodes on which a driver has the same node ID.
func (d *diagnosis) checkNodeIDs() {
	type machine struct{ driver, nodeID string }
	nodes := map[machine][]string{}
	for at, driver := range d.registered {
		if d.Nodes[at.node] != nil && !isDown(d.Nodes[at.node]) && d.needsAttach(at.driver) {
			nodes[machine{at.driver, driver.NodeID}] = append(nodes[machine{at.driver, driver.NodeID}], at.node)
		}
	}
	for m, names := range nodes {
		if len(names) < 2 || strings.Contains(m.nodeID, "***HIDDEN***") { // as troubleshoot.sh redacts an address
			continue
		}
		var refs []snapshot.Ref
		for _, name := range sets.List(sets.New(names...)) {
			refs = append(refs, nodeRef(name))
		}
		cause := fmt.Sprintf("The driver %s has the node ID %q on the Nodes %s, "+
			"so it attaches their volumes to one machine.", m.driver, m.nodeID, FirstOf(refs))
		const next = "If the machines were cloned, give each an identity of its own, and restart its node plugin."
		for _, name := range names {
			d.add(atOnce, Finding{
				ID:        CSINodeDuplicateID,
				Object:    csiNodeRef(name),
				Cause:     cause,
				Component: operator,
				Next:      next,
				Driver:    m.driver,
				about:     m.driver,
				shared:    sharedCause{subject{driverRef(m.driver), "node ID " + m.nodeID}, cause, next},
			})
		}
	}
}
