package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/csistate/csistate/claims/internal/groupwrite"
)

// A trigger is what sets a release off:
//
//	          by                         checks the holder  takes over another caller's release
//	requested Release, Ledger.Unpublish  no                 at once
//	starting  ReapOnStart                yes                at once
//	watching  Run, Ledger.Publish        yes                once it is abandoned
type trigger int

const (
	watching trigger = iota
	starting
	requested
)

// A releaser is the one way that claims are released. It checks them (release_check.go), and takes those that
// are due through their unpublishes (release_calls.go), each behind a checkpoint (release_checkpoint.go).
type releaser struct {
	Config
	*shared
	trigger trigger
}

func newReleaser(cfg Config, t trigger) *releaser {
	if t == requested {
		cfg.Term = nil // any replica may be asked
	}
	return &releaser{Config: cfg, shared: sharedBy(cfg.Store), trigger: t}
}

func (r *releaser) open(volume string) *writer { return r.shared.open(r.Store, volume) }

// amend stores an edit that no release depends on, if it changes the record and there is room.
func (r *releaser) amend(ctx context.Context, record Record, edit func(*draft)) (Record, error) {
	trial := &draft{base: record}
	edit(trial)
	if r.DryRun || !trial.changed {
		return record, nil
	}
	w := r.open(record.Volume)
	defer w.Close()
	w.Suggest(record)
	saved := w.Update(ctx, r.Timeout, edit)
	if errors.Is(saved.Err, ErrFull) {
		return record, nil
	}
	return saved.Record, saved.Err
}

// An item is one claim's way through a release. Its Claim is the stored one, as last seen.
type item struct {
	Outcome
	over  bool
	again bool // whether it must be checked again, against a newer record

	holderGone bool

	reached Checkpoint // by the backend; the next write stores it
	release string     // the ID for a release that has not begun
	send    func(context.Context) error
	owned   bool // whether this caller wrote Claim

	landsBy time.Time // until when a call may still land
	fence   Claim     // that took its place, if any

	due   time.Time // when it is worth another check, if it waits for another caller
	inUse bool      // whether it waits for an unmount
}

func (it *item) active() bool { return !it.over && !it.again }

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
	w := r.open(record.Volume)
	defer w.Close()
	w.Suggest(record)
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
		b := batch{releaser: r, writer: w, record: record, items: todo[:size]}
		b.check(ctx)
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
		if conflicts > groupwrite.MaxAttempts {
			for _, it := range todo {
				it.end(Failed, ErrConflict)
			}
			break
		}
	}
	return items
}
