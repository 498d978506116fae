package claims

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"
)

const (
	// maxWriteDelay is how long a write may take, its wait in the rate limiter included, and still authorize a call.
	maxWriteDelay = 5 * time.Minute
	// maxClockSkew is how far one replica's wall clock may be ahead of another's.
	maxClockSkew = 5 * time.Minute
	// keepCalls is how long what is known of a call outlasts its last use. A sidecar retries within five minutes.
	keepCalls = 15 * time.Minute
)

// A callStamp is what a write tells other processes of the calls that it authorizes. Each is sent within one
// timeout of that write, and ends within one more.
type callStamp struct {
	timeout time.Duration
	written time.Time // by the writer's clock
}

// withStamp ties a stamp to c's revision, since a release that knows no stamps keeps one as it is.
func (c Claim) withStamp(s callStamp) Claim {
	written := s.written.UTC().Format(time.RFC3339)
	return c.with(callKey, fmt.Sprintf("%v %s %v/%d", s.timeout, written, c.Checkpoint, c.Acquired))
}

// stamp returns c's stamp. That of an earlier revision has no time.
func (c *Claim) stamp() (s callStamp) {
	fields := strings.Fields(c.Attributes[callKey])
	if len(fields) != 3 {
		return s
	}
	s.timeout, _ = time.ParseDuration(fields[0]) // a damaged stamp counts as none
	if s.timeout > 0 && fields[2] == fmt.Sprintf("%v/%d", c.Checkpoint, c.Acquired) {
		s.written, _ = time.Parse(time.RFC3339, fields[1])
	}
	return s
}

// callTimes tells when the calls that a claim has authorized are over. The zero value is ready.
//
// It counts from when this process first saw the claim's revision, on its own clock, since the write came
// before that. A process that keeps restarting never counts far, so the stamp's own time ends the wait too.
type callTimes struct {
	clock func() time.Time // nil for the real one

	mu     sync.Mutex
	known  map[callID]call
	pruned time.Time
}

type callID struct {
	volume string
	revision
}

type call struct {
	firstSeen, lastUsed time.Time
	// own says that this process made the write, and its calls have returned. They may land until landsBy.
	own     bool
	landsBy time.Time
	// retry says that nobody else is going to retry them.
	retry bool
}

// callDeadlines are the times of one revision of a claim.
type callDeadlines struct {
	// abandoned is when a watcher may take the release over.
	abandoned time.Time
	// landsBy is when no call of this or an earlier revision can land any more.
	landsBy time.Time
}

func (t *callTimes) now() time.Time {
	if t.clock != nil {
		return t.clock()
	}
	return time.Now()
}

func (t *callTimes) passed(deadline time.Time) bool { return !t.now().Before(deadline) }

// of returns the deadlines of a claim that is being released, is a fence, or has a publish pending. timeout
// stands in for that of a writer that left no stamp.
func (t *callTimes) of(volume string, c *Claim, timeout time.Duration) (d callDeadlines) {
	known := t.edit(volume, c, func(*call) {})
	since := known.firstSeen
	if s := c.stamp(); s.written.IsZero() {
		timeout = max(timeout, s.timeout)
	} else {
		timeout = s.timeout
		if atTheLatest := s.written.Add(maxWriteDelay + maxClockSkew); atTheLatest.Before(since) {
			since = atTheLatest
		}
	}
	if !known.retry {
		d.abandoned = since.Add(timeout)
	}
	d.landsBy = since.Add(timeout).Add(timeout)
	if known.own {
		d.landsBy = known.landsBy
	}
	return d
}

// wrote notes that this process wrote c, and so knows when its calls end.
func (t *callTimes) wrote(volume string, c *Claim, landsBy time.Time, retry bool) {
	t.edit(volume, c, func(known *call) {
		known.own = true
		known.landsBy = landsBy
		known.retry = retry
	})
}

func (t *callTimes) edit(volume string, c *Claim, edit func(*call)) call {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.now()
	if t.known == nil {
		t.known = map[callID]call{}
	}
	if now.Sub(t.pruned) > keepCalls {
		t.pruned = now
		maps.DeleteFunc(t.known, func(_ callID, known call) bool {
			return now.Sub(latest(known.lastUsed, known.landsBy)) > keepCalls
		})
	}
	id := callID{volume: volume, revision: c.revision()}
	known, ok := t.known[id]
	if !ok {
		known.firstSeen = now
	}
	known.lastUsed = now
	edit(&known)
	t.known[id] = known
	return known
}

func latest(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}
