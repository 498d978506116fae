package claims

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
)

const reasonOtherCaller = "another caller is releasing it"

// check ends the items that need no release now.
func (b *batch) check(ctx context.Context) {
	for _, it := range b.items {
		it.again = false
		it.holderGone = false
		b.checkClaim(ctx, it)
	}
	b.keepMounted(ctx)
	for _, it := range b.items {
		if b.DryRun && !it.over {
			it.Reason += " (dry run)"
			it.over = true
			it.Verdict = Released
		}
	}
}

// checkClaim decides about one claim:
//
//  1. A fence needs no release.
//  2. A release that has begun is resumed. A watcher first waits until it is abandoned.
//  3. If that is a VolumeAttachment's, and nobody asks for it any more, it waits for the unmount like any other.
//  4. A claim stays while its publish may be on its way.
//  5. Any other is released if the caller asks for that, or its holder is gone.
func (b *batch) checkClaim(ctx context.Context, it *item) {
	c := &it.Claim
	var calls callDeadlines
	if c.Checkpoint != Held || c.isPending() {
		calls = b.calls.of(it.Volume, c, b.Timeout)
		it.landsBy = latest(it.landsBy, calls.landsBy)
	}
	switch {
	case c.isFence():
		it.keep("an unpublish may be on its way", nil)
		if !b.calls.passed(calls.landsBy) {
			it.due = calls.landsBy
		}
	case c.Checkpoint != Held && b.trigger == watching && !b.calls.passed(calls.abandoned):
		it.keep(reasonOtherCaller, nil)
		it.due = calls.abandoned
	case c.Checkpoint != Held:
		it.Reason = "its release had begun"
		if b.trigger != requested && b.Gone != nil && c.Holder.Kind == attachmentKind {
			b.checkHolder(ctx, it)
		}
	case c.isPending() && !b.calls.passed(calls.landsBy):
		it.keep("a publish may be on its way", nil)
		it.due = calls.landsBy
	case b.trigger == requested:
		it.Reason = "its release was asked for"
	case b.Gone == nil, c.Holder.Kind == publishKind:
		it.keep("only an unpublish releases it", nil)
	default:
		b.checkHolder(ctx, it)
	}
}

func (b *batch) checkHolder(ctx context.Context, it *item) {
	gone, err := b.ask(ctx, func(ctx context.Context) (bool, error) { return b.Gone(ctx, it.Claim.Holder) })
	switch {
	case err != nil:
		it.keep("its holder's state is unknown", err)
	case gone:
		it.Reason = "its holder is gone"
		it.holderGone = true
	case it.Claim.Checkpoint == Held:
		it.keep("its holder is alive", nil)
	}
}

// keepMounted ends the items on each node where the volume is in use, unless another claim stays
// there. The volume then stays attached, and the use may be that claim's.
func (b *batch) keepMounted(ctx context.Context) {
	var nodes []string
	leaving := map[string][]*item{}
	for _, it := range b.items {
		if it.holderGone {
			if leaving[it.Claim.NodeID] == nil {
				nodes = append(nodes, it.Claim.NodeID)
			}
			leaving[it.Claim.NodeID] = append(leaving[it.Claim.NodeID], it)
		}
	}
	if len(nodes) == 0 {
		return
	}
	held := map[string]int{}
	for _, c := range b.record.Claims {
		if c.Checkpoint == Held {
			held[c.NodeID]++
		}
	}
	for _, nodeID := range nodes {
		if held[nodeID] <= len(leaving[nodeID]) {
			b.checkNode(ctx, leaving[nodeID])
		}
	}
}

// checkNode asks once for the last claims on a node.
func (b *batch) checkNode(ctx context.Context, items []*item) {
	claim := items[0].Claim
	inUse, err := b.ask(ctx, func(ctx context.Context) (bool, error) { return b.InUse(ctx, b.record.Volume, claim) })
	reason := "its holder is gone, but the volume is in use on its node; " +
		"if that is shut down, give its Node the taint " + corev1.TaintNodeOutOfService
	switch {
	case errors.Is(err, errNodeMissing):
		reason = "its holder is gone, but " + errNodeMissing.Error()
		err = b.recordNodeMissing(ctx, claim, true)
	case err != nil:
		reason = "its holder is gone, but its node's state is unknown"
	case inUse:
		err = b.recordNodeMissing(ctx, claim, false)
	default:
		return
	}
	for _, it := range items {
		it.keep(reason, err)
		it.inUse = true
	}
}

// recordNodeMissing stores since when a claim's Node is missing, so that no restart begins that wait again.
func (b *batch) recordNodeMissing(ctx context.Context, claim Claim, missing bool) error {
	_, recorded := claim.nodeMissingSince()
	if b.DryRun || recorded == missing {
		return nil
	}
	var since string
	if missing {
		since = time.Now().UTC().Format(time.RFC3339)
	}
	return b.writer.Update(ctx, b.Timeout, func(d *draft) {
		if stored, ok := d.find(claim); ok && stored.revision() == claim.revision() {
			d.set(stored.with(nodeMissingKey, since))
		}
	}).Err
}

// ask makes one of the caller's checks.
func (b *batch) ask(ctx context.Context, check func(context.Context) (bool, error)) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	ctx, cancel := stopwatch.WithLimit(ctx, b.Timeout)
	defer cancel()
	yes, err := check(ctx)
	return yes, object.Unrelated(err)
}
