// Package claims is a ledger of who uses a volume, which no change of leader can leak.
//
// A CSI driver calls [Ledger.Publish] and [Ledger.Unpublish] from its two RPCs, on any replica, and
// [Ledger.Run] while it is the leader. For other workloads there are [Acquire] and [Release], with
// [ReapOnStart] or a [Watcher] for the leader.
//
// A [Claim] is stored before the backend is called. It carries all that its release needs, so the
// release works when the holder's own record is long gone. A release is a chain of checkpoints in a
// [Store], and any leader can resume it:
//
//	Held -> Releasing -> (node unpublish) -> NodeDetached -> (controller unpublish) -> Freed
//
// A release is set off by an event, and a change of leader drops events. So each new leader reads the
// whole store, resumes unfinished releases, and releases the claims of holders that are confirmed gone.
// A holder whose state is unknown is alive. Acquiring again between the liveness check and the first
// checkpoint defeats the release.
//
// # The caller's duties
//
//  1. Make every call to the backend idempotent, and pass it the context, whose deadline the ledger
//     relies on.
//  2. Return a gRPC code with an error that the backend answered. One without may still land, and
//     holds up the opposite call until its deadline.
//  3. Give every replica the same Config.Timeout.
//  4. With Config.Gone, set Config.InUse too: see [VolumeInUse].
//  5. Release what a Ledger publishes only through a Ledger.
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
