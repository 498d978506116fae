package diagnose

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

const checkTheSidecar = "Check that the %s of %s runs, holds its Lease and reaches the driver."

func (d *diagnosis) checkAttachments() {
	// If an attacher has put its finalizer on a newer VolumeAttachment, the older ones should have it too.
	lastProtected := map[string]time.Time{}
	for _, a := range d.attachments {
		if a.hasFinalizer() {
			lastProtected[a.Driver] = latest(lastProtected[a.Driver], a.CreationTimestamp.Time)
		}
	}
	limits := d.checkAttachLimits()
	for _, a := range d.attachments {
		if a.state() != attach.Detached { // which needs no other object
			d.checkPV(a)
			d.checkNode(a)
		}
		switch {
		case a.DeletionTimestamp != nil:
			d.checkDetach(a)
		case a.isAttached():
			d.checkUse(a)
			d.checkProtection(a, lastProtected[a.Driver])
		default:
			d.checkAttach(a, limits[a])
		}
	}
}

// attachmentFault returns the finding that blocks an attachment, or nil. The attachment may be nil.
func (d *diagnosis) attachmentFault(a *attachment) *Finding {
	if a == nil {
		return nil
	}
	return d.find(a.ref(), "",
		AttachmentTerminating, AttachmentNotStarted, AttachmentUncertain,
		AttachmentNodeGone, AttachmentUnneeded, NodeOmitsAttached)
}

// blameTheAttacher says who must act for a call that has failed, or of which nothing is recorded.
func (a *attachment) blameTheAttacher(f *Finding, failure *storagev1.VolumeError) {
	f.Cause += lastError(failure)
	f.Component = externalAttacher
	f.Next = fmt.Sprintf(checkTheSidecar, externalAttacher, a.Driver)
	f.shared = idleController(a.Driver)
	if failure == nil {
		return
	}
	f.Next = fixTheError
	if a.state() != attach.NotStarted {
		f.Component = controllerPlugin
	}
	f.blame(a.Driver, failure.Message, a.pvName, a.Handle, a.nodeID, a.node)
}

// checkAttach reports an attach that has not succeeded. limit is the finding on its node's attach limit, or nil.
func (d *diagnosis) checkAttach(a *attachment, limit *Finding) {
	f := Finding{ID: AttachmentUncertain, Object: a.ref()}
	f.Cause = fmt.Sprintf("The attach of %s to Node %s may or may not have happened", a.volumeName(), a.node)
	if a.state() == attach.NotStarted {
		f.ID = AttachmentNotStarted
		f.Cause = fmt.Sprintf("The attach of %s to Node %s has not started", a.volumeName(), a.node)
	}
	failure := cmp.Or(a.Status.AttachError, a.Status.DetachError)
	a.blameTheAttacher(&f, failure)
	f.causedBy = cmp.Or(
		d.find(a.ref(), "", AttachmentNodeGone, AttachmentPVGone, AttachmentUnregistered),
		d.find(pvRef(a.pvName), "", PVTerminating),
		limit)
	if failure == nil && d.Knows(snapshot.CSIDriver) && d.CSIDrivers[a.Driver] == nil {
		f.Next += " If the driver needs no attach, it lacks a CSIDriver with attachRequired: false."
	}
	// Each retry is a write, so only an attachment that shows no error counts from its last one.
	began := since(snapshot.LastWrite(a))
	if failure != nil {
		began = since(a.CreationTimestamp.Time)
	}
	d.add(began, f)
}

func (d *diagnosis) checkDetach(a *attachment) {
	f := Finding{ID: AttachmentTerminating, Object: a.ref()}
	if a.state() == attach.Detached {
		f.Cause = fmt.Sprintf("It is detached, but the finalizers %q block its deletion, and so a new attach.",
			a.Finalizers)
		f.Component = finalizerOwner
		f.Next = seeTheFinalizer
		f.shared = idleFinalizer(strings.Join(a.Finalizers, ","))
	} else {
		f.Cause = fmt.Sprintf("The detach of %s from Node %s has not finished", a.volumeName(), a.node)
		a.blameTheAttacher(&f, a.Status.DetachError)
		d.adviseTheRepair(&f, a)
		f.causedBy = d.find(a.ref(), "", AttachmentNodeGone, AttachmentPVGone)
	}
	d.add(since(snapshot.LastRequest(a)), f)
}

func (d *diagnosis) adviseTheRepair(f *Finding, a *attachment) {
	f.Next += " Only if the storage system shows " + a.backendName() + " as detached:"
	f.Command = d.repairCommand(a.ref(), "--backend-detached")
}

// backendName names the attachment as the storage system knows it.
func (a *attachment) backendName() string {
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

// Detached describes what an operator vouches for by removing the attacher's finalizer from a VolumeAttachment.
func Detached(s *snapshot.Snapshot, names ...string) (statements []string) {
	if len(names) == 0 {
		return nil
	}
	x := newIndex(s)
	for _, name := range names {
		a := x.attachments[name]
		statement := "You state that the storage system has detached " + a.backendName() + "."
		if x.inUse.Has(a.place) {
			statement += " Node " + a.node + " still has that volume in use."
		}
		statements = append(statements, statement)
	}
	return statements
}
