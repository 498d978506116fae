// Package resize expands and modifies a PersistentVolumeClaim's volume without acting on a stale PVC.
//
// # What to call
//
//   - In a resizer, such as a fork of external-resizer: [Resizer.ReconcileExpansion] and
//     [Resizer.ReconcileModification].
//   - In a node agent that stands in for the kubelet: [ReconcileOnNode].
//   - For any other change to a PVC's status: [PatchPVCStatusWithRV].
//   - To show how far an operation has come: [ExpansionProgress] and [ModificationProgress].
//
// A fork that keeps its own control flow calls the steps around each RPC:
//
//	RPC                     before it                            after it
//	ControllerExpandVolume  PlanExpansion, BeginExpansion        FinishExpansion or FailExpansion
//	NodeExpandVolume        BeginNodeExpansion                   FinishNodeExpansion or FailNodeExpansion
//	ControllerModifyVolume  PlanModification, BeginModification  FinishModification or FailModification
//
// A Begin step is tried once, so a stale PVC ends in a conflict and no call. A Finish or Fail step
// reapplies the driver's answer after an unrelated edit, unless another attempt has replaced its own.
//
// # The caller's duties
//
//  1. Queue a PVC when [NeedsSync] or [VolumeNeedsSync] says so, and when the class that it waits for
//     is created.
//  2. Reconcile again after Result.RequeueAfter if that is set, and otherwise after an error, with backoff.
//  3. Return the driver's error as it is. Its gRPC code decides the [FailureKind].
//  4. Read Secrets in Resizer.PrepareExpand or PrepareModify, never in the function that makes the RPC.
//  5. Under leader election, set Resizer.Term.
//  6. If you call the steps yourself, run the Begin step and the RPC in a [preconditions.Call], for every
//     retry too, and pass the [Attempt] on unchanged.
//
// # Limits
//
// Sizes compare as quantities. No capacity falls, except that of a PV whose driver expands only on the
// node and recovers at a lower size. On a server that drops status.allocatedResourceStatuses, such as
// 1.29, the conditions alone record the expansion.
//
// Each call to the driver is a [preconditions.Call], and has its limits: a call that is already on
// the wire cannot be fenced, nor can clocks that run at different rates. These races remain, and
// each has a test:
//
//  1. An old leader's call reaches the backend after a new leader's call has failed with a final error
//     and the user has lowered the request. The volume grows to the old size.
//  2. A driver sets node_expansion_required only in its first response, and that response is lost before
//     the PV records it. NodeExpandVolume is then never called.
//  3. An old leader records a modification after the volume has gone to that class and back.
//     The PVC is right, but the PV names the old leader's class.
package resize
