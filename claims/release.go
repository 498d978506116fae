package claims

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/stopwatch"
	"github.com/csistate/csistate/preconditions"
)

// Release releases a holder's claims on a volume, without asking whether it is gone, or resumes
// their release. Having none is success. After an error, call it again, or leave the rest to a
// [Watcher] or the next [ReapOnStart].
//
// If the holder renews a claim before its first checkpoint, that claim stays and the error wraps
// [ErrConflict]. One that it makes anew meanwhile, after another caller has freed the old, may be
// released in its place.
//
// RBAC, with [NewConfigMapStore]: get, patch and delete on configmaps.
func Release(ctx context.Context, cfg Config, volume string, holder Holder) error {
	cfg.Gone = nil // the caller's word stands in for it
	cfg.Term = nil
	if err := errors.Join(cfg.complete(), checkVolume(volume)); err != nil {
		return err
	}
	if holder.Kind == "" || holder.Name == "" {
		return errors.New("the holder needs a kind and a name")
	}
	record, err := cfg.Store.Get(ctx, volume)
	if err != nil {
		return fmt.Errorf("release volume %q: %w", volume, err)
	}
	var problems trouble
	for _, claim := range record.Claims {
		if claim.Holder != holder {
			continue
		}
		outcome := cfg.reapClaim(ctx, &record, claim)
		if outcome.Verdict == Kept && outcome.Err == nil {
			outcome.Err = ErrConflict
		}
		if problems.add(outcome); cfg.Observe != nil {
			cfg.Observe(outcome)
		}
	}
	return problems.err()
}

// releaseIDLength is the length of Claim.Release.
const releaseIDLength = 16

// A release takes one claim along the checkpoints.
type release struct {
	*Config
	record *Record // the latest copy; its claims are replaced, never changed
	claim  Claim
	reason string

	conflicts int
	done      Checkpoint // the checkpoint that the backend has reached, which a conflict does not undo
}

// reapClaim releases a claim if its holder is gone or its release has begun. It keeps record up to date.
func (c *Config) reapClaim(ctx context.Context, record *Record, claim Claim) Outcome {
	r := release{Config: c, record: record, claim: claim, reason: "its release had begun"}
	verdict, err := r.run(ctx)
	return Outcome{Volume: record.Volume, Claim: r.claim, Verdict: verdict, Reason: r.reason, Err: err}
}

func (r *release) run(ctx context.Context) (Verdict, error) {
	for {
		i := r.record.index(r.claim)
		if i < 0 || r.claim.Release != "" && r.record.Claims[i].Release != r.claim.Release {
			r.claim.Checkpoint = Freed
			return Released, nil
		}
		stored := r.record.Claims[i]
		if stored.Checkpoint == Held {
			if stored.Acquired != r.claim.Acquired {
				r.reason = "it was acquired again"
				return Kept, nil
			}
			// The first checkpoint is swapped against a version from before this check.
			if gone, err := r.holderGone(ctx); !gone {
				return Kept, err
			}
		}
		if r.claim = stored; r.DryRun {
			r.reason += " (dry run)"
			return Released, nil
		}
		if err := r.advance(ctx, i); err != nil && !errors.Is(err, errChanged) {
			return Failed, err
		}
	}
}

func (r *release) holderGone(ctx context.Context) (bool, error) {
	if r.Gone == nil {
		r.reason = "its release was asked for"
		return true, nil
	}
	ctx, cancel := stopwatch.WithLimit(ctx, r.Timeout)
	defer cancel()
	switch gone, err := r.Gone(ctx, r.claim.Holder); {
	case err != nil:
		r.reason = "its holder's state is unknown"
		return false, object.Unrelated(err)
	case gone:
		r.reason = "its holder is gone"
		return true, nil
	default:
		r.reason = "its holder is alive"
		return false, nil
	}
}

// errChanged says that the record is not as it was, so that run must decide again.
var errChanged = errors.New("the record has changed")

// advance stores the checkpoint that the claim at index i has reached, and makes the unpublish
// that follows it.
func (r *release) advance(ctx context.Context, i int) error {
	reached := r.claim
	reached.Checkpoint = max(reached.Checkpoint, r.done, Releasing)
	if r.claim.Checkpoint == Held {
		sum := sha256.Sum256([]byte(r.record.Version)) // which the volume never has again
		reached.Release = hex.EncodeToString(sum[:releaseIDLength/2])
	}
	if reached.Checkpoint == Freed {
		return r.write(ctx, i, reached)
	}
	authorize := func(ctx context.Context) error {
		if reached.Checkpoint > r.claim.Checkpoint {
			return r.write(ctx, i, reached)
		}
		return r.confirm(ctx) // another leader may have finished this release since it was listed
	}

	sent, err := r.unpublish(ctx, reached, authorize)
	switch {
	case reached.Checkpoint == Releasing && errors.Is(err, ErrNodeGone):
		r.reason += "; its node is gone for good"
	case reached.Checkpoint == Releasing && err != nil:
		return fmt.Errorf("node unpublish: %w", err)
	case err != nil:
		return fmt.Errorf("controller unpublish: %w", err)
	case reached.Checkpoint == NodeDetached && !sent: // a conflict may change that, so it is not done
		reached.Checkpoint = Freed
		return r.write(ctx, r.record.index(reached), reached)
	}
	r.done = reached.Checkpoint + 1
	return nil
}

// unpublish makes the call that follows the claim's checkpoint, unless the driver has none or it is
// left to another claim. It always runs authorize first.
func (r *release) unpublish(ctx context.Context, claim Claim, authorize func(context.Context) error) (sent bool, err error) {
	prepare := r.unpublishAt(claim.Checkpoint)
	if prepare == nil {
		return false, authorize(ctx)
	}
	var send func(context.Context) error
	err = preconditions.Call{
		Timeout: r.Timeout,
		Term:    r.Term,
		Prepare: func(ctx context.Context) (err error) {
			send, err = prepare(ctx, r.record.Volume, claim)
			return csi.Prepared(send != nil, err)
		},
		Authorize: authorize,
		Send: func(ctx context.Context) error {
			if claim.Checkpoint == NodeDetached && r.nodeStillUsed() {
				return nil
			}
			sent = true
			return send(ctx)
		},
	}.Do(ctx)
	return sent, err
}

// nodeStillUsed reports whether another claim will come to the controller unpublish after this one.
// One that is NodeDetached may be making the same choice, so it does not count; nor does this one.
func (r *release) nodeStillUsed() bool {
	return slices.ContainsFunc(r.record.Claims, func(c Claim) bool {
		return c.NodeID == r.claim.NodeID && c.Checkpoint < NodeDetached
	})
}

func (r *release) read(ctx context.Context) error {
	record, err := r.Store.Get(ctx, r.record.Volume)
	if err == nil {
		*r.record = record
	}
	return err
}

// confirm reads the record, and checks that the claim's release is still at the same checkpoint.
func (r *release) confirm(ctx context.Context) error {
	if err := r.read(ctx); err != nil {
		return err
	}
	i := r.record.index(r.claim)
	if i < 0 || r.record.Claims[i].Release != r.claim.Release || r.record.Claims[i].Checkpoint != r.claim.Checkpoint {
		return errChanged
	}
	return nil
}

// write swaps the claim at index i. After a conflict it reads the record, and returns errChanged.
func (r *release) write(ctx context.Context, i int, claim Claim) (err error) {
	record := *r.record
	record.Claims = slices.Clone(record.Claims)
	if claim.Checkpoint == Freed {
		record.Claims = slices.Delete(record.Claims, i, i+1)
	} else {
		record.Claims[i] = claim
	}
	record.Version, err = r.Store.Put(ctx, record)
	switch {
	case err == nil:
		*r.record, r.claim = record, claim
	case errors.Is(err, ErrConflict) && r.conflicts < maxAttempts:
		r.conflicts++
		return cmp.Or(r.read(ctx), errChanged)
	}
	return err
}
