// Package attach carries a VolumeAttachment through its life without leaking or losing a disk.
//
// It has two sides, and a program needs only one. Their files are attacher*.go and controller*.go.
// Both read an object through [StateOf]: status.attached alone stays true after a failed detach,
// when nobody knows whether the volume is still there.
//
// # The attacher's side
//
// An [Attacher] does the job of external-attacher: it calls the driver for each VolumeAttachment.
// Its caller must:
//
//  1. Call [Attacher.Reconcile] for each VolumeAttachment that [NeedsSync], a deleted one too, and
//     again after an error or [Result.RequeueAfter].
//  2. Call [Attacher.ReleasePV] for each PersistentVolume that [NeedsRelease].
//  3. Under leader election, set [Attacher.Term].
//  4. If the driver lists its published nodes, call [Compare] now and then, and repair what it finds.
//  5. Show each node ID in [Result.GivenUp] to an operator.
//
// A caller with a loop of its own puts these steps into a [preconditions.Call]:
//
//	attach: [ProtectPV], [BeginPublish], ControllerPublishVolume, then [FinishAttach] or [FailAttach]
//	detach: [BeginDetach], ControllerUnpublishVolume, then [FinishDetach] or [MarkUncertainOnDetachError]
//
// Only a request to detach detaches. An Attacher unpublishes for one of four reasons:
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
// A [Tracker] does the job of the attach/detach controller: it creates and deletes VolumeAttachments,
// and reports them on the Node. It cannot share a Node with that controller. It is made of [Create],
// [WaitAttached], [DeleteVAWithRV] and [WaitGone].
//
// # Limits
//
// Each call to the driver is a [preconditions.Call], and has its limits: a call that is already on
// the wire cannot be fenced, nor can clocks that run at different rates. These schedules remain, and
// a test pins each:
//
//  1. An old leader's unpublish lands after a new leader's publish to the same node. The volume is
//     then attached only in name, until a follow-up or [Attacher.ForcePublish]. A restart forgets the
//     follow-ups that are due.
//  2. A VolumeAttachment is removed while a publish for it is under way or has not been rolled back,
//     and the attacher dies. No record is left. A driver that uses package claims closes this gap.
//  3. An operator removes the finalizer and the object within a minute of the attach, with no sync
//     in between. That looks like a racing delete, so the volume is unpublished. A racing delete
//     whose sync comes later than that looks like an operator's, and is only in [Result.GivenUp].
package attach
