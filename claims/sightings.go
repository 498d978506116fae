package claims

import (
	"maps"
	"sync"
	"time"
)

// sightings times other callers' work on this process's own clock, since clocks differ between
// machines. A write that authorizes a call is older than this process's first sight of it. The call
// is sent within one timeout of that write, and its deadline is one timeout later.
type sightings struct {
	timeout time.Duration
	now     func() time.Time

	mu     sync.Mutex
	seen   map[sightingKey]sighting
	pruned time.Time
}

type sightingKey struct {
	volume string
	revision
}

// A sighting is what this process knows of one revision of a claim.
type sighting struct {
	// abandoned is when a watcher may take the release over.
	abandoned time.Time
	// quiet is when the deadline of every call that this or an earlier revision authorized has passed.
	quiet time.Time
	last  time.Time
}

// keepSightings is how long a sighting outlasts its last use. A sidecar retries within five minutes.
const keepSightings = 15 * time.Minute

func newSightings(timeout time.Duration) *sightings {
	return &sightings{timeout: timeout, now: time.Now, seen: map[sightingKey]sighting{}}
}

// of returns what is known of a claim that is being released, is a fence, or has a publish pending.
func (s *sightings) of(volume string, c *Claim) sighting {
	return s.edit(volume, c, func(*sighting) {})
}

// isQuiet reports whether no call for c can still be on its way.
func (s *sightings) isQuiet(volume string, c *Claim) bool { return s.passed(s.of(volume, c).quiet) }

func (s *sightings) passed(t time.Time) bool { return !s.now().Before(t) }

// wrote notes that this process wrote c, and so knows when its calls end.
func (s *sightings) wrote(volume string, c *Claim, quiet time.Time, retryAtOnce bool) {
	s.edit(volume, c, func(known *sighting) {
		known.quiet = quiet
		if retryAtOnce {
			known.abandoned = time.Time{}
		}
	})
}

func (s *sightings) edit(volume string, c *Claim, edit func(*sighting)) sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	if now.Sub(s.pruned) > keepSightings {
		s.pruned = now
		maps.DeleteFunc(s.seen, func(_ sightingKey, known sighting) bool {
			return now.Sub(latest(known.last, known.quiet)) > keepSightings
		})
	}
	key := sightingKey{volume: volume, revision: c.revision()}
	known, ok := s.seen[key]
	if !ok {
		known.abandoned = now.Add(s.timeout)
		known.quiet = known.abandoned.Add(s.timeout)
	}
	known.last = now
	edit(&known)
	s.seen[key] = known
	return known
}

// expired reports whether c is a fence, or has a publish pending, though no call can be on its way.
func (s *sightings) expired(volume string, c *Claim) bool {
	return (c.isFence() || c.isPending()) && s.isQuiet(volume, c)
}

// clear removes a fence, or the mark of a pending publish, that has expired.
func (s *sightings) clear(d *draft, c *Claim) {
	switch {
	case !s.expired(d.base.Volume, c):
	case c.isFence():
		d.remove(*c)
	default:
		d.set(c.settled())
	}
}

func latest(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}
