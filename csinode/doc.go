// Package csinode keeps a CSI driver's registration off a CSINode that will be garbage collected.
//
// A driver calls only [EnsureCSINodeOwned]: the kubelet owns its entry, and writes it when the node plugin
// registers. [Register], [KeepRegistered] and [Unregister] are for a program that stands in for a kubelet,
// such as a virtual node or a test. A kubelet's own rights are enough for all of them.
//
// The caller must:
//
//  1. Call EnsureCSINodeOwned before it offers its registration socket to the kubelet, and retry an error.
//  2. Show [Result.Dropped] to an operator: each of those drivers must register again.
//  3. If it stands in for a kubelet, write the Node's topology labels and its node ID annotation.
//
// # The race
//
// A CSINode is owned by its Node. When a Node is deleted and created again under the same name, the old
// CSINode lingers until the garbage collector reaches it. A driver that registers on it in that time is
// removed along with it, and no volume attaches to the node until the driver restarts.
// EnsureCSINodeOwned replaces such a CSINode. It never adopts one by rewriting its owner, since the
// garbage collector may already have decided to delete it.
//
// # Limits
//
//  1. A Node can be replaced just after a call returns. Only KeepRegistered recovers from that.
//  2. Entries on a replaced CSINode are dropped, because they hold the old machine's node IDs.
//  3. A CSINode that is created where there was none lacks the annotation
//     storage.alpha.kubernetes.io/migrated-plugins until the kubelet next writes it.
//  4. When the driver's own entry is changed or restored, it has only the fields that this program knows.
package csinode
