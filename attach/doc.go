// Package attach carries a VolumeAttachment through its life without leaking or losing a disk.
//
//   - In place of external-attacher, run a [Controller].
//   - In place of the attach/detach controller, call [Tracker.Attach] and [Tracker.Detach].
//   - To repair one write in code of your own, call [DeleteVAWithRV] or [MarkUncertainOnDetachError].
//
// Read a VolumeAttachment through [StateOf]: status.attached stays true after a failed detach, when
// nobody knows whether the volume is still there.
//
// # The attacher's side
//
// A [Controller] takes a driver's name, a clientset, its leadership and the driver's calls, and does the
// rest. A program that keeps informers and queues of its own uses the [Attacher] inside it.
//
// One that keeps its own handler too puts these steps into a [preconditions.Call]:
//
//   - To attach: [ProtectPV], [BeginPublish], ControllerPublishVolume, then [FinishAttach] or [FailAttach].
//   - To detach: [BeginDetach], ControllerUnpublishVolume, then [FinishDetach] or [MarkUncertainOnDetachError].
//
// Below, a publish and an unpublish are those two RPCs, a sync is one Reconcile, and a VolumeAttachment
// is wanted until it has a deletionTimestamp.
//
// Only a request to detach detaches. An unpublish has one of four reasons:
//
//  1. [Terminating]: the VolumeAttachment is being deleted, and has the attacher's finalizer.
//  2. [RollBack]: the VolumeAttachment is gone, and never reported the publish as attached.
//  3. [Vanished]: the delete event shows that a delete raced the finalizer, and removed the object with it.
//  4. [Forced]: the caller asked, or the backend disagrees with a VolumeAttachment that is being deleted.
//
// A new node ID, a driver's refusal of it, an edited annotation and a finalizer that was removed by hand
// are none of these. No unpublish goes to a node ID on which a VolumeAttachment wants the volume. A volume
// that is left attached with no VolumeAttachment is reported.
//
// # The attach/detach controller's side
//
// A [Tracker] creates and deletes VolumeAttachments, and lists them in Node.status.volumesAttached. It is for Nodes
// that the attach/detach controller does not manage.
//
// # Limits
//
// A test pins each of these:
//
//  1. A call that is on the wire cannot be recalled. One that lands after the opposite call is repaired by
//     [Controller.FollowUps], or found by [Controller.ListVolumes].
//  2. If a VolumeAttachment is removed with its finalizer while no replica is watching, nothing records
//     its volume, or says who removed it. ListVolumes finds it, and package claims releases it.
package attach
