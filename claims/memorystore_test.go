package claims

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
)

// MemoryStore is a [Store] for tests that need no API server. The zero value is empty and ready.
type MemoryStore struct {
	mu       sync.Mutex
	records  map[string]Record
	writes   uint64
	watchers map[*memoryWatch]bool
	shared   shared
}

func (s *MemoryStore) share() *shared { return &s.shared }

type memoryWatch struct {
	changed map[string]bool
	wake    chan struct{}
}

// Get implements [Store].
func (s *MemoryStore) Get(ctx context.Context, volume string) (Record, error) {
	if err := checkVolume(volume); err != nil {
		return Record{}, err
	}
	s.mu.Lock()
	stored := s.records[volume]
	s.mu.Unlock()
	return Record{Volume: volume, Version: stored.Version, Claims: cloneClaims(stored.Claims)}, ctx.Err()
}

// Put implements [Store].
func (s *MemoryStore) Put(ctx context.Context, r Record) (string, error) {
	if err := r.check(); err != nil {
		return "", err
	}
	if err := ctx.Err(); err != nil {
		return "", err
	}
	r.Claims = cloneClaims(r.Claims)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records[r.Volume].Version != r.Version {
		return "", fmt.Errorf("volume %q: %w", r.Volume, ErrConflict)
	}
	if len(r.Claims) == 0 {
		r.Version = ""
		delete(s.records, r.Volume)
	} else {
		if s.records == nil {
			s.records = map[string]Record{}
		}
		s.writes++
		r.Version = strconv.FormatUint(s.writes, 10)
		s.records[r.Volume] = r
	}
	for w := range s.watchers {
		w.changed[r.Volume] = true
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	return r.Version, nil
}

// List implements [Store]. It yields in order of volume.
func (s *MemoryStore) List(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		s.mu.Lock()
		volumes := slices.AppendSeq(make([]string, 0, len(s.records)), maps.Keys(s.records))
		s.mu.Unlock()
		slices.Sort(volumes)
		for _, volume := range volumes {
			r, err := s.Get(ctx, volume)
			if err != nil {
				yield(r, err)
				return
			}
			if r.Version != "" && !yield(r, nil) {
				return
			}
		}
	}
}

// Watch implements [Store].
func (s *MemoryStore) Watch(ctx context.Context) (iter.Seq[string], error) {
	w := &memoryWatch{changed: map[string]bool{}, wake: make(chan struct{}, 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchers == nil {
		s.watchers = map[*memoryWatch]bool{}
	}
	s.watchers[w] = true
	unsubscribe := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}
	stop := context.AfterFunc(ctx, unsubscribe)
	return func(yield func(string) bool) {
		defer unsubscribe()
		defer stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-w.wake:
			}
			s.mu.Lock()
			changed := w.changed
			w.changed = map[string]bool{}
			s.mu.Unlock()
			for volume := range changed {
				if !yield(volume) {
					return
				}
			}
		}
	}, ctx.Err()
}

func cloneClaims(claims []Claim) []Claim {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Attributes = maps.Clone(claims[i].Attributes)
	}
	return claims
}
