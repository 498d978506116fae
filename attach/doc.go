// Package attach carries a VolumeAttachment through its life without leaking or losing a disk.
//
// An attacher, such as a fork of external-attacher, calls [Attacher.Sync] for each
// VolumeAttachment that [NeedsSync], and [ReleasePVs] for terminating PersistentVolumes. Sync is
// made of steps that can also be called alone:
//
//	attach: [ProtectPV], [BeginAttach], publish, then [FinishAttach] or [FailAttach]
//	detach: [BeginDetach], unpublish, then [FinishDetach] or [MarkUncertainOnDetachError]
//
// A controller that creates and deletes VolumeAttachments uses a [Tracker], which is made of
// [Create], [WaitAttached], [DeleteVAWithRV] and [WaitGone].
//
// Both sides read an object through [StateOf]: status.attached alone stays true after a failed
// detach, when nobody knows whether the volume is still there.
//
// # Limits
//
// A precondition guards an API write, not a CSI call. Each call's deadline starts before the
// request that authorises it, so a frozen process never sends a call late. But no precondition
// can win these schedules, each of which a test pins:
//
//  1. An old leader's unpublish is overtaken, within its timeout, by a new leader's publish of
//     the same volume to the same node. The volume is then attached only in name, until
//     [Attacher.Republish].
//  2. A VolumeAttachment is removed while a publish for it is under way or has not been undone,
//     and the attacher dies. No record is left. A driver that uses package claims closes this gap.
//  3. With two attachers, one releases a terminating PersistentVolume while the other's cache
//     still shows it protected and a new VolumeAttachment arrives. That one cannot be detached
//     after a restart, since the volume's handle went with the PersistentVolume.
package attach
