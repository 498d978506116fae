package claims

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"unicode/utf8"

	"github.com/csistate/csistate/claims/internal/groupwrite"
)

// A Record is all the claims on one volume. They change together.
type Record struct {
	Volume string
	// Version is the store's token for compare-and-swap. It is empty if nothing is stored.
	Version string
	Claims  []Claim
}

// A Store keeps records. It must be safe for concurrent use, and share no memory with its callers.
// Package storetest checks an implementation.
//
// With a store from [NewConfigMapStore], all the callers in a process share their requests for a volume, and what
// they know of its fences. With any other, or with a wrapper, only the calls of one [Ledger] do.
type Store interface {
	// Get reads a volume's record, never from a cache. If none is stored, it returns one with no
	// version and no claims.
	Get(ctx context.Context, volume string) (Record, error)

	// Put replaces the record if the stored version is still r.Version, and otherwise fails with
	// [ErrConflict]. It returns the new version, which for changed claims is one that the volume
	// has never had. Putting no claims removes the record, and returns "".
	Put(ctx context.Context, r Record) (version string, err error)

	// List yields each stored record once, while the caller may be changing records. It yields an
	// error that wraps [ErrUnreadable] for a damaged record, and goes on. Any other error ends it.
	List(ctx context.Context) iter.Seq2[Record, error]

	// Watch subscribes before it returns. The sequence yields the volume of each record that is
	// written or removed after that, perhaps once for several writes. It ends with ctx, or when the
	// subscription breaks.
	Watch(ctx context.Context) (iter.Seq[string], error)
}

var (
	// ErrConflict is wrapped by the error of a [Store.Put] that lost to another. As for a conflict in
	// any other package, preconditions.IsStale is true of it.
	ErrConflict = groupwrite.ErrConflict
	// ErrUnreadable is wrapped by the error for a record that is corrupt or from a newer version.
	// Such a record is left as it is.
	ErrUnreadable = errors.New("the record cannot be read")
	// ErrFull is wrapped by the error of an [Acquire] that the volume's record has no room for.
	ErrFull error = groupwrite.Refusal("the record is full")
	// ErrRefused is wrapped by the error of an [Acquire] that another claim is in the way of.
	ErrRefused = errors.New("refused")
)

func checkVolume(volume string) error {
	if volume == "" || !utf8.ValidString(volume) {
		return fmt.Errorf("the volume ID %q is empty or not valid UTF-8", volume)
	}
	return nil
}

func checkNodeID(nodeID string) error {
	if nodeID == allNodes || !utf8.ValidString(nodeID) {
		return fmt.Errorf("the node ID %q is reserved or not valid UTF-8", nodeID)
	}
	return nil
}

func (r Record) holders() []Holder {
	holders := make([]Holder, len(r.Claims))
	for i := range r.Claims {
		holders[i] = r.Claims[i].Holder
	}
	return holders
}

func (r Record) check() error {
	if err := checkVolume(r.Volume); err != nil {
		return err
	}
	seen := map[identity]bool{}
	for _, c := range r.Claims {
		if err := c.check(); err != nil {
			return err
		}
		if seen[c.identity()] {
			return fmt.Errorf("%v has two claims on the node %q", c.Holder, c.NodeID)
		}
		seen[c.identity()] = true
	}
	return nil
}
