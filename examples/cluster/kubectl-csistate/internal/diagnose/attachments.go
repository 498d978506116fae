package diagnose

import (
	"cmp"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func (d *diagnosis) checkAttachments() {
	for _, a := range d.attachments {
		if a.DeletionTimestamp != nil {
			d.checkDetach(a)
		} else {
			d.checkAttach(a)
		}
		if a.state() == attach.Detached { // it needs no other object now
			continue
		}
		d.checkPV(a)
		if d.Nodes[a.node] == nil && d.Knows(snapshot.Node) {
			d.nodeGone(a)
		} else {
			d.checkRegistration(a)
		}
	}
}

const (
	fixTheDriversError = "Fix what the error names; the attacher keeps retrying."
	checkTheAttacher   = "Check that the external-attacher of %s runs, holds its Lease and reaches the driver."
)

func (d *diagnosis) checkAttach(a *attachment) {
	f := Finding{Object: a.ref(), Component: externalAttacher, Next: fmt.Sprintf(checkTheAttacher, a.Driver)}
	switch a.state() {
	case attach.NotStarted:
		f.ID = AttachmentNotStarted
		f.Cause = fmt.Sprintf("The attach of %s to Node %s has not begun", a.volumeName(), a.node)
	case attach.Uncertain:
		f.ID = AttachmentUncertain
		f.Cause = fmt.Sprintf("The attach of %s to Node %s may or may not have happened", a.volumeName(), a.node)
	default:
		return
	}
	// Each retry is a write, so only an attachment that shows no error counts from its last one.
	began := since(snapshot.LastWrite(a))
	failure := cmp.Or(a.Status.AttachError, a.Status.DetachError)
	if failure != nil {
		began = since(a.CreationTimestamp.Time)
		f.Next = fixTheDriversError
	}
	if failure != nil && f.ID == AttachmentUncertain {
		f.Component = controllerPlugin
	}
	f.Cause += lastError(failure)
	d.add(began, f)
}

func (d *diagnosis) checkDetach(a *attachment) {
	f := Finding{ID: AttachmentTerminating, Object: a.ref()}
	if a.state() == attach.Detached {
		f.Cause = fmt.Sprintf("Its attacher is done, but the finalizers %q keep it and block a new attach.",
			a.Finalizers)
		f.Component = "owner of those finalizers"
		f.Next = "See why that controller has not removed its finalizer."
		d.add(since(snapshot.LastRequest(a)), f)
		return
	}
	f.Cause = fmt.Sprintf("The detach of %s from Node %s has not ended", a.volumeName(), a.node)
	f.Cause += lastError(a.Status.DetachError)
	f.Component = externalAttacher
	f.Next = fmt.Sprintf(checkTheAttacher, a.Driver)
	if a.Status.DetachError != nil {
		f.Component = controllerPlugin
		f.Next = fixTheDriversError
	}
	f.Next += " Only if the storage system shows " + a.inBackend() + " as detached:"
	f.Command = d.kubectl("csistate", "repair", argument(a.ref()), "--backend-detached")
	d.add(since(snapshot.LastRequest(a)), f)
}

// inBackend names the attachment as the storage system knows it.
func (a *attachment) inBackend() string {
	volume, node := "the volume", "that node"
	if a.Handle != "" {
		volume = fmt.Sprintf("%q", a.Handle)
	}
	if id := cmp.Or(attach.RecordedNodeID(a.VolumeAttachment), a.nodeID); id != "" {
		node = fmt.Sprintf("%q", id)
	}
	return volume + " on " + node
}

// lastError ends a sentence.
func lastError(failure *storagev1.VolumeError) string {
	if failure == nil {
		return ", and no error is recorded."
	}
	return fmt.Sprintf(", and the last error is %q.", failure.Message)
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
	}
	if a.DeletionTimestamp != nil {
		f.Component = controllerPlugin
		f.Next = "Have the storage system detach " + a.inBackend() + "."
	}
	d.add(after(snapshot.LastRequest(a)), f)
}

func (d *diagnosis) checkRegistration(a *attachment) {
	began := after(snapshot.LastRequest(a))
	if csiNode := d.CSINodes[a.node]; csiNode != nil {
		began = after(began.earliest, snapshot.LastWrite(csiNode))
	} else if node := d.Nodes[a.node]; node != nil {
		began = after(began.earliest, node.CreationTimestamp.Time)
	}
	switch recorded := attach.RecordedNodeID(a.VolumeAttachment); {
	case a.nodeID == "":
		d.add(began, Finding{
			ID:        AttachmentUnregistered,
			Object:    a.ref(),
			Cause:     fmt.Sprintf("The driver %s is not registered on CSINode %s.", a.Driver, a.node),
			Component: nodePlugin,
			Next:      "Start or restart the driver's node plugin on that node, so that it registers with the kubelet.",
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
		})
	}
}

// Detached describes what an operator vouches for by removing the attacher's finalizer from a VolumeAttachment.
func Detached(s *snapshot.Snapshot, names ...string) (statements []string) {
	x := newIndex(s)
	for _, name := range names {
		a := x.attachments[name]
		statement := "You state that the storage system has detached " + a.inBackend() + "."
		if x.inUse.Has(a.place) {
			statement += " Node " + a.node + " still has that volume in use."
		}
		statements = append(statements, statement)
	}
	return statements
}
