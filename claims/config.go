package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/csistate/csistate/preconditions"
)

// ErrNodeGone is what [Config.NodeUnpublish] wraps to say that the node is gone for good, so that
// it will never succeed. The release then goes on to Config.ControllerUnpublish.
var ErrNodeGone = errors.New("the node is gone for good")

// Config says how to release claims. The functions may be called at the same time for different
// volumes, and must not change the claim.
type Config struct {
	Store Store

	// Gone reports whether a holder has stopped for good, on a live read: see [PodGone] and
	// [VolumeAttachmentGone]. With an error, the holder counts as alive.
	Gone func(ctx context.Context, holder Holder) (bool, error)
	// InUse reports whether the volume may still be mounted on a claim's node, as it may be after its
	// holder has gone: see [VolumeInUse]. Gone needs it. It is asked before the last claims on a node are
	// released for holders that are gone. With true or an error they stay.
	InUse func(ctx context.Context, volume string, claim Claim) (bool, error)

	// NodeUnpublish undoes a claim on its node. ControllerUnpublish detaches the volume from the
	// node, and is left to the last claim there. Both must be idempotent. One may be nil.
	NodeUnpublish       func(ctx context.Context, volume string, claim Claim) error
	ControllerUnpublish func(ctx context.Context, volume string, claim Claim) error

	// PrepareControllerUnpublish stands in for ControllerUnpublish, for a call that needs a Secret. It makes its
	// requests and returns the call, before the checkpoint that authorizes it. The call may then be skipped.
	PrepareControllerUnpublish func(ctx context.Context, volume string, claim Claim) (func(context.Context) error, error)

	// Timeout is that of each call to the backend, as for a [preconditions.Call], and of each check. For
	// this package's own checks it leaves out the wait in a rate limiter. Zero means one minute. A call
	// that gets no response holds up the opposite call for this long.
	Timeout time.Duration
	// Term, if set, must be held for [ReapOnStart] to send an unpublish, and for a Run to work. A request
	// needs none, since any replica may serve a CSI call.
	Term *preconditions.Term
	// Workers is how many volumes are worked on at once. Zero means ten, and the limit is a million.
	Workers int

	// DryRun reports what would be released, with no write and no unpublish.
	DryRun bool
	// Observe, if set, gets every outcome as it happens, one call at a time.
	Observe func(Outcome)
}

const maxWorkers = 1_000_000

// complete checks c and fills in its defaults.
func (c *Config) complete() error {
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.Workers = cmp.Or(c.Workers, 10)
	switch {
	case c.Store == nil:
		return errors.New("the Config has no Store")
	case c.ControllerUnpublish != nil && c.PrepareControllerUnpublish != nil:
		return errors.New("the Config has both ControllerUnpublish and PrepareControllerUnpublish")
	case !c.hasUnpublish(Releasing) && !c.hasUnpublish(NodeDetached) && !c.DryRun:
		return errors.New("the Config needs NodeUnpublish or ControllerUnpublish")
	case c.Gone != nil && c.InUse == nil:
		return errors.New("the Config has Gone but no InUse, so it would detach a volume that is still mounted")
	case c.Timeout < 0, c.Workers < 0:
		return errors.New("the Config's Timeout and Workers must not be negative")
	case c.Workers > maxWorkers:
		return fmt.Errorf("the Config has %d Workers, and the limit is %d", c.Workers, maxWorkers)
	}
	return nil
}

// completeForReaping is complete for the callers that must ask about holders.
func (c *Config) completeForReaping() error {
	if c.Store != nil && c.Gone == nil {
		return errors.New("the Config has no Gone function")
	}
	return c.complete()
}

// hasUnpublish reports whether the driver has an unpublish that follows a checkpoint.
func (c *Config) hasUnpublish(checkpoint Checkpoint) bool {
	if checkpoint == Releasing {
		return c.NodeUnpublish != nil
	}
	return c.ControllerUnpublish != nil || c.PrepareControllerUnpublish != nil
}

// prepareUnpublish returns the unpublish that follows the claim's checkpoint.
func (c *Config) prepareUnpublish(ctx context.Context, volume string, claim Claim) (func(context.Context) error, error) {
	unpublish := c.ControllerUnpublish
	if claim.Checkpoint == Releasing {
		unpublish = c.NodeUnpublish
	}
	if unpublish == nil {
		return c.PrepareControllerUnpublish(ctx, volume, claim)
	}
	return func(ctx context.Context) error { return unpublish(ctx, volume, claim) }, nil
}

func (c *Config) observe(o Outcome) {
	if c.Observe != nil {
		c.Observe(o)
	}
}
