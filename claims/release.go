package claims

import (
	"context"
	"errors"
	"fmt"
)

// Release releases a holder's claims on a volume, on every node, without asking whether it is gone,
// or resumes their release. After an error, call it again, or leave the rest to a [Watcher] or the
// next [ReapOnStart].
//
// Having no claim is success, so that a retry succeeds, but nothing is unpublished: Config.Observe
// gets the verdict [Absent]. In ControllerUnpublishVolume, use [Ledger.Unpublish] instead, which
// does call the backend. Leaving out the UID of a stored holder is an error, and so is a dry run
// with no Observe to report to.
//
// It waits for no other caller. The error wraps [ErrPending] while a [Ledger]'s publish may still land. If an
// earlier unpublish may, it leaves a fence, and [Acquire] is refused until that call is over.
//
// If the holder renews a claim before its first checkpoint, that claim stays and the error wraps
// [ErrConflict]. One that it makes anew meanwhile, after another caller has freed the old, may be
// released in its place.
//
// RBAC, with [NewConfigMapStore]: get, patch and delete on configmaps.
func Release(ctx context.Context, cfg Config, volume string, holder Holder) error {
	if err := errors.Join(cfg.complete(), checkVolume(volume)); err != nil {
		return err
	}
	if holder.Kind == "" || holder.Name == "" {
		return errors.New("the holder needs a kind and a name")
	}
	r := newReleaser(cfg, requested)
	w := r.open(volume)
	defer w.Close()
	record, err := w.Read(ctx, 0)
	var held []Claim
	if err == nil {
		held, err = record.heldBy(holder)
	}
	switch {
	case err != nil:
		return fmt.Errorf("release volume %q: %w", volume, err)
	case len(held) == 0:
		cfg.observe(Outcome{Volume: volume, Claim: Claim{Holder: holder}, Verdict: Absent, Reason: "it has no claim"})
		return nil
	case cfg.DryRun && cfg.Observe == nil:
		return fmt.Errorf("release volume %q: nothing was released, since the Config has DryRun set", volume)
	}
	var problems firstError
	for _, it := range r.release(ctx, record, held) {
		switch {
		case it.Verdict != Kept:
		case it.due.IsZero():
			it.Err = ErrConflict
		default:
			it.Err = ErrPending
		}
		problems.add(it.Outcome)
		cfg.observe(it.Outcome)
	}
	return problems.err()
}

// heldBy returns a holder's claims, or an error if none matches only because the caller left out the UID.
func (r Record) heldBy(holder Holder) (held []Claim, err error) {
	for i := range r.Claims {
		switch stored := &r.Claims[i].Holder; {
		case stored.Name != holder.Name || stored.Namespace != holder.Namespace || stored.Kind != holder.Kind:
		case stored.UID == holder.UID:
			held = append(held, r.Claims[i])
		case holder.UID == "":
			err = fmt.Errorf("the holder has no UID, but the claim is that of %v", *stored)
		}
	}
	if len(held) > 0 {
		return held, nil
	}
	return nil, err
}
