package main

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// A fault is made to begin at a time.
type fault struct {
	name string
	want diagnose.ID
	make func(c *cluster, at metav1.Time)
	// ageless is set if it is never work in progress, or if no object shows when it began.
	ageless bool
}

func (c *cluster) terminate(at metav1.Time) {
	c.stop()
	c.va.DeletionTimestamp = &at
}

// beginAttach leaves db waiting for its volume.
func (c *cluster) beginAttach(at metav1.Time) {
	c.unlist()
	c.pod.Status.Phase = corev1.PodPending
	c.va.CreationTimestamp = at
	c.va.Status.Attached = false
}

// movePod leaves db waiting on n2.
func (c *cluster) movePod(at metav1.Time) {
	c.pod.Spec.NodeName = "n2"
	c.pod.Status.Phase = corev1.PodPending
	c.pod.CreationTimestamp = at
	c.n2.Status.VolumesInUse = []corev1.UniqueVolumeName{uniqueName("disk")}
}

func (c *cluster) expand(status corev1.ClaimResourceStatus, condition corev1.PersistentVolumeClaimConditionType, at metav1.Time) {
	c.pvc.Spec.Resources.Requests = fixture.Storage("2Gi")
	c.pvc.Status.AllocatedResources = fixture.Storage("2Gi")
	c.pvc.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{"storage": status}
	c.setCondition(condition, at)
}

func (c *cluster) modify(class string, status corev1.PersistentVolumeClaimModifyVolumeStatus) {
	c.pvc.Spec.VolumeAttributesClassName = &class
	c.pvc.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: class, Status: status}
}

func (c *cluster) setCondition(condition corev1.PersistentVolumeClaimConditionType, at metav1.Time) {
	c.pvc.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: at, Message: "no room"},
	}
}

func faults(t *testing.T) []fault {
	releasing := claims.Claim{Holder: claims.Holder{Kind: "Job", Name: "a"}, Checkpoint: claims.Releasing, Release: "1"}
	return []fault{
		{
			name: "the Node was created again",
			want: diagnose.CSINodeStaleOwner,
			make: func(c *cluster, at metav1.Time) {
				c.n2.UID = "another"
				c.n2.CreationTimestamp = at
			},
		},
		{
			name: "a CSINode has no owner",
			want: diagnose.CSINodeNoOwner,
			make: func(c *cluster, at metav1.Time) {
				c.csiNode2.OwnerReferences = nil
				c.csiNode2.CreationTimestamp = at
			},
		},
		{
			name:    "a CSINode is left",
			want:    diagnose.CSINodeNoNode,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.remove(c.n2)
			},
		},
		{
			name: "no attacher runs",
			want: diagnose.AttachmentNotStarted,
			make: func(c *cluster, at metav1.Time) {
				c.beginAttach(at)
				c.va.Finalizers = nil
			},
		},
		{
			name: "an attach is retried",
			want: diagnose.AttachmentUncertain,
			make: func(c *cluster, at metav1.Time) {
				c.beginAttach(at)
				c.va.Status.AttachError = &storagev1.VolumeError{Message: "no slot"}
				written(c.va, metav1.NewTime(now))
			},
		},
		{
			name: "a forced publish hangs",
			want: diagnose.AttachmentUncertain,
			make: func(c *cluster, at metav1.Time) {
				c.beginAttach(longAgo)
				written(c.va, at)
			},
		},
		{
			name: "a detach hangs",
			want: diagnose.AttachmentTerminating,
			make: (*cluster).terminate,
		},
		{
			name: "another finalizer stays",
			want: diagnose.AttachmentTerminating,
			make: func(c *cluster, at metav1.Time) {
				c.terminate(at)
				c.va.Finalizers = []string{"example.com/backup"}
				c.remove(c.pv) // which it no longer needs
			},
		},
		{
			name: "the Node is gone",
			want: diagnose.AttachmentNodeGone,
			make: func(c *cluster, at metav1.Time) {
				c.stop()
				c.va.Spec.NodeName = "n3"
				c.va.CreationTimestamp = at
			},
		},
		{
			name:    "the PV is gone",
			want:    diagnose.AttachmentPVGone,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.remove(c.pv)
			},
		},
		{
			name: "the node plugin is down",
			want: diagnose.AttachmentUnregistered,
			make: func(c *cluster, at metav1.Time) {
				c.addWorkload("b", "b", "b", c.n2)
				c.csiNode2.Spec.Drivers = nil
				written(c.csiNode2, at)
			},
		},
		{
			name: "the node has a new ID",
			want: diagnose.AttachmentNodeIDChanged,
			make: func(c *cluster, at metav1.Time) {
				c.addWorkload("b", "b", "b", c.n2)
				c.csiNode2.Spec.Drivers[0].NodeID = "renamed"
				written(c.csiNode2, at)
			},
		},
		{
			name:    "a volume is on two nodes",
			want:    diagnose.VolumeMultiAttached,
			ageless: true,
			make: func(c *cluster, at metav1.Time) {
				c.attach("disk", c.n2).CreationTimestamp = at
			},
		},
		{
			name:    "two PVs of one handle are on two nodes",
			want:    diagnose.VolumeMultiAttached,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.add(&corev1.PersistentVolume{ObjectMeta: meta("", "twin"), Spec: fixture.VolumeSpec("disk")})
				c.attach("disk", c.n2).Spec.Source.PersistentVolumeName = new("twin")
			},
		},
		{
			name: "a Pod has moved",
			want: diagnose.VolumeHeldElsewhere,
			make: (*cluster).movePod,
		},
		{
			name: "a PV is not released",
			want: diagnose.PVFinalizerUnused,
			make: func(c *cluster, at metav1.Time) {
				c.stop()
				c.remove(c.va)
				c.pv.DeletionTimestamp = &at
			},
		},
		{
			name:    "volumesAttached keeps a detached volume",
			want:    diagnose.NodeListsUnattached,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.unmount()
				c.remove(c.va)
			},
		},
		{
			name: "volumesAttached never gets the volume",
			want: diagnose.NodeOmitsAttached,
			make: func(c *cluster, at metav1.Time) {
				c.unlist()
				written(c.va, at)
			},
		},
		{
			name:    "volumesInUse keeps a detached volume",
			want:    diagnose.NodeUsesUnattached,
			ageless: true,
			make: func(c *cluster, at metav1.Time) {
				c.unlist()
				c.remove(c.va)
				written(c.pod, at) // a write to a running Pod does not make it work in progress
			},
		},
		{
			name: "no attach/detach controller runs",
			want: diagnose.NodeUsesUnattached,
			make: func(c *cluster, at metav1.Time) {
				c.stop()
				c.remove(c.va)
				c.add(c.pod)
				c.movePod(at)
			},
		},
		{
			name:    "the driver refuses the size",
			want:    diagnose.ExpansionInfeasible,
			ageless: true,
			make: func(c *cluster, at metav1.Time) {
				c.expand("ControllerResizeInfeasible", "ControllerResizeError", at)
			},
		},
		{
			name: "ControllerExpandVolume fails",
			want: diagnose.ExpansionFailing,
			make: func(c *cluster, at metav1.Time) {
				c.expand("ControllerResizeInProgress", "ControllerResizeError", at)
			},
		},
		{
			name: "NodeExpandVolume fails",
			want: diagnose.ExpansionFailing,
			make: func(c *cluster, at metav1.Time) {
				c.expand("NodeResizeInProgress", "NodeResizeError", at)
			},
		},
		{
			name: "no resizer runs",
			want: diagnose.ExpansionStalled,
			make: func(c *cluster, at metav1.Time) {
				c.pvc.Spec.Resources.Requests = fixture.Storage("2Gi")
				written(c.pvc, at)
			},
		},
		{
			name: "the kubelet does not expand",
			want: diagnose.ExpansionStalled,
			make: func(c *cluster, at metav1.Time) {
				c.expand("NodeResizePending", "FileSystemResizePending", longAgo)
				c.pod.CreationTimestamp = at
			},
		},
		{
			name: "the Pod has finished",
			want: diagnose.ExpansionNeedsPod,
			make: func(c *cluster, at metav1.Time) {
				c.expand("NodeResizePending", "FileSystemResizePending", at)
				c.pod.Status.Phase = corev1.PodSucceeded
			},
		},
		{
			name:    "the driver refuses the class",
			want:    diagnose.ModificationInfeasible,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.modify("gold", "Infeasible")
			},
		},
		{
			name: "a modification fails",
			want: diagnose.ModificationFailing,
			make: func(c *cluster, at metav1.Time) {
				c.modify("gold", "InProgress")
				c.setCondition("ModifyVolumeError", at)
			},
		},
		{
			name: "a modification hangs",
			want: diagnose.ModificationStalled,
			make: func(c *cluster, at metav1.Time) {
				c.modify("gold", "InProgress")
				c.setCondition("ModifyingVolume", at)
			},
		},
		{
			name: "the class does not exist",
			want: diagnose.ModificationNeedsClass,
			make: func(c *cluster, at metav1.Time) {
				c.modify("iron", "Pending")
				written(c.pvc, at)
			},
		},
		{
			name: "a holder has finished",
			want: diagnose.ClaimHolderGone,
			make: func(c *cluster, at metav1.Time) {
				c.claim(t, claims.Claim{Holder: c.podHolder()})
				c.pod.Status.Phase = corev1.PodFailed
				written(c.pod, at)
			},
		},
		{
			name: "a holder was replaced",
			want: diagnose.ClaimHolderGone,
			make: func(c *cluster, at metav1.Time) {
				holder := claims.Holder{Kind: "VolumeAttachment", Name: c.va.Name, UID: "earlier"}
				c.claim(t, claims.Claim{Holder: holder})
				c.va.CreationTimestamp = at
			},
		},
		{
			name:    "a holder vanished",
			want:    diagnose.ClaimHolderGone,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.claim(t, claims.Claim{Holder: c.podHolder()})
				c.remove(c.pod)
			},
		},
		{
			name: "a release has stopped",
			want: diagnose.ClaimReleaseStopped,
			make: func(c *cluster, at metav1.Time) {
				c.stop()
				c.remove(c.va)
				written(c.claim(t, releasing), at)
			},
		},
		{
			name:    "a record is damaged",
			want:    diagnose.ClaimRecordUnreadable,
			ageless: true,
			make: func(c *cluster, _ metav1.Time) {
				c.claim(t, releasing).Data["record.json"] = "{"
			},
		},
	}
}
