package claims

import (
	"context"
	"errors"
	"fmt"

	"github.com/csistate/csistate/claims/internal/caches"
	"github.com/csistate/csistate/internal/stopwatch"
)

// checkStillRequested refuses an unpublish that is no longer asked for. One can wait in the socket of a frozen
// driver while another replica detaches the volume and attaches it again.
func (u *unpublishCall) checkStillRequested(ctx context.Context, cached *caches.Caches, claims []Claim) error {
	if len(claims) == 0 {
		claims = []Claim{u.from}
	}
	ctx, cancel := stopwatch.WithLimit(ctx, u.releaser.Timeout)
	defer cancel()
	for _, claim := range claims {
		inUse, err := u.inUseWithNoDetach(ctx, cached, claim)
		if err != nil && !errors.Is(err, errNodeMissing) {
			return err
		}
		if inUse {
			const text = "%w: it is in use on node %q, and no VolumeAttachment there is being deleted"
			return fmt.Errorf(text, ErrPending, claim.Node)
		}
	}
	return nil
}

// inUseWithNoDetach decides about one claim, or about a node that has none:
//
//  1. A terminating VolumeAttachment asks for the detach. If the cache shows that of the holder, nothing is read.
//  2. Otherwise a VolumeAttachment's claim stays while the volume counts as mounted.
//  3. Any other stays while a VolumeAttachment wants the volume on the node that has the request's ID.
func (u *unpublishCall) inUseWithNoDetach(ctx context.Context, cached *caches.Caches, claim Claim) (bool, error) {
	last := cached.AttachmentOn(u.volume, claim.Node)
	if claim.Node == "" || last != nil && last.UID == claim.Holder.UID && last.DeletionTimestamp != nil {
		return false, nil
	}
	va, err := u.cluster.readAttachment(ctx, u.volume, claim.Node)
	switch {
	case err != nil, va != nil && va.DeletionTimestamp != nil:
		return false, err
	case claim.Holder.Kind == attachmentKind:
		return u.cluster.inUse(ctx, u.volume, claim)
	default:
		return va != nil && claim.Node == u.from.Node, nil
	}
}
