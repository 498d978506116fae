package claims

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/internal/drivererr"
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
	deadline  time.Time  // of a call that record authorises; zero if record may be old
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
		if err := r.advance(ctx, i); err != nil {
			return Failed, err
		}
	}
}

func (r *release) holderGone(ctx context.Context) (bool, error) {
	if r.Gone == nil {
		r.reason = "its release was asked for"
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	switch gone, err := r.Gone(ctx, r.claim.Holder); {
	case err != nil:
		r.reason = "its holder's state is unknown"
		return false, err
	case gone:
		r.reason = "its holder is gone"
		return true, nil
	default:
		r.reason = "its holder is alive"
		return false, nil
	}
}

// advance takes the claim at index i to its next checkpoint.
func (r *release) advance(ctx context.Context, i int) error {
	next := r.claim
	next.Checkpoint++
	switch {
	case r.claim.Checkpoint == Held:
		sum := sha256.Sum256([]byte(r.record.Version)) // which the volume never has again
		next.Release = hex.EncodeToString(sum[:releaseIDLength/2])
	case r.done >= next.Checkpoint:
	case r.deadline.IsZero():
		return r.read(ctx) // another leader may have finished this release since it was listed
	case r.claim.Checkpoint == Releasing:
		if err := r.call(ctx, r.NodeUnpublish); errors.Is(err, ErrNodeGone) {
			r.reason += "; its node is gone for good"
		} else if err != nil {
			return fmt.Errorf("node unpublish: %w", err)
		}
		r.done = NodeDetached
	case !r.nodeStillUsed():
		if err := r.call(ctx, r.ControllerUnpublish); err != nil {
			return fmt.Errorf("controller unpublish: %w", err)
		}
		r.done = Freed
	}
	return r.write(ctx, i, next)
}

// nodeStillUsed reports whether another claim will come to the controller unpublish after this one.
// One that is NodeDetached may be making the same choice, so it does not count; nor does this one.
func (r *release) nodeStillUsed() bool {
	return slices.ContainsFunc(r.record.Claims, func(c Claim) bool {
		return c.NodeID == r.claim.NodeID && c.Checkpoint < NodeDetached
	})
}

func (r *release) call(ctx context.Context, unpublish func(context.Context, string, Claim) error) error {
	if unpublish == nil {
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, r.deadline)
	defer cancel()
	if err := drivererr.Expired(ctx); err != nil {
		return err
	}
	return unpublish(ctx, r.record.Volume, r.claim)
}

func (r *release) read(ctx context.Context) error {
	r.deadline = time.Now().Add(r.Timeout)
	record, err := r.Store.Get(ctx, r.record.Volume)
	if err == nil {
		*r.record = record
	}
	return err
}

// write swaps the claim at index i. After a conflict it reads the record, for run to judge again.
func (r *release) write(ctx context.Context, i int, claim Claim) (err error) {
	record := *r.record
	if record.Claims = slices.Clone(record.Claims); claim.Checkpoint == Freed {
		record.Claims = slices.Delete(record.Claims, i, i+1)
	} else {
		record.Claims[i] = claim
	}
	r.deadline = time.Now().Add(r.Timeout)
	if record.Version, err = r.Store.Put(ctx, record); err == nil {
		*r.record, r.claim = record, claim
	} else if errors.Is(err, ErrConflict) && r.conflicts < maxAttempts {
		r.conflicts++
		return r.read(ctx)
	}
	return err
}
