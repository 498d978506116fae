// Package preconditions builds API writes that cannot land on an object the caller has not seen.
//
// Every patch and delete carries the UID and resourceVersion of the copy that the caller read.
// There is no way to turn that off. A nil object, an empty UID, or a resourceVersion of "" or "0"
// is an error before any request. No function changes its arguments.
//
// # What to call
//
//   - For a write that authorizes an action: [Patch], [PatchStatus] or [Delete]. It is tried once. It is
//     sent even when it changes nothing, as proof that the caller's copy is current.
//   - For a write that records what has happened, and must not be lost to an unrelated edit: [Reapply],
//     [AddFinalizer] or [RemoveFinalizer]. It ends in success, [IsGone], [IsReplaced] or [IsSuperseded],
//     or in [IsStale] after ten conflicts in a row.
//   - For the same requests through another client, such as controller-runtime's: [PatchBytes] and
//     [DeleteOptions].
//   - For a CSI call, which no precondition guards: [Call]. It sends the RPC only while the API request
//     that authorized it is recent.
//   - For leader election: [Elect].
//   - To skip a reconcile until the cache shows your own last write: [Writes].
//
// # The caller's duties
//
//  1. Pass the copy that your decision was based on, not a newer one.
//  2. On [IsStale], read again and decide again. Don't resend the same change.
//  3. In a [Reapply] callback, write only your own fields, and return [ErrSuperseded] if the copy shows
//     that another operation has begun.
//  4. Under leader election, give each [Call] a [Term], since a timeout of minutes outlasts a Lease. The
//     call is then sent only while no other process can be the leader.
//  5. On [IsNotSent], retry with backoff. Don't record it as the driver's error.
//
// # What counts as proof
//
// [IsGone] and the other predicates are only about the object that was passed in. They are false for a
// proxy's 404, and for an error that a driver or another callback returned. A write of a finalizer
// counts only if the server's response shows it, since an admission webhook can undo it.
//
// # Limits
//
// Nothing here can fence these:
//
//  1. A call that is already on the wire, or in a process that froze between the check and the RPC.
//     It may reach the backend after the next leader's call.
//  2. Clocks that run at different rates. A term allows a tenth of the Lease's duration for that.
//  3. An election that breaks the elector's own rules: candidates with different Lease durations, a
//     holder that was edited by hand, or coordinated leader election.
//
// Patches are JSON merge patches. They leave fields that this client does not know, except inside
// a list that the caller changed, which is replaced whole.
package preconditions
