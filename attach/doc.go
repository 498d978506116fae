// Package attach carries a VolumeAttachment through its life without leaking or losing a disk.
//
// It has two sides, and a program needs only one:
//
//   - In place of external-attacher, call [Attacher.Reconcile].
//   - In place of the attach/detach controller, call [Tracker.Attach] and [Tracker.Detach].
//   - To repair one write in code of your own, call [DeleteVAWithRV] or [MarkUncertainOnDetachError].
//
// Read a VolumeAttachment through [StateOf]: status.attached stays true after a failed detach, when
// nobody knows whether the volume is still there.
//
// # The attacher's side
//
// An [Attacher] calls the driver for each VolumeAttachment. Its caller must:
//
//  1. Call [Attacher.Reconcile] for each VolumeAttachment that is added, is deleted or [NeedsSync],
//     and again after an error or [Result.RequeueAfter].
//  2. Call [Attacher.ReleasePV] for each PersistentVolume that [NeedsRelease].
//  3. Under leader election, set [Attacher.Term].
//  4. If the driver has LIST_VOLUMES_PUBLISHED_NODES, call [Compare] periodically, and repair what it finds.
//  5. Show each node ID in [Result.GivenUp] to an operator.
//
// A caller with a loop of its own puts these steps into a [preconditions.Call]:
//
//   - To attach: [ProtectPV], [BeginPublish], ControllerPublishVolume, then [FinishAttach] or [FailAttach].
//   - To detach: [BeginDetach], ControllerUnpublishVolume, then [FinishDetach] or [MarkUncertainOnDetachError].
//
// Below, a publish and an unpublish are those two RPCs, a sync is one Reconcile, and a VolumeAttachment
// is wanted until it has a deletionTimestamp.
//
// An Attacher unpublishes for one of four reasons, and no other:
//
//  1. [Terminating]: the VolumeAttachment is being deleted, and has the attacher's finalizer.
//  2. [RollBack]: no VolumeAttachment ever reported the publish as attached.
//  3. [Vanished]: a delete that raced the finalizer removed the object together with it.
//  4. [Forced]: the caller asked.
//
// A new node ID, an edited annotation and a finalizer that was removed by hand are none of these.
// It never unpublishes from a node ID on which a VolumeAttachment wants the volume.
//
// # The controller's side
//
// A [Tracker] creates and deletes VolumeAttachments, and reports them in Node.status.volumesAttached.
// It is made of [Create], [WaitAttached], [DeleteVAWithRV] and [WaitGone]. Its caller must:
//
//  1. Keep the attach/detach controller off its Nodes: each would rewrite the other's entries.
//  2. Start with [LoadTracker], unless it has never run before.
//  3. Run one operation at a time on each [Attachment], with a deadline.
//  4. For each attachment that is [Uncertain], call [Tracker.Attach] if it is wanted and
//     [Tracker.Detach] if it is not.
//
// # Limits
//
// Each call to the driver is a [preconditions.Call], and has its limits: a call that is already on
// the wire cannot be fenced, nor can clocks that run at different rates. These schedules remain, and
// a test pins each:
//
//  1. An old leader's unpublish lands after a new leader's publish to the same node. The
//     VolumeAttachment then says attached while the volume is not, until one of [Attacher.FollowUps] or
//     [Attacher.ForcePublish]. A restart forgets the pending follow-ups.
//  2. A VolumeAttachment is removed while a publish for it is under way or has not been rolled back,
//     and the attacher dies. No record is left. A driver that uses package claims closes this gap.
//  3. An operator removes the finalizer and the object within a minute of the attach, with no sync
//     in between. That looks like a racing delete, so the volume is unpublished. A racing delete
//     whose sync comes later than that looks like an operator's, and is only in [Result.GivenUp].
package attach
