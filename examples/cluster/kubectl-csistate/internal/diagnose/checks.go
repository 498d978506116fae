// Package diagnose finds what is wrong in a snapshot, and explains the chain from a Pod to its node.
// It makes no request, and reads each object's state through the library.
package diagnose

import "github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"

// An ID names a kind of finding. Scripts match on it, so it never changes.
type ID string

// The findings, which docs/findings.md describes.
const (
	CSINodeStaleOwner  ID = "csinode-stale-owner"
	CSINodeNoOwner     ID = "csinode-no-owner"
	CSINodeNoNode      ID = "csinode-no-node"
	CSINodeMissing     ID = "csinode-missing"
	CSINodeDuplicateID ID = "csinode-duplicate-id"

	DriverMissing      ID = "driver-missing"
	DriverUnregistered ID = "driver-unregistered"

	PodUnschedulable ID = "pod-unschedulable"
	PodWaiting       ID = "pod-waiting"
	PodTerminating   ID = "pod-terminating"

	PVCMissing     ID = "pvc-missing"
	PVCPending     ID = "pvc-pending"
	PVCLost        ID = "pvc-lost"
	PVCTerminating ID = "pvc-terminating"

	AttachmentNotStarted    ID = "attachment-not-started"
	AttachmentUncertain     ID = "attachment-uncertain"
	AttachmentTerminating   ID = "attachment-terminating"
	AttachmentNodeGone      ID = "attachment-node-gone"
	AttachmentPVGone        ID = "attachment-pv-gone"
	AttachmentUnregistered  ID = "attachment-driver-unregistered"
	AttachmentNodeIDChanged ID = "attachment-node-id-changed"
	AttachmentMissing       ID = "attachment-missing"
	AttachmentUnneeded      ID = "attachment-unneeded"
	AttachmentNoFinalizer   ID = "attachment-no-finalizer"

	VolumeMultiAttached ID = "volume-multi-attached"
	VolumeHeldElsewhere ID = "volume-held-elsewhere"
	VolumeNotUnmounted  ID = "volume-not-unmounted"

	PVFinalizerUnused ID = "pv-finalizer-unused"
	PVTerminating     ID = "pv-terminating"
	PVNotReclaimed    ID = "pv-not-reclaimed"
	PVFailed          ID = "pv-failed"
	PVPhaseStale      ID = "pv-phase-stale"
	PVDuplicateHandle ID = "pv-duplicate-handle"

	NodeListsUnattached ID = "node-lists-unattached"
	NodeOmitsAttached   ID = "node-omits-attached"
	NodeUsesUnattached  ID = "node-uses-unattached"
	NodeNotReady        ID = "node-not-ready"
	NodeOutOfService    ID = "node-out-of-service"
	NodeAttachLimit     ID = "node-attach-limit"
	NodeTopologyMissing ID = "node-topology-missing"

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
	// perObject says that it infers nothing from an object's absence, so some objects of its kind are enough.
	perObject bool
}

func check(severity Severity, needs ...snapshot.Kind) Check {
	return Check{Severity: severity, Needs: needs}
}

func checkEach(severity Severity, kind snapshot.Kind) Check {
	return Check{Severity: severity, Needs: []snapshot.Kind{kind}, perObject: true}
}

// lacks returns the kinds for lack of which the check is skipped.
func (c Check) lacks(s *snapshot.Snapshot) (kinds []snapshot.Kind) {
	for _, kind := range c.Needs {
		if !s.HasSome(kind) || !c.perObject && !s.Knows(kind) {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// Checks holds every check.
var Checks = map[ID]Check{
	CSINodeStaleOwner:  check(Error, snapshot.CSINode, snapshot.Node),
	CSINodeNoOwner:     checkEach(Warning, snapshot.CSINode),
	CSINodeNoNode:      check(Warning, snapshot.CSINode, snapshot.Node),
	CSINodeMissing:     check(Error, snapshot.CSINode, snapshot.Node),
	CSINodeDuplicateID: check(Error, snapshot.CSINode, snapshot.Node),

	DriverMissing:      check(Warning, snapshot.CSINode, snapshot.PersistentVolume),
	DriverUnregistered: check(Error, snapshot.CSINode),

	PodUnschedulable: checkEach(Error, snapshot.Pod),
	PodWaiting:       checkEach(Error, snapshot.Pod),
	PodTerminating:   checkEach(Error, snapshot.Pod),

	PVCMissing:     check(Error, snapshot.PersistentVolumeClaim, snapshot.Pod),
	PVCPending:     checkEach(Error, snapshot.PersistentVolumeClaim),
	PVCLost:        checkEach(Error, snapshot.PersistentVolumeClaim),
	PVCTerminating: checkEach(Error, snapshot.PersistentVolumeClaim),

	AttachmentNotStarted:    checkEach(Error, snapshot.VolumeAttachment),
	AttachmentUncertain:     checkEach(Error, snapshot.VolumeAttachment),
	AttachmentTerminating:   checkEach(Error, snapshot.VolumeAttachment),
	AttachmentNodeGone:      check(Error, snapshot.VolumeAttachment, snapshot.Node),
	AttachmentPVGone:        check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	AttachmentUnregistered:  check(Error, snapshot.VolumeAttachment, snapshot.CSINode),
	AttachmentNodeIDChanged: check(Warning, snapshot.VolumeAttachment, snapshot.CSINode),
	AttachmentMissing:       check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	AttachmentUnneeded:      check(Warning, snapshot.VolumeAttachment, snapshot.PersistentVolume, snapshot.Pod),
	AttachmentNoFinalizer:   checkEach(Warning, snapshot.VolumeAttachment),

	VolumeMultiAttached: check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	VolumeHeldElsewhere: check(Error, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	VolumeNotUnmounted:  check(Warning, snapshot.Node, snapshot.PersistentVolume, snapshot.Pod),

	PVFinalizerUnused: check(Warning, snapshot.VolumeAttachment, snapshot.PersistentVolume),
	PVTerminating:     checkEach(Error, snapshot.PersistentVolume),
	PVNotReclaimed:    checkEach(Warning, snapshot.PersistentVolume),
	PVFailed:          checkEach(Warning, snapshot.PersistentVolume),
	PVPhaseStale:      checkEach(Warning, snapshot.PersistentVolume),
	PVDuplicateHandle: checkEach(Warning, snapshot.PersistentVolume),

	NodeListsUnattached: check(Error, snapshot.VolumeAttachment, snapshot.Node),
	NodeOmitsAttached:   check(Warning, snapshot.VolumeAttachment, snapshot.Node),
	NodeUsesUnattached:  check(Error, snapshot.VolumeAttachment, snapshot.Node),
	NodeNotReady:        checkEach(Error, snapshot.Node),
	NodeOutOfService:    checkEach(Warning, snapshot.Node),
	NodeAttachLimit:     checkEach(Error, snapshot.VolumeAttachment),
	NodeTopologyMissing: check(Warning, snapshot.CSINode, snapshot.Node),

	ExpansionInfeasible: checkEach(Error, snapshot.PersistentVolumeClaim),
	ExpansionFailing:    checkEach(Error, snapshot.PersistentVolumeClaim),
	ExpansionStalled:    checkEach(Warning, snapshot.PersistentVolumeClaim),
	ExpansionNeedsPod:   check(Warning, snapshot.PersistentVolumeClaim, snapshot.Pod),

	ModificationInfeasible: checkEach(Error, snapshot.PersistentVolumeClaim),
	ModificationFailing:    checkEach(Error, snapshot.PersistentVolumeClaim),
	ModificationStalled:    checkEach(Warning, snapshot.PersistentVolumeClaim),
	ModificationNeedsClass: checkEach(Warning, snapshot.PersistentVolumeClaim),

	ClaimHolderGone:       checkEach(Error, snapshot.ConfigMap),
	ClaimReleaseStopped:   checkEach(Error, snapshot.ConfigMap),
	ClaimRecordUnreadable: checkEach(Error, snapshot.ConfigMap),
}

// The components that a finding names.
const (
	attachDetachController = "attach/detach controller"
	controllerPlugin       = "CSI controller plugin"
	externalAttacher       = "external-attacher"
	externalProvisioner    = "external-provisioner"
	externalResizer        = "external-resizer"
	finalizerOwner         = "owner of those finalizers"
	podCollector           = "Pod garbage collector"
	pvController           = "PersistentVolume controller"
	scheduler              = "scheduler"
	garbageCollector       = "garbage collector"
	kubelet                = "kubelet"
	nodePlugin             = "CSI node plugin"
	operator               = "cluster operator"
	pvcOwner               = "owner of the PVC"
)
