package diagnose

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const checkTheController = "Check the log of kube-controller-manager; a restart makes it read every attachment again."

// checkNodes compares each Node's volumesAttached and volumesInUse with the VolumeAttachments.
func (d *diagnosis) checkNodes() {
	for at := range d.listed {
		d.checkListed(at)
	}
	for at := range d.inUse {
		d.checkInUse(at)
	}
	for _, a := range d.attachments {
		d.checkOmitted(a)
	}
}

func (d *diagnosis) checkOmitted(a *attachment) {
	if a.state() != attach.Attached || d.Nodes[a.node] == nil || d.listed.Has(a.place) {
		return
	}
	cause := fmt.Sprintf("Node %s lacks %s in volumesAttached, so no Pod there can mount it.", a.node, a.volumeName())
	d.add(after(snapshot.LastWrite(a)), Finding{
		ID:        NodeOmitsAttached,
		Object:    a.ref(),
		Cause:     cause,
		Component: attachDetachController,
		Next:      checkTheController,
	})
}

func (d *diagnosis) checkListed(at place) {
	a := d.attachmentAt[at]
	began := after()
	but := "it has no VolumeAttachment"
	if a != nil {
		if a.state() == attach.Attached {
			return
		}
		began = after(snapshot.LastRequest(a))
		but = fmt.Sprintf("its VolumeAttachment is %v", a.state())
	}
	d.add(began, Finding{
		ID:        NodeListsUnattached,
		Object:    nodeRef(at.node),
		Cause:     fmt.Sprintf("Its volumesAttached has %s, but %s.", describe(at.VolumeID), but),
		Component: attachDetachController,
		Next:      checkTheController,
		about:     describe(at.VolumeID),
	})
}

// checkInUse allows for the kubelet, which lists a volume as in use as soon as a Pod waits for it.
func (d *diagnosis) checkInUse(at place) {
	a := d.attachmentAt[at]
	if a != nil && a.DeletionTimestamp == nil { // if it is not attached, it has a finding of its own
		return
	}
	waiting, known := d.waitingAt(at)
	var events []time.Time
	for _, pod := range waiting {
		events = append(events, snapshot.LastWrite(pod))
	}
	but := "it has no VolumeAttachment"
	if a != nil {
		events = append(events, snapshot.LastRequest(a))
		but = "its VolumeAttachment is being deleted"
	} else if holder := d.holderOf(at); holder != nil {
		switch {
		case len(waiting) > 0:
			d.heldElsewhere(at, waiting[0], holder, since(events...))
			return
		case !known:
			d.skip(VolumeHeldElsewhere, snapshot.Pod)
			return
		}
	}
	d.add(after(events...), Finding{
		ID:        NodeUsesUnattached,
		Object:    nodeRef(at.node),
		Cause:     fmt.Sprintf("Its volumesInUse has %s, but %s.", describe(at.VolumeID), but),
		Component: kubelet,
		Next: "If the node is running, check its kubelet's log: the volume may be mounted with no disk behind it. " +
			"If it is shut down, give it the taint " + corev1.TaintNodeOutOfService + ".",
		about: describe(at.VolumeID),
	})
}

// waitingAt returns the pending Pods that want a volume on a node, and whether there can be no others.
func (x *index) waitingAt(at place) (waiting []*snapshot.Workload, known bool) {
	known = true
	for _, pv := range x.pvsOf[at.VolumeID] {
		known = known && x.knowsPodsIn(pvcOf(pv).Namespace)
		for _, pod := range x.podsAt[use{pvc: pvcOf(pv), node: at.node}] {
			if pod.Phase == corev1.PodPending {
				waiting = append(waiting, pod)
			}
		}
	}
	return waiting, known
}

// holderOf returns the attachment that keeps a single-node volume from a node, or nil.
func (x *index) holderOf(at place) *attachment {
	pvs := x.pvsOf[at.VolumeID]
	attachments := x.attachmentsOfVolume[at.VolumeID]
	if len(pvs) == 0 || !x.singleNode(pvs[0]) {
		return nil
	}
	if i := slices.IndexFunc(attachments, func(a *attachment) bool { return a.node != at.node }); i >= 0 {
		return attachments[i]
	}
	return nil
}

func (d *diagnosis) heldElsewhere(at place, pod *snapshot.Workload, holder *attachment, began start) {
	cause := fmt.Sprintf("It waits on Node %s for %s, which is still on Node %s.",
		at.node, holder.volumeName(), holder.node)
	f := Finding{
		ID:        VolumeHeldElsewhere,
		Object:    snapshot.RefTo(snapshot.Pod, pod),
		Cause:     cause,
		Component: attachDetachController,
		Next:      checkTheController,
		about:     describe(at.VolumeID),
	}
	switch node := d.Nodes[holder.node]; {
	case holder.DeletionTimestamp != nil:
		f.Component = externalAttacher
		f.Next = "See that the detach from that Node ends."
	case d.inUse.Has(holder.place) && !isReady(node):
		f.Component = operator
		f.Next = "That Node is not Ready and has the volume in use. Only if its machine is shut down:"
		const taint = corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute"
		f.Command = d.kubectl("taint", argument(nodeRef(holder.node)), taint)
	case d.inUse.Has(holder.place):
		f.Component = pvcOwner
		f.Next = "That Node has the volume in use: stop the Pod that uses it there, or run both Pods on one node."
	}
	d.add(began, f)
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
