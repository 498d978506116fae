// Package csinode registers a CSI driver on a CSINode that will not be garbage collected.
//
// A CSINode is owned by its Node. When a Node is deleted and created again under the same name,
// the old CSINode lingers until the collector reaches it. A driver that registers on it in that
// time is removed along with it, and no volume attaches to the node until the driver restarts.
//
// [EnsureCSINodeOwned] replaces such a CSINode. It never adopts one by rewriting its owner, since
// the collector may already have decided to delete it. [Register] does that and adds a driver's
// entry. [KeepRegistered] restores the entry whenever it disappears. A kubelet's own rights are
// enough for all of them.
//
// # Limits
//
// A Node can be replaced just after a call returns; only [KeepRegistered] recovers from that.
// Entries on a replaced CSINode are dropped, because they hold the old machine's node IDs, so each
// of those drivers must register again. The Node's topology labels and its node ID annotation are
// the caller's to write.
package csinode
