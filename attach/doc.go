// Package attach carries a VolumeAttachment through its life without leaking or losing a disk.
//
// # What to call
//
//   - In place of external-attacher, run a [Controller]. A program that keeps informers and queues of its own uses
//     the [Attacher] inside it.
//   - In place of the attach/detach controller, on Nodes that it does not manage: [LoadTracker].
//   - To repair one write in code of your own: [DeleteVAWithRV] or [MarkUncertainOnDetachError].
//   - To read a VolumeAttachment: [StateOf]. status.attached stays true after a failed detach.
//
// A program that keeps its own handler puts these steps into a [preconditions.Call]:
//
//	RPC                        before it                after it
//	ControllerPublishVolume    ProtectPV, BeginPublish  FinishAttach or FailAttach
//	ControllerUnpublishVolume  BeginDetach              FinishDetach or MarkUncertainOnDetachError
//
// A publish and an unpublish are those two RPCs, a sync is one Reconcile, and a VolumeAttachment is wanted until
// it has a deletionTimestamp.
//
// Only a request to detach detaches: each unpublish has a [Reason]. A new node ID, a driver's refusal of it, an
// edited annotation and a finalizer that was removed by hand are not requests. No unpublish goes to a node ID on
// which a VolumeAttachment wants the volume. A volume that is left attached with no VolumeAttachment is reported.
//
// # Limits
//
//  1. A call that is on the wire cannot be recalled. One that lands after the opposite call is repaired by
//     [Controller.FollowUps], or found by [Controller.ListVolumes].
//  2. If a VolumeAttachment is removed with its finalizer while no replica is watching, nothing records
//     its volume, or says who removed it. ListVolumes finds it, and package claims releases it.
package attach
