// Package claims is a ledger of who uses a volume, which no change of leader can leak.
//
// Make a [Store] with [NewConfigMapStore]. Then:
//
//   - In a CSI driver, call [NewLedger]. Call [Ledger.Publish] from ControllerPublishVolume and
//     [Ledger.Unpublish] from ControllerUnpublishVolume, on any replica, and turn their errors into gRPC
//     codes with [Code]. Call [Ledger.Run] while the replica is the leader.
//   - For any other workload, call [Acquire] and [Release]. The leader runs a [Watcher], or calls
//     [ReapOnStart] for a single pass.
//
// # The caller's duties
//
//  1. Make every call to the backend idempotent, and pass it the context, whose deadline the ledger
//     relies on.
//  2. If the backend responded with an error, return it with a gRPC code. A call whose error has none
//     may still land, and holds up the opposite call until its deadline.
//  3. Give every replica the same Config.Timeout.
//  4. With Config.Gone, set Config.InUse too: see [VolumeInUse].
//  5. Release what a Ledger publishes only through a Ledger.
//
// # The race
//
// A release is set off by an event, such as the deletion of a Pod, and a change of leader drops events.
// The volume then stays attached for good.
//
// So a [Claim], which is an entry in the ledger and not a PVC, is stored before the backend is called.
// It carries all that its release needs, so the release works when the holder's own object is long gone.
// A release is a chain of checkpoints in the Store, and any leader can resume it:
//
//	Held -> Releasing -> (Config.NodeUnpublish) -> NodeDetached -> (Config.ControllerUnpublish) -> Freed
//
// Each new leader reads the whole store, resumes unfinished releases, and releases the claims of holders
// that are confirmed gone. A holder whose state is unknown is alive. Acquiring again between the liveness
// check and the first checkpoint defeats the release.
//
// # Limits
//
// A checkpoint guards the store, not the backend. Each call is a [preconditions.Call], and has its
// limits: one that lands after its deadline cannot be fenced, nor can clocks that run at different
// rates. Only a Ledger waits for that deadline. With the other functions, an old leader's unpublish can
// land after a new leader has finished the same release and the volume has been published to that node
// again. Tests pin both schedules.
//
// The durable store holds 1 MiB for each volume: about 3,000 claims, or 2,000 publications.
package claims
