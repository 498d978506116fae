package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkWaitingPods adds each Pod that waits for a volume to the first finding on its PVC, PV, Node or attachment.
// If there is none, the Pod gets a finding of its own, which names the object that is not ready.
func (d *diagnosis) checkWaitingPods() {
	for _, pod := range d.pods {
		if !pod.Waiting || pod.DeletionTimestamp != nil {
			continue
		}
		faults := []*Finding{}
		var stop string
		for _, name := range pod.PVCs {
			fault, state := d.follow(pod, pvcRef(pod.Namespace, name))
			faults = append(faults, fault)
			stop = cmp.Or(stop, state)
		}
		if len(pod.InlineDrivers) > 0 {
			faults = append(faults, d.nodeFault(pod.Node, pod.InlineDrivers...))
		}
		faults = slices.DeleteFunc(faults, func(f *Finding) bool { return f == nil })
		for _, fault := range faults {
			fault.Pods = append(fault.Pods, pod.Ref())
		}
		switch {
		case len(faults) > 0:
		case pod.Node == "":
			d.unscheduled(pod)
		default:
			d.waiting(pod, stop)
		}
	}
}

// follow goes from a Pod along one PVC to its node. It returns the first finding on the way. Without one it
// says which link is not in place or not known, if there is such a link.
func (d *diagnosis) follow(pod *snapshot.Workload, pvc snapshot.Ref) (fault *Finding, stop string) {
	if fault := d.find(pvc, "", PVCMissing, PVCLost, PVCPending, PVCTerminating); fault != nil {
		return fault, ""
	}
	pv := d.pvOf(pvc)
	switch {
	case d.PVCs[pvc] == nil:
		return nil, fmt.Sprintf("%v %s", pvc, d.absence(pvc))
	case d.PVCs[pvc].Status.Phase != corev1.ClaimBound:
		return nil, fmt.Sprintf("%v is not Bound", pvc)
	case pv == nil:
		ref := pvRef(d.PVCs[pvc].Spec.VolumeName)
		return nil, fmt.Sprintf("%v %s", ref, d.absence(ref))
	case pod.Node == "":
		return nil, ""
	}
	volume := d.volumes[pv.Name]
	if fault := d.nodeFault(pod.Node, volume.Driver); fault != nil {
		return fault, ""
	}
	if !d.needsAttach(volume.Driver) {
		return nil, ""
	}
	a := d.attachmentOn(pv, pod.Node)
	switch {
	case a == nil && (!d.Knows(snapshot.VolumeAttachment) || d.isGone(pod.Node)):
		return nil, fmt.Sprintf("the VolumeAttachment of %v is unknown", pvRef(pv.Name))
	case a == nil:
		f := d.unattached(pv, pod.Node, pod.Ref())
		return d.add(since(pod.Since), f), fmt.Sprintf("%v has no VolumeAttachment there", pvRef(pv.Name))
	case !a.isAttached():
		return d.attachmentFault(a), fmt.Sprintf("%v is %v", a.ref(), a.state())
	case d.Nodes[pod.Node] != nil && !d.listed.Has(a.place):
		return d.attachmentFault(a), fmt.Sprintf("the Node's volumesAttached lacks %v", pvRef(pv.Name))
	}
	return nil, ""
}

// absence says why the snapshot lacks an object.
func (x *index) absence(ref snapshot.Ref) string {
	if !x.Knows(ref.Kind) || ref.Namespace != "" && !x.KnowsIn(ref.Kind, ref.Namespace) {
		return "is unknown, since " + x.WhyUnknown(ref.Kind)
	}
	return "does not exist"
}

// unattached returns the finding for a volume that is wanted on a node where it has no VolumeAttachment.
// The object is the Pod that waits or, if the Pods are unknown, the PV.
func (d *diagnosis) unattached(pv *corev1.PersistentVolume, node string, object snapshot.Ref) Finding {
	waits := fmt.Sprintf("It waits on Node %s for %v", node, pvRef(pv.Name))
	if object.Kind != snapshot.Pod {
		waits = fmt.Sprintf("Node %s has it in volumesInUse, for a Pod that could not be read", node)
	}
	f := Finding{
		ID:        AttachmentMissing,
		Object:    object,
		Cause:     waits + ", but the attach/detach controller has created no VolumeAttachment.",
		Component: attachDetachController,
		Next:      checkTheManager,
		Node:      node,
		Driver:    d.volumes[pv.Name].Driver,
		about:     pv.Name + " " + node,
		shared:    idleManager,
	}
	holder := d.blockingAttachment(pv)
	if holder == nil {
		return f
	}
	users := d.demandAt(holder.place).pods
	f.ID = VolumeHeldElsewhere
	f.Cause = fmt.Sprintf("%s, which is still on Node %s%s.", waits, holder.node,
		when(len(users) > 0, " for the "+describePods(users)))
	f.Pods = firstPods(users)
	f.causedBy = cmp.Or(d.attachmentFault(holder), d.unmountFault(holder.place))
	switch {
	case holder.DeletionTimestamp != nil:
		f.Component = externalAttacher
		f.Next = fmt.Sprintf("Its detach there has not finished. See why with kubectl csistate explain %s.",
			argument(holder.ref()))
		f.shared = idleController(holder.Driver)
	case d.inUse.Has(holder.place) && d.mayBeDead(d.Nodes[holder.node]):
		d.adviseTheTaint(&f, holder.node)
		f.shared = sharedCause{}
	case d.inUse.Has(holder.place), len(users) > 0:
		f.Component = pvcOwner
		f.Next = "The volume allows one node: stop the Pod that uses it, or run both Pods on one node."
		cause := fmt.Sprintf("It is on Node %s%s, and Pods on other nodes wait for it.", holder.node,
			when(len(users) > 0, " for the "+describePods(users)))
		f.shared = sharedCause{subject{object: pvRef(pv.Name)}, cause, f.Next}
	}
	return f
}
