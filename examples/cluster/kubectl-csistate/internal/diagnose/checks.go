// Package diagnose finds what is wrong in a snapshot, and explains the chain from a Pod to its node.
// It makes no request, and reads each object's state through the library.
package diagnose

import "github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"

// An ID names a kind of finding. Scripts match on it, so it never changes.
type ID string

// The findings, which docs/findings.md describes.
const (
	CSINodeStaleOwner ID = "csinode-stale-owner"
	CSINodeNoOwner    ID = "csinode-no-owner"
	CSINodeNoNode     ID = "csinode-no-node"

	AttachmentNotStarted    ID = "attachment-not-started"
	AttachmentUncertain     ID = "attachment-uncertain"
	AttachmentTerminating   ID = "attachment-terminating"
	AttachmentNodeGone      ID = "attachment-node-gone"
	AttachmentPVGone        ID = "attachment-pv-gone"
	AttachmentUnregistered  ID = "attachment-driver-unregistered"
	AttachmentNodeIDChanged ID = "attachment-node-id-changed"

	VolumeMultiAttached ID = "volume-multi-attached"
	VolumeHeldElsewhere ID = "volume-held-elsewhere"
	PVFinalizerUnused   ID = "pv-finalizer-unused"

	NodeListsUnattached ID = "node-lists-unattached"
	NodeOmitsAttached   ID = "node-omits-attached"
	NodeUsesUnattached  ID = "node-uses-unattached"

	ExpansionInfeasible ID = "expansion-infeasible"
	ExpansionFailing    ID = "expansion-failing"
	ExpansionStalled    ID = "expansion-stalled"
	ExpansionNeedsPod   ID = "expansion-needs-pod"

	ModificationInfeasible ID = "modification-infeasible"
	ModificationFailing    ID = "modification-failing"
	ModificationStalled    ID = "modification-stalled"
	ModificationNeedsClass ID = "modification-needs-class"

	ClaimHolderGone       ID = "claim-holder-gone"
	ClaimReleaseStopped   ID = "claim-release-stopped"
	ClaimRecordUnreadable ID = "claim-record-unreadable"
)

// A Severity is Error if a workload is blocked or its data is at risk, and otherwise Warning.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// A Check is a kind of finding.
type Check struct {
	Severity Severity
	// Needs holds the kinds without which it is skipped.
	Needs []snapshot.Kind
}

func check(severity Severity, needs ...snapshot.Kind) Check {
	return Check{Severity: severity, Needs: needs}
}

// Checks holds every check.
var Checks = map[ID]Check{
	CSINodeStaleOwner: check(Error, snapshot.CSINode, snapshot.Node),
	CSINodeNoOwner:    check(Warning, snapshot.CSINode),
	CSINodeNoNode:     check(Warning, snapshot.CSINode, snapshot.Node),

	AttachmentNotStarted:    check(Error, snapshot.VolumeAttachment),
	AttachmentUncertain:     check(Error, snapshot.VolumeAttachment),
	AttachmentTerminating:   check(Error, snapshot.VolumeAttachment),
	AttachmentNodeGone:      check(Error, snapshot.VolumeAttachment, snapshot.Node),
	AttachmentPVGone:        check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	AttachmentUnregistered:  check(Error, snapshot.VolumeAttachment, snapshot.CSINode),
	AttachmentNodeIDChanged: check(Warning, snapshot.VolumeAttachment, snapshot.CSINode),

	VolumeMultiAttached: check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	VolumeHeldElsewhere: check(Error,
		snapshot.VolumeAttachment, snapshot.PersistentVolume, snapshot.Node, snapshot.Pod),
	PVFinalizerUnused: check(Warning, snapshot.VolumeAttachment, snapshot.PersistentVolume),

	NodeListsUnattached: check(Error, snapshot.VolumeAttachment, snapshot.Node),
	NodeOmitsAttached:   check(Warning, snapshot.VolumeAttachment, snapshot.Node),
	NodeUsesUnattached:  check(Error, snapshot.VolumeAttachment, snapshot.Node),

	ExpansionInfeasible: check(Error, snapshot.PersistentVolumeClaim),
	ExpansionFailing:    check(Error, snapshot.PersistentVolumeClaim),
	ExpansionStalled:    check(Warning, snapshot.PersistentVolumeClaim),
	ExpansionNeedsPod:   check(Warning, snapshot.PersistentVolumeClaim, snapshot.Pod),

	ModificationInfeasible: check(Error, snapshot.PersistentVolumeClaim),
	ModificationFailing:    check(Error, snapshot.PersistentVolumeClaim),
	ModificationStalled:    check(Warning, snapshot.PersistentVolumeClaim),
	ModificationNeedsClass: check(Warning, snapshot.PersistentVolumeClaim),

	ClaimHolderGone:       check(Error, snapshot.ConfigMap),
	ClaimReleaseStopped:   check(Error, snapshot.ConfigMap),
	ClaimRecordUnreadable: check(Error, snapshot.ConfigMap),
}

// The components that a finding names.
const (
	attachDetachController = "attach/detach controller"
	controllerPlugin       = "CSI controller plugin"
	externalAttacher       = "external-attacher"
	externalResizer        = "external-resizer"
	garbageCollector       = "garbage collector"
	kubelet                = "kubelet"
	nodePlugin             = "CSI node plugin"
	operator               = "cluster operator"
	pvcOwner               = "owner of the PVC"
)
