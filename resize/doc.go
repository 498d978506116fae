// Package resize expands and modifies a PersistentVolumeClaim's volume without acting on a stale PVC.
//
// A resizer, such as a fork of external-resizer, calls [Resizer.ReconcileExpansion] and
// [Resizer.ReconcileModification] for a PVC when [NeedsSync] or [VolumeNeedsSync] says so, or their
// [Result] does. A node agent that stands in for the kubelet calls [ReconcileOnNode]. Each is a pure plan
// and a few steps that can also be called alone:
//
//	expand:  [PlanExpansion], [BeginExpansion], the call, then [FinishExpansion] or [FailExpansion]
//	on node: [BeginNodeExpansion], the call, then [FinishNodeExpansion] or [FailNodeExpansion]
//	modify:  [PlanModification], [BeginModification], the call, then [FinishModification] or [FailModification]
//
// A Begin step is tried once, so a stale PVC ends in a conflict and no call. The other steps keep the
// driver's answer and reapply it after an unrelated edit, unless the PVC has moved on.
// [PatchPVCStatusWithRV] is the guarded write for any other change of status.
//
// Sizes compare as quantities. No capacity falls, but for that of a PV whose driver expands only on the
// node and recovers at a lower size. On a server that drops allocatedResourceStatuses, such as 1.29, the
// conditions alone carry the expansion.
//
// # Limits
//
// Each call to the driver is a [preconditions.Call], and has its limits: a call that is already on
// the wire cannot be fenced, nor can clocks that run at different rates. These schedules remain, and
// a test pins each:
//
//  1. An old leader's call reaches the backend after a new leader's call has failed for good and
//     the user has lowered the request. The volume grows to the old size.
//  2. A driver asks for a node step only in its first answer, and that answer is lost before it
//     is on the PersistentVolume. From then on, the step is remembered.
//  3. An old leader records a modification after the volume has gone to that class and back.
//     The PVC is right, but the PersistentVolume names the old leader's class.
package resize
