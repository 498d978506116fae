// Package claims is a ledger of who uses a volume, which no change of leader can leak.
//
// A driver calls [Acquire] before it publishes a volume. The [Claim] carries all that its release
// needs, so the release works when the holder's own record is long gone. A release is a chain of
// checkpoints in a [Store], and any leader can resume it:
//
//	Held -> Releasing -> (node unpublish) -> NodeDetached -> (controller unpublish) -> Freed
//
// A release is set off by an event, and a change of leader drops events. So each new leader runs
// [ReapOnStart], which resumes unfinished releases and releases the claims of holders that are
// confirmed gone. A [Watcher] does that and keeps doing it for a term of leadership.
//
// A holder whose state is unknown is alive. Acquiring again between the liveness check and the
// first checkpoint defeats the release.
//
// # Limits
//
// A checkpoint guards the store, not the backend. Each unpublish is a [preconditions.Call], and has
// its limits: a call that is already on the wire cannot be fenced, nor can clocks that run at
// different rates. So an old leader's unpublish can still land after a new leader has finished the
// same release and the volume has been published to that node again. A test pins this schedule.
//
// Both unpublish calls may be repeated, so they must be idempotent. The driver must not let an
// unpublish overtake a publish that it has under way; CSI already asks for one operation at a time
// on a volume. The durable store holds about 3,000 claims for each volume.
package claims
