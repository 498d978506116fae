package claims

import (
	"context"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
)

// A releaser releases claims in the manner of one of this package's entry points:
//
//	                  asked  sightings  fences  takes over another caller's release
//	Release           yes    no         no      at once
//	ReapOnStart       no     no         no      at once
//	Watcher           no     yes        no      once it is abandoned
//	Ledger.Run        no     yes        yes     once it is abandoned
//	Ledger.Unpublish  yes    yes        yes     at once
type releaser struct {
	*Config
	queues *queues
	// asked says that the caller asks for the release. So no holder is checked, and no term is needed.
	asked bool
	// With sightings, a releaser gives way to a caller that takes its release over.
	sightings *sightings
	// fences says to leave a fence if an unpublish may still be on its way.
	fences bool
}

// An item is one claim's way through a release. Its Claim is the stored one, as last seen.
type item struct {
	Outcome
	over  bool
	again bool // whether it must be checked again, against a newer record

	reached Checkpoint // by the backend; the next write stores it
	release string     // the ID for a release that has not begun
	send    func(context.Context) error
	owned   bool // whether this caller wrote Claim

	quiet time.Time // when the last call that may be on its way has passed its deadline
	fence Claim     // that took its place, if any

	due   time.Time // when it is worth another look, if it waits for another caller
	inUse bool      // whether it waits for an unmount
}

func (it *item) end(verdict Verdict, err error) {
	it.over = true
	it.Verdict = verdict
	it.Err = err
	if verdict == Released {
		it.Claim.Checkpoint = Freed
	}
}

func (it *item) keep(reason string, err error) {
	it.Reason = reason
	it.end(Kept, err)
}

// release checks some of a record's claims, and releases together those that are due. It returns an item for each.
func (r *releaser) release(ctx context.Context, record Record, claims []Claim) []item {
	q, leave := r.queues.open(r.Store, record.Volume)
	defer leave()
	q.suggest(record)
	items := make([]item, len(claims))
	todo := make([]*item, len(claims))
	for i, c := range claims {
		items[i].Volume, items[i].Claim = record.Volume, c
		todo[i] = &items[i]
	}
	// A change of the record during the checks voids them. So on a busy volume, fewer are made at a time.
	size := len(todo)
	conflicts := 0
	for len(todo) > 0 {
		size = min(size, len(todo))
		b := batch{releaser: r, queue: q, record: record, items: todo[:size]}
		r.choose(ctx, record, b.items)
		b.run(ctx)
		record = b.record

		again := slices.DeleteFunc(slices.Clone(b.items), func(it *item) bool { return it.over })
		todo = append(again, todo[size:]...)
		if len(again) == 0 {
			size *= 2
			conflicts = 0
			continue
		}
		size = (len(again) + 1) / 2
		conflicts++
		if conflicts > maxAttempts {
			for _, it := range todo {
				it.end(Failed, ErrConflict)
			}
			break
		}
	}
	return items
}

// choose ends the items that need no release now.
func (r *releaser) choose(ctx context.Context, record Record, items []*item) {
	for _, it := range items {
		it.again = false
		r.check(ctx, it)
	}
	if r.InUse != nil && !r.asked {
		r.keepMounted(ctx, record, items)
	}
	for _, it := range items {
		if r.DryRun && !it.over {
			it.Reason += " (dry run)"
			it.over = true
			it.Verdict = Released
		}
	}
}

// check decides about one claim:
//
//  1. A fence needs no release.
//  2. A release that has begun is resumed. A watcher first waits until it is abandoned.
//  3. With sightings, a claim stays while its publish may be on its way.
//  4. Any other is released if the caller asks for that, or its holder is gone.
func (r *releaser) check(ctx context.Context, it *item) {
	c := &it.Claim
	var known sighting
	if r.sightings != nil && (c.Checkpoint != Held || c.isPending()) {
		known = r.sightings.of(it.Volume, c)
		it.quiet = known.quiet
	}
	switch {
	case c.isFence():
		it.keep("an unpublish may be on its way", nil)
		if !r.DryRun { // which would not clear it
			it.due = known.quiet
		}
	case c.Checkpoint != Held && r.sightings != nil && !r.asked && !r.sightings.passed(known.abandoned):
		it.keep(reasonOtherCaller, nil)
		it.due = known.abandoned
	case c.Checkpoint != Held:
		it.Reason = "its release had begun"
	case c.isPending() && r.sightings != nil && !r.sightings.passed(known.quiet):
		it.keep("a publish may be on its way", nil)
		it.due = known.quiet
	case r.asked:
		it.Reason = "its release was asked for"
	case r.Gone == nil, c.Holder.Kind == publishKind:
		it.keep("only an unpublish releases it", nil)
	default:
		r.checkHolder(ctx, it)
	}
}

const reasonOtherCaller = "another caller is releasing it"

func (r *releaser) checkHolder(ctx context.Context, it *item) {
	gone, err := r.ask(ctx, func(ctx context.Context) (bool, error) { return r.Gone(ctx, it.Claim.Holder) })
	switch {
	case err != nil:
		it.keep("its holder's state is unknown", err)
	case !gone:
		it.keep("its holder is alive", nil)
	default:
		it.Reason = "its holder is gone"
	}
}

// keepMounted ends the items on each node where the volume is in use, unless another claim stays
// there. The volume then stays attached, and the use may be that claim's.
func (r *releaser) keepMounted(ctx context.Context, record Record, items []*item) {
	var nodes []string
	leaving := map[string][]*item{}
	for _, it := range items {
		if !it.over && it.Claim.Checkpoint == Held {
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
	for _, c := range record.Claims {
		if c.Checkpoint == Held {
			held[c.NodeID]++
		}
	}
	for _, nodeID := range nodes {
		if held[nodeID] > len(leaving[nodeID]) {
			continue
		}
		claim := leaving[nodeID][0].Claim
		inUse, err := r.ask(ctx, func(ctx context.Context) (bool, error) { return r.InUse(ctx, record.Volume, claim) })
		for _, it := range leaving[nodeID] {
			if err != nil {
				it.keep("its holder is gone, but its node's state is unknown", err)
			} else if inUse {
				it.keep("its holder is gone, but the volume is in use on its node", nil)
				it.inUse = true
			}
		}
	}
}

// ask makes one of the caller's checks.
func (r *releaser) ask(ctx context.Context, check func(context.Context) (bool, error)) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	ctx, cancel := stopwatch.WithLimit(ctx, r.Timeout)
	defer cancel()
	yes, err := check(ctx)
	return yes, object.Unrelated(err)
}
