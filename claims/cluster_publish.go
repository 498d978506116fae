package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/claims/internal/caches"
	"github.com/csistate/csistate/internal/stopwatch"
)

// checkCluster finds a publication's node and VolumeAttachment, releases the stale claims that are in its
// way, and refuses it if a VolumeAttachment that has no claim is.
func (p *publishCall) checkCluster(ctx context.Context) error {
	cached, err := p.cluster.await(ctx, p.releaser.Timeout)
	if err != nil {
		return err
	}
	var own *storagev1.VolumeAttachment
	p.claim, own = locate(cached, p.volume, p.claim)

	// This is the first request, since it is the one that waits for its turn in a burst.
	record, err := p.writer.Read(ctx, p.releaser.Timeout)
	if err == nil && own == nil && p.claim.Node != "" {
		own, err = p.cluster.readAttachment(ctx, p.volume, p.claim.Node)
	}
	if err != nil {
		return err
	}
	// A publish can arrive after its VolumeAttachment was removed, and no unpublish will follow it.
	if last := cmp.Or(own, cached.LastAttachmentOn(p.volume, p.claim.Node)); last != nil {
		p.claim = p.claim.heldBy(last)
	}

	if err := p.confirmMachine(ctx, record); err != nil {
		return err
	}
	if err := p.releaseStale(ctx, record); err != nil {
		return err
	}
	here := func(c Claim) bool { return !c.isFence() && p.cluster.sameMachine(&c, &p.claim) }
	if p.claim.Mode != SingleNode || slices.ContainsFunc(record.Claims, here) {
		return nil
	}
	return p.checkOtherAttachments(ctx, cached, own)
}

// confirmMachine reads the Node if it has a claim under another node ID. The cache may show the earlier machine.
func (p *publishCall) confirmMachine(ctx context.Context, record Record) error {
	otherID := func(c Claim) bool { return c.Node != "" && c.Node == p.claim.Node && c.NodeID != p.claim.NodeID }
	if p.cluster.Machine != nil || !slices.ContainsFunc(record.Claims, otherID) {
		return nil
	}
	node, err := readNode(ctx, p.cluster.Client.CoreV1().Nodes(), p.cluster.Driver, p.claim)
	p.claim = p.claim.on(node)
	return err
}

// releaseStale releases the claims of other nodes that are in the way, as the leader would. A release can take
// longer than a sidecar waits, so it goes on when ctx ends.
func (p *publishCall) releaseStale(ctx context.Context, record Record) error {
	inTheWay := slices.DeleteFunc(slices.Clone(record.Claims), func(c Claim) bool {
		return !errors.Is(p.conflict(&c), ErrPublishedElsewhere)
	})
	if len(inTheWay) == 0 {
		return nil
	}
	r := *p.releaser
	r.Term = nil // any replica may serve a CSI call
	ctx, cancel := stopwatch.Outlive(ctx, 2*r.Timeout)
	defer cancel()
	var refusal error
	for i, it := range r.release(ctx, record, inTheWay) {
		p.watcher.report(ctx, it.Outcome)
		if it.Verdict == Released {
			continue
		}
		why := it.Reason
		if it.Err != nil {
			why += ": " + it.Err.Error() // as text, so that its gRPC code is not taken for the publish's
		}
		refusal = cmp.Or(refusal, fmt.Errorf("%w; %s", p.conflict(&inTheWay[i]), why))
	}
	return refusal
}

// checkOtherAttachments refuses a single-node volume that a VolumeAttachment may have on another node. own is
// the publication's VolumeAttachment, or nil.
func (p *publishCall) checkOtherAttachments(ctx context.Context, cached *caches.Caches, own *storagev1.VolumeAttachment) error {
	for _, va := range cached.AttachmentsOf(p.volume) {
		node := va.Spec.NodeName
		if node == p.claim.Node || !comesFirst(va, own) {
			continue
		}
		live, err := p.cluster.readAttachment(ctx, p.volume, node)
		if err != nil {
			return err
		}
		if live != nil && comesFirst(live, own) {
			return fmt.Errorf("%w: VolumeAttachment %q may have it on %q", ErrPublishedElsewhere, live.Name, node)
		}
	}
	return nil
}

// comesFirst reports whether other keeps own, which may be nil, from a single-node volume. One that is attached
// comes before one that may be. Of two that may be, the older comes first, so that they do not refuse each other.
func comesFirst(other, own *storagev1.VolumeAttachment) bool {
	switch {
	case detached(other), own != nil && own.Status.Attached:
		return false
	case other.Status.Attached:
		return true
	case !hasFinalizer(other):
		return false
	case own == nil:
		return true
	default:
		age := other.CreationTimestamp.Compare(own.CreationTimestamp.Time)
		return cmp.Or(age, cmp.Compare(other.Name, own.Name)) < 0
	}
}
