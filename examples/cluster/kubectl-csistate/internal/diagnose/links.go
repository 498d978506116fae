package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/progress"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
	"github.com/csistate/csistate/resize"
)

// link returns a link whose state is those of the facts that are not empty.
func (e *explainer) link(ref snapshot.Ref, facts ...string) Link {
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return Link{Object: ref, State: strings.Join(facts, "; "), Findings: e.findingsOn[ref]}
}

// absent returns the link of an object that the snapshot lacks.
func (e *explainer) absent(ref snapshot.Ref) Link {
	return e.link(ref, strings.TrimPrefix(e.absence(ref), "is "))
}

func (e *explainer) podLink(pod *snapshot.Workload) Link {
	link := e.link(pod.Ref(),
		string(pod.Phase)+when(pod.Node != "", " on Node "+pod.Node),
		when(pod.DeletionTimestamp != nil, "being deleted"),
		when(len(pod.PVCs) == 0, "uses no PVC"))
	events, _ := e.mountEvidence(pod, false)
	if pod.Waiting && events.failure && link.Findings == nil {
		link.State += fmt.Sprintf("; its latest Warning is %s: %q", events.Reason, events.Message)
	}
	switch {
	case len(pod.PVCs) == 0:
	case pod.Node == "":
		link.Next = "The scheduler picks a node."
	case pod.DeletionTimestamp != nil:
		link.Next = "The kubelet stops it, and unmounts its volumes."
	case pod.Phase == corev1.PodPending:
		link.Next = "The kubelet starts it once its volumes are attached and mounted."
	}
	return link
}

func (e *explainer) pvcLink(ref snapshot.Ref) Link {
	pvc := e.PVCs[ref]
	if pvc == nil {
		return e.absent(ref)
	}
	expansion, modification := progress.OfExpansion(pvc), progress.OfModification(pvc)
	link := e.link(ref,
		string(pvc.Status.Phase),
		when(pvc.Status.Phase == corev1.ClaimBound, pvc.Status.Capacity.Storage().String()),
		when(pvc.DeletionTimestamp != nil, "being deleted"),
		when(expansion.Stage != progress.None, fmt.Sprintf("its expansion to %v is %s%s",
			pvc.Spec.Resources.Requests.Storage(), expansion.Stage, when(expansion.OnNode, " on the node"))),
		when(modification.Stage != progress.None,
			fmt.Sprintf("its modification to the class %s is %s", modification.Class, modification.Stage)))

	var next []string
	switch plan := resize.PlanExpansion(pvc, e.pvOf(ref), false); {
	case pvc.Status.Phase == corev1.ClaimPending:
		next = append(next, "A PersistentVolume is provisioned for it, or bound to it.")
	case expansion.OnNode:
		next = append(next, "The kubelet calls NodeExpandVolume while a Pod mounts it.")
	case plan.Action == resize.Call:
		call := fmt.Sprintf("external-resizer calls ControllerExpandVolume for %v: %s.", &plan.Size, plan.Reason)
		next = append(next, call)
	}
	switch {
	case modification.Stage == progress.None:
	case e.lacksClass(modification):
		next = append(next, "external-resizer waits for that class to exist.")
	default:
		next = append(next, "external-resizer calls ControllerModifyVolume for that class.")
	}
	link.Next = strings.Join(next, " ")
	return link
}

// pvLink has the volume's claims below it, if its driver keeps a ledger.
func (e *explainer) pvLink(name string) Link {
	ref := pvRef(name)
	pv := e.PVs[name]
	if pv == nil {
		return e.absent(ref)
	}
	volume := e.volumes[name]
	link := e.link(ref,
		string(pv.Status.Phase),
		when(volume.Handle != "", describe(volume)),
		when(volume.Handle == "" && volume.Driver != "", "migrated to "+volume.Driver),
		when(volume.Driver == "", "not a CSI volume"),
		cmp.Or(when(e.singleNode(pv), "for one node"), "for several nodes"),
		when(pv.DeletionTimestamp != nil, fmt.Sprintf("being deleted, and held by %q", pv.Finalizers)))
	link.Findings = slices.Concat(link.Findings, e.findingsOn[driverRef(volume.Driver)])
	if attach.NeedsRelease(pv, volume.Driver) {
		link.Next = "external-attacher removes its finalizer once no VolumeAttachment names it."
	}
	for _, r := range e.records[volume] {
		link.Links = append(link.Links, e.recordLink(r))
	}
	return link
}

func (e *explainer) recordLink(r *record) Link {
	releasing := 0
	for _, c := range r.Claims {
		if c.Checkpoint != claims.Held {
			releasing++
		}
	}
	link := e.link(r.ref(), cmp.Or(
		when(r.err != nil, "the driver's claims, which cannot be read"),
		fmt.Sprintf("the driver's claims: %d held, %d being released", len(r.Claims)-releasing, releasing)))
	link.Next = when(releasing > 0, "The driver finishes each release.")
	return link
}

func (e *explainer) attachmentLink(a *attachment) Link {
	recorded := attach.RecordedNodeID(a.VolumeAttachment)
	link := e.link(a.ref(),
		a.state().String(),
		when(a.DeletionTimestamp != nil, "being deleted"),
		when(recorded != "", fmt.Sprintf("for the node ID %q", recorded)))
	// A finding has the error too.
	if failure := cmp.Or(a.Status.DetachError, a.Status.AttachError); failure != nil && link.Findings == nil {
		link.State += fmt.Sprintf("; the last error is %q", failure.Message)
	}
	switch {
	case a.state() == attach.Detached:
		link.Next = fmt.Sprintf("It is deleted once the finalizers %q are removed.", a.Finalizers)
	case a.DeletionTimestamp != nil:
		link.Next = "external-attacher calls ControllerUnpublishVolume until it succeeds, and removes its finalizer."
	case a.state() != attach.Attached:
		link.Next = "external-attacher calls ControllerPublishVolume until it succeeds."
	case e.isUnneeded(a) && e.inUse.Has(a.place):
		link.Next = "No Pod needs it, so the attach/detach controller deletes it once the kubelet has unmounted it."
	case e.isUnneeded(a):
		link.Next = "No Pod needs it, so the attach/detach controller deletes it."
	}
	return link
}

func (x *index) isUnneeded(a *attachment) bool { return x.demandAt(a.place).none() }

// missingAttachment returns the chain to a node that has a Pod but no VolumeAttachment.
func (e *explainer) missingAttachment(at place, elsewhere bool) Link {
	driver := e.CSIDrivers[at.Driver]
	if driver != nil && !ptr.Deref(driver.Spec.AttachRequired, true) {
		node := e.nodeLink(at)
		node.State += "; the driver needs no attach"
		return node
	}
	name := cmp.Or(when(at.Handle != "", attach.Name(at.Driver, at.Handle, at.node)), "for Node "+at.node)
	link := e.absent(snapshot.Ref{Kind: snapshot.VolumeAttachment, Name: name})
	switch {
	case !e.Knows(snapshot.VolumeAttachment):
	case elsewhere:
		link.Next = "The attach/detach controller creates it once the volume has left the other node."
	case !e.Knows(snapshot.CSIDriver):
		link.Next = "The attach/detach controller creates it, unless the CSIDriver says attachRequired: false."
	default:
		link.Next = "The attach/detach controller creates it."
	}
	link.Links = []Link{e.nodeLink(at)}
	return link
}

// nodeLink returns what a Node says of one volume.
func (e *explainer) nodeLink(at place) Link {
	ref := nodeRef(at.node)
	node := e.Nodes[at.node]
	if node == nil {
		return e.absent(ref)
	}
	link := e.link(ref,
		readiness(node),
		when(e.listed.Has(at), "the volume is in volumesAttached"),
		when(e.inUse.Has(at), "the volume is in volumesInUse"),
		when(!e.listed.Has(at) && !e.inUse.Has(at), "it does not list the volume"))
	link.Findings = slices.DeleteFunc(e.nodeFindings(at.node), func(f Finding) bool {
		return f.about != "" && f.about != describe(at.VolumeID) && f.about != at.Driver
	})
	if a := e.attachmentAt[at]; a != nil && a.state() == attach.Attached && !e.listed.Has(at) && !e.isUnneeded(a) {
		link.Next = "The attach/detach controller adds it to volumesAttached, and the kubelet mounts it."
	}
	return link
}

// nodeSummary returns what a Node says of all volumes.
func (e *explainer) nodeSummary(name string) Link {
	if e.Nodes[name] == nil {
		link := e.absent(nodeRef(name))
		link.Findings = e.nodeFindings(name)
		return link
	}
	attached, inUse := volumesOn(e.Nodes[name])
	facts := []string{
		readiness(e.Nodes[name]),
		fmt.Sprintf("CSI volumes: %d attached, %d in use", len(attached), len(inUse)),
	}
	if csiNode := e.CSINodes[name]; csiNode != nil {
		for _, driver := range csiNode.Spec.Drivers {
			facts = append(facts, fmt.Sprintf("%s is registered as %q", driver.Name, driver.NodeID))
		}
	}
	link := e.link(nodeRef(name), facts...)
	link.Findings = e.nodeFindings(name)
	return link
}

func (e *explainer) nodeFindings(name string) []Finding {
	return slices.Concat(e.findingsOn[nodeRef(name)], e.findingsOn[csiNodeRef(name)])
}

func readiness(node *corev1.Node) string { return cmp.Or(when(isReady(node), "Ready"), "not Ready") }
