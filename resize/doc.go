// Package resize expands and modifies a PersistentVolumeClaim's volume without acting on a stale PVC.
//
// # What to call
//
//   - In place of external-resizer, run a [Controller].
//   - In a node agent that stands in for the kubelet: [ReconcileOnNode].
//   - For any other change to a PVC's status: [PatchPVCStatusWithRV].
//
// A [Controller] takes a driver's name, a clientset, its leadership and the driver's calls, and does the
// rest. A program that keeps informers and queues of its own uses the [Resizer] inside it.
//
// One that keeps its own handler too runs the Begin step and the RPC in a [preconditions.Call], for every
// retry too, and passes the [Attempt] on unchanged:
//
//	RPC                     before it                            after it
//	ControllerExpandVolume  PlanExpansion, BeginExpansion        FinishExpansion or FailExpansion
//	NodeExpandVolume        BeginNodeExpansion                   FinishNodeExpansion or FailNodeExpansion
//	ControllerModifyVolume  PlanModification, BeginModification  FinishModification or FailModification
//
// A Begin step is tried once, so a stale PVC ends in a conflict and no call. A Finish or Fail step
// reapplies the driver's response after an unrelated edit, unless another attempt has replaced its own.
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
