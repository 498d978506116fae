package claims

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/csistate/csistate/claims/internal/caches"
	"github.com/csistate/csistate/internal/csi"
)

var errNoCaches = errors.New("the ledger's caches are not filled: Run must be running on every replica")

// A cluster is a Cluster with the caches that Run keeps.
type cluster struct {
	Cluster
	given  Config // by the driver
	caches atomic.Pointer[caches.Caches]
}

// start fills the caches until ctx ends, after which the caller must call stopped.
func (c *cluster) start(ctx context.Context) (stopped func()) {
	started, err := caches.Start(ctx, c.Client, c.Driver, c.Machine)
	if err != nil {
		utilruntime.HandleErrorWithContext(ctx, err, "Cannot start the ledger's caches")
		return func() {}
	}
	c.caches.Store(started)
	return func() {
		c.caches.Store(nil)
		started.Stop()
	}
}

// await returns the caches once they are filled.
func (c *cluster) await(ctx context.Context, timeout time.Duration) (filled *caches.Caches, _ error) {
	err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
		filled = c.caches.Load()
		return filled != nil && filled.Synced(), nil
	})
	if err != nil {
		return nil, errNoCaches
	}
	return filled, nil
}

// sameMachine goes by the node ID alone if c is nil.
func (c *cluster) sameMachine(a, b *Claim) bool {
	return a.NodeID == b.NodeID || c != nil && c.Cluster.sameMachine(a, b)
}

// gone is the ledger's Config.Gone. It makes no request for a VolumeAttachment that is cached.
func (c *cluster) gone(ctx context.Context, holder Holder) (bool, error) {
	if holder.Kind != attachmentKind {
		if c.given.Gone == nil {
			return false, nil
		}
		return c.given.Gone(ctx, holder)
	}
	if cached := c.caches.Load(); cached != nil {
		if va := cached.Attachment(holder.Name); va != nil && va.UID == holder.UID && !detached(va) {
			return false, nil
		}
	}
	return VolumeAttachmentGone(c.Client.StorageV1().VolumeAttachments())(ctx, holder)
}

// inUse is the ledger's Config.InUse. A machine whose Node was renamed has its VolumeAttachment under the new name.
func (c *cluster) inUse(ctx context.Context, volume string, claim Claim) (bool, error) {
	cached, err := c.await(ctx, time.Second)
	if err != nil {
		return true, err
	}
	for _, va := range cached.AttachmentsRecording(volume, claim.NodeID) {
		if va.DeletionTimestamp == nil && va.Spec.NodeName != claim.Node {
			return true, nil
		}
	}
	inUse, err := c.inUseOnNode(ctx, volume, claim)
	if inUse || c.given.InUse == nil {
		return inUse, err
	}
	return c.given.InUse(ctx, volume, claim)
}

// inUseOnNode is [VolumeInUse], but false if another machine has taken the Node's name, and otherwise true while a
// VolumeAttachment wants the volume there.
func (c *cluster) inUseOnNode(ctx context.Context, volume string, claim Claim) (bool, error) {
	node, replaced, err := c.readMachine(ctx, claim)
	if err != nil || replaced {
		return err != nil, err
	}
	va, err := c.readAttachment(ctx, volume, claim.Node)
	if err != nil || va != nil && va.DeletionTimestamp == nil {
		return true, err
	}
	return mayBeMounted(node, csi.UniqueName(c.Driver, volume), claim, time.Now())
}

// prepareUnpublish is the driver's unpublish, under the node ID that the claim's machine is known to have now.
// The backend may no longer know an earlier one.
func (c *cluster) prepareUnpublish(ctx context.Context, volume string, claim Claim) (func(context.Context) error, error) {
	present := Claim{Node: claim.Node}
	if cached := c.caches.Load(); cached != nil {
		present.NodeID = cached.NodeID(claim.Node)
	}
	if present.NodeID == "" || present.NodeID == claim.NodeID {
		return c.given.prepareUnpublish(ctx, volume, claim)
	}
	if c.Machine == nil { // the cache may show the earlier machine
		node, err := readNode(ctx, c.Client.CoreV1().Nodes(), c.Driver, claim)
		if err != nil {
			return nil, err
		}
		present = present.on(node)
	}
	canTell := c.Machine != nil || claim.Attributes[systemUUIDKey] != "" && present.Attributes[systemUUIDKey] != ""
	if canTell && c.sameMachine(&claim, &present) {
		claim.NodeID = present.NodeID
	}
	return c.given.prepareUnpublish(ctx, volume, claim)
}

// heldBy returns a publication with a VolumeAttachment for its holder, unless it has one.
func (c Claim) heldBy(va *storagev1.VolumeAttachment) Claim {
	if c.Holder.Kind == publishKind {
		c.Holder = Holder{Kind: attachmentKind, Name: va.Name, UID: va.UID}
	}
	return c
}

// onRegisteredNode returns a claim with the name and the machine of the node that now has its node ID, if any.
func onRegisteredNode(cached *caches.Caches, volume string, claim Claim) Claim {
	node := cached.RegisteredNode(volume, claim.NodeID)
	if node == "" || claim.Node != "" && claim.Node != node {
		return claim
	}
	claim.Node = node
	if claim.Attributes[systemUUIDKey] == "" {
		claim = claim.on(cached.Node(node))
	}
	return claim
}

// locate returns a publication with its node, and the cached VolumeAttachment there. That becomes its holder if
// it has none, unless it is terminating: the cache may lack its successor.
func locate(cached *caches.Caches, volume string, claim Claim) (Claim, *storagev1.VolumeAttachment) {
	claim = onRegisteredNode(cached, volume, claim)
	if claim.Node == "" {
		if vas := cached.AttachmentsRecording(volume, claim.NodeID); len(vas) > 0 {
			claim.Node = vas[0].Spec.NodeName
		}
	}
	va := cached.AttachmentOn(volume, claim.Node)
	if va == nil || va.DeletionTimestamp != nil {
		return claim, nil
	}
	return claim.heldBy(va), va
}
