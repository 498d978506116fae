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
// # Limits
//
// A precondition guards an API write, not a call to a storage backend.
//
// Patches are JSON merge patches. They leave fields that this client does not know, except inside
// a list that the caller changed, which is replaced whole.
package preconditions
