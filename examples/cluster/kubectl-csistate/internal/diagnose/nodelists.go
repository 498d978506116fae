package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkMounts finds the volumes that a kubelet has not unmounted after their last Pod. No Event records that.
func (d *diagnosis) checkMounts() {
	for at := range d.inUse {
		switch demand := d.demandAt(at); {
		case !demand.known && len(demand.pods) == 0 && len(d.pvsOf[at.VolumeID]) > 0:
			d.skip(VolumeNotUnmounted, snapshot.Pod)
		case demand.none() && d.attachmentAt[at] != nil:
			const next = "Read that kubelet's log for a failing NodeUnpublishVolume or NodeUnstageVolume."
			d.add(after(demand.lastEnded, d.attachmentAt[at].CreationTimestamp.Time), Finding{
				ID:     VolumeNotUnmounted,
				Object: nodeRef(at.node),
				Cause: fmt.Sprintf("No Pod there needs %s, but its kubelet has not unmounted it.",
					d.attachmentAt[at].volumeName()),
				Component: nodePlugin,
				Next:      next,
				Driver:    at.Driver,
				about:     describe(at.VolumeID),
				causedBy:  d.nodeFault(at.node, at.Driver),
				shared: sharedCause{
					subject: subject{nodeRef(at.node), "unmount " + at.Driver},
					cause:   fmt.Sprintf("Its kubelet does not unmount volumes of %s that no Pod needs.", at.Driver),
					next:    next,
				},
			})
		}
	}
}

// unmountFault returns the finding that keeps a volume mounted on a node, or nil.
func (d *diagnosis) unmountFault(at place) *Finding {
	return cmp.Or(
		d.find(nodeRef(at.node), "", NodeNotReady),
		d.find(nodeRef(at.node), describe(at.VolumeID), VolumeNotUnmounted),
		d.find(d.demandAt(at).leaving, "", PodTerminating))
}

// checkNodeLists compares each Node's volumesAttached and volumesInUse with the VolumeAttachments.
func (d *diagnosis) checkNodeLists() {
	for at := range d.listed {
		d.checkListed(at)
	}
	for at := range d.inUse {
		d.checkInUse(at)
	}
}

func (d *diagnosis) checkListed(at place) {
	a := d.attachmentAt[at]
	began := after()
	but := "it has no VolumeAttachment"
	switch {
	case a != nil && a.isAttached(), a == nil && !d.needsAttach(at.Driver):
		return
	case a != nil:
		began = after(snapshot.LastRequest(a))
		but = fmt.Sprintf("its VolumeAttachment is %v", a.state())
	}
	d.add(began, Finding{
		ID:        NodeListsUnattached,
		Object:    nodeRef(at.node),
		Cause:     fmt.Sprintf("Its volumesAttached has %s, but %s.", describe(at.VolumeID), but),
		Component: attachDetachController,
		Next:      checkTheManager,
		Driver:    at.Driver,
		Pods:      podsNamed(d.demandAt(at).pods),
		about:     describe(at.VolumeID),
		causedBy:  d.attachmentFault(a),
		shared:    idleManager,
	})
}

// checkInUse allows for the kubelet, which lists a volume as in use as soon as a Pod waits for it.
func (d *diagnosis) checkInUse(at place) {
	a, demand, pvs := d.attachmentAt[at], d.demandAt(at), d.pvsOf[at.VolumeID]
	mayHaveMounted := func(pod *snapshot.Workload) bool { return !pod.Waiting || pod.DeletionTimestamp != nil }
	began := after()
	but := "it has no VolumeAttachment"
	switch {
	case a != nil && a.DeletionTimestamp == nil: // if it is not attached, it has a finding of its own
		return
	case d.CSIDrivers[at.Driver] != nil && !d.needsAttach(at.Driver):
		return
	case len(demand.pods) > 0 && !slices.ContainsFunc(demand.pods, mayHaveMounted):
		return // checkWaitingPods reports those Pods
	case a != nil:
		began = after(snapshot.LastRequest(a))
		but = "its VolumeAttachment is being deleted"
	case len(pvs) > 0 && len(demand.pods) == 0 && !demand.known && !d.listed.Has(at):
		d.add(began, d.unattached(pvs[0], at.node, pvRef(pvs[0].Name)))
		return
	}
	d.add(began, Finding{
		ID:        NodeUsesUnattached,
		Object:    nodeRef(at.node),
		Cause:     fmt.Sprintf("Its volumesInUse has %s, but %s.", describe(at.VolumeID), but),
		Component: kubelet,
		Next: "If the node is running, check its kubelet's log: the volume may be mounted with no disk behind it. " +
			"If it is shut down, give it the taint " + corev1.TaintNodeOutOfService + " until it is back.",
		Driver:   at.Driver,
		Pods:     podsNamed(demand.pods),
		about:    describe(at.VolumeID),
		causedBy: cmp.Or(d.find(nodeRef(at.node), "", NodeNotReady), d.attachmentFault(a)),
		shared: sharedCause{
			subject: subject{nodeRef(at.node), "in use"},
			cause:   "Its volumesInUse has volumes that have no VolumeAttachment.",
			next:    "Check its kubelet's log: they may be mounted with no disk behind them.",
		},
	})
}
