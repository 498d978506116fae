package claims

import (
	"context"

	"github.com/csistate/csistate/claims/internal/groupwrite"
)

// shared is what the callers of one store share in a process.
type shared struct {
	writers groupwrite.Writers[Record, *draft]
	calls   callTimes
}

type (
	writer  = groupwrite.Writer[Record, *draft]
	written = groupwrite.Result[Record]
)

type sharer interface{ share() *shared }

// sharedBy returns a store's shared state, or new state for a store that has none.
func sharedBy(store Store) *shared {
	if s, ok := store.(sharer); ok {
		return s.share()
	}
	return &shared{}
}

// open returns a volume's writer, which the caller must close.
func (s *shared) open(store Store, volume string) *writer {
	return s.writers.Open(drafts{store}, volume)
}

// drafts is a Store as a writer needs it.
type drafts struct{ Store }

func (drafts) Edit(r Record) *draft { return &draft{base: r} }

func (s drafts) Put(ctx context.Context, d *draft) (r Record, err error) {
	r = d.record()
	r.Version, err = s.Store.Put(ctx, r)
	return r, err
}
