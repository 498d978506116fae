// Package preconditions builds API writes that cannot land on an object the caller has not seen.
//
// Every patch and delete carries the UID and resourceVersion of the copy that the caller judged.
// There is no way to turn that off. A nil object, an empty UID, or a resourceVersion of "" or "0"
// is an error before any request. No function changes its arguments.
//
// There are two kinds of write:
//
//  1. A write that authorises an action is tried once: [Patch], [PatchStatus], [Delete]. It is sent
//     even when it changes nothing, as proof that the caller's copy is current. On [IsStale] the
//     caller reads again and decides again.
//  2. A write that records what has happened must not be lost to an unrelated edit: [Reapply],
//     [AddFinalizer], [RemoveFinalizer]. It ends in success, [IsGone], [IsReplaced] or
//     [IsSuperseded], or in [IsStale] after ten conflicts in a row.
//
// [PatchBytes] and [DeleteOptions] build the same requests for other clients.
//
// # Calling the driver
//
// A precondition guards an API write, not a CSI call. A [Call] ties the two together: it sends the
// CSI call only while the request that authorised it is recent. A timeout of minutes makes that a
// weak promise, so under leader election give it a [Term] too. It then sends nothing unless this
// process is sure to be the only leader. A call that was held back is [IsNotSent].
//
// # What counts as proof
//
// [IsGone] and the other predicates speak only of the object in hand. They are false for a proxy's
// 404, and for an error that a driver or another callback returned. A write of a finalizer counts
// only if the server's reply shows it, since an admission webhook can undo it.
//
// # Limits
//
// Nothing here can fence these:
//
//  1. A call that is already on the wire, or in a process that froze between the check and the RPC.
//     It may reach the backend after the next leader's call.
//  2. Clocks that run at different rates. A term allows a tenth of the Lease's duration for that.
//  3. An election that breaks the elector's own rules: two candidates with one identity or with
//     different Lease durations, a holder that was edited by hand, or coordinated leader election.
//
// Patches are JSON merge patches. They leave fields that this client does not know, except inside
// a list that the caller changed, which is replaced whole.
package preconditions
