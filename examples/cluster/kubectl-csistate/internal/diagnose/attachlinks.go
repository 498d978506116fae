package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkUse checks an attachment that is attached against its Pods and its Node.
func (d *diagnosis) checkUse(a *attachment) {
	f := Finding{Object: a.ref(), Component: attachDetachController, Next: checkTheManager, shared: idleManager}
	demand := d.demandAt(a.place)
	if !demand.known && len(demand.pods) == 0 && d.PVs[a.pvName] != nil {
		d.skip(AttachmentUnneeded, snapshot.Pod)
	}
	switch {
	case d.isGone(a.node):
	case demand.none() && !d.inUse.Has(a.place):
		f.ID = AttachmentUnneeded
		f.Cause = fmt.Sprintf("No Pod needs %s on Node %s, but it is not being detached.", a.volumeName(), a.node)
		d.add(after(snapshot.LastWrite(a), demand.lastEnded), f)
	case d.Nodes[a.node] != nil && !d.listed.Has(a.place) && d.needsAttach(a.Driver):
		f.ID = NodeOmitsAttached
		f.Cause = fmt.Sprintf("Node %s lacks %s in volumesAttached, so no Pod there can mount it.",
			a.node, a.volumeName())
		d.add(after(snapshot.LastWrite(a)), f)
	}
}

// checkProtection allows for a driver without ControllerPublishVolume, whose attacher sets no finalizer and no node ID.
func (d *diagnosis) checkProtection(a *attachment, lastProtected time.Time) {
	published := a.Annotations["csi.alpha.kubernetes.io/node-id"] != "" ||
		!lastProtected.IsZero() && !lastProtected.Before(a.CreationTimestamp.Time)
	if a.hasFinalizer() || !published {
		return
	}
	d.add(after(snapshot.LastWrite(a)), Finding{
		ID:     AttachmentNoFinalizer,
		Object: a.ref(),
		Cause: fmt.Sprintf("It lacks the attacher's finalizer, so its deletion would leave %s attached to Node %s "+
			"with no record.", a.volumeName(), a.node),
		Component: operator,
		Next:      "Put the finalizer back:",
		Command:   d.finalizerCommand(a.ref(), a.UID, attach.Finalizer(a.Driver)),
	})
}

func (a *attachment) hasFinalizer() bool {
	return slices.Contains(a.Finalizers, attach.Finalizer(a.Driver))
}

func (d *diagnosis) checkPV(a *attachment) {
	if a.pvName == "" || d.PVs[a.pvName] != nil {
		return
	}
	f := Finding{
		ID:        AttachmentPVGone,
		Object:    a.ref(),
		Cause:     fmt.Sprintf("Its PersistentVolume %s does not exist, and the upstream attacher needs it.", a.pvName),
		Component: operator,
		Next:      "Create the PersistentVolume again, with the same name and volume handle.",
	}
	switch {
	case a.state() == attach.NotStarted:
		f.Next = "Nothing was attached for it, so delete it if no Pod needs the volume."
	case a.Handle != "":
		f.Next = fmt.Sprintf("Create the PersistentVolume again, with the same name, for %s.", describe(a.VolumeID))
	}
	f.shared = lostPV(a.pvName)
	d.add(after(snapshot.LastRequest(a)), f)
}

func (d *diagnosis) nodeGone(a *attachment) {
	cause := fmt.Sprintf("Its Node %s does not exist, so %s may be on a machine that is gone.", a.node, a.volumeName())
	f := Finding{
		ID:        AttachmentNodeGone,
		Object:    a.ref(),
		Cause:     cause,
		Component: attachDetachController,
		Next:      "Delete any Pod that is left on that Node; the controller then asks for the detach.",
		shared:    goneNode(a.node),
	}
	if a.DeletionTimestamp != nil {
		f.Cause += " Its detach has not finished" + lastError(a.Status.DetachError)
		f.Component = controllerPlugin
		f.Next = "Have the storage system detach the volume."
		d.adviseTheRepair(&f, a)
	}
	d.add(after(snapshot.LastRequest(a)), f)
}

func (d *diagnosis) checkNode(a *attachment) {
	if d.isGone(a.node) {
		d.nodeGone(a)
		return
	}
	began := after(snapshot.LastRequest(a), d.registrationChanged(a.node))
	switch recorded := attach.RecordedNodeID(a.VolumeAttachment); {
	case a.nodeID == "":
		d.add(began, Finding{
			ID:        AttachmentUnregistered,
			Object:    a.ref(),
			Cause:     fmt.Sprintf("The driver %s is not registered on CSINode %s.", a.Driver, a.node),
			Component: nodePlugin,
			Next:      restartTheNodePlugin,
			causedBy:  d.nodeFault(a.node, a.Driver),
		})
	case recorded != "" && recorded != a.nodeID:
		cause := fmt.Sprintf("It was published to the node ID %q, but Node %s is now %q.", recorded, a.node, a.nodeID)
		d.add(began, Finding{
			ID:        AttachmentNodeIDChanged,
			Object:    a.ref(),
			Cause:     cause,
			Component: operator,
			Next: "If a driver upgrade renamed the machine, leave it. If the machine was replaced, " +
				"detach the volume from the old one in the storage system, and move the Pod.",
			shared: sharedCause{
				subject: subject{nodeRef(a.node), "node ID " + a.Driver},
				cause:   fmt.Sprintf("Volumes were published to another node ID than %q, which it has now.", a.nodeID),
				next: "If a driver upgrade renamed the machine, leave them. If the machine was replaced, " +
					"detach them from the old one in the storage system, and move their Pods.",
			},
		})
	}
}
