package claims

import (
	"context"

	"github.com/csistate/csistate/claims/internal/caches"
	"github.com/csistate/csistate/internal/stopwatch"
)

// adopt gives a record's publications the holder and machine that they should have.
func (c *cluster) adopt(ctx context.Context, r *releaser, record Record) (Record, error) {
	cached, err := c.await(ctx, r.Timeout)
	if err != nil || r.DryRun {
		return record, err
	}
	successors := map[identity]Holder{}
	for _, claim := range record.Claims {
		if holder, ok := c.successor(ctx, r, cached, record.Volume, claim); ok {
			successors[claim.identity()] = holder
		}
	}
	return r.amend(ctx, record, func(d *draft) {
		for stored := range d.all() {
			if !stored.isIdlePublication() {
				continue
			}
			next, differs := c.completed(cached, record.Volume, *stored)
			holder, succeeded := successors[stored.identity()]
			if succeeded {
				next = *stored
				next.Holder = holder
			}
			if differs || succeeded {
				d.remove(*stored)
				if _, taken := d.find(next); !taken {
					d.set(next)
				}
			}
		}
	})
}

func (c *Claim) isIdlePublication() bool {
	return c.Checkpoint == Held && !c.isPending() && c.Attributes[publishKey] != ""
}

// completed returns a publication with the holder and machine that it lacks, as does one of a Ledger with no Cluster.
func (c *cluster) completed(cached *caches.Caches, volume string, claim Claim) (_ Claim, differs bool) {
	located, _ := locate(cached, volume, claim)
	va := cached.LastAttachmentOn(volume, located.Node)
	if va == nil {
		return claim, false
	}
	located = located.heldBy(va)
	newMachine := c.Machine == nil && located.Attributes[systemUUIDKey] != claim.Attributes[systemUUIDKey]
	return located, located.Holder != claim.Holder || located.Node != claim.Node || newMachine
}

// successor returns the VolumeAttachment that has taken the name of a publication's holder, if it is attached to
// the same machine. Its publish may have named the earlier one, from a cache that was behind.
//
// A read that fails counts as no: the claim is then checked as one whose holder is gone, which reports the error.
func (c *cluster) successor(ctx context.Context, r *releaser, cached *caches.Caches, volume string, claim Claim) (Holder, bool) {
	va := cached.AttachmentOn(volume, claim.Node)
	if va == nil || !va.Status.Attached || !claim.isIdlePublication() {
		return Holder{}, false
	}
	holder := Holder{Kind: attachmentKind, Name: va.Name, UID: va.UID}
	if claim.Holder.Kind != holder.Kind || claim.Holder.Name != holder.Name || claim.Holder == holder {
		return Holder{}, false
	}
	ctx, cancel := stopwatch.WithLimit(ctx, r.Timeout)
	defer cancel()
	live, err := c.readAttachment(ctx, volume, claim.Node)
	if err != nil || live == nil || live.UID != va.UID {
		return Holder{}, false
	}
	_, replaced, err := c.readMachine(ctx, claim)
	return holder, err == nil && !replaced
}
