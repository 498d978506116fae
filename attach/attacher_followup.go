package attach

import "time"

// lateWindow is how long after its timeout a call is expected to land, at most.
const lateWindow = 10 * time.Minute

func (a *Attacher) followUps() []time.Duration {
	if a.FollowUps == nil {
		return []time.Duration{30 * time.Second, 2 * time.Minute, lateWindow}
	}
	return a.FollowUps
}

// repeats are the times at which a call is still to be repeated, in order.
type repeats []time.Time

// repeatsOf returns the follow-ups of a call that has just succeeded. sent is when it was sent, and late
// is when the opposite call last ended without a final answer.
func repeatsOf(sent, late time.Time, followUps []time.Duration) (r repeats) {
	if sent.Sub(late) > lateWindow {
		return nil
	}
	now := time.Now()
	for _, wait := range followUps {
		r = append(r, now.Add(wait))
	}
	return r
}

func (r repeats) due(now time.Time) bool { return len(r) > 0 && !now.Before(r[0]) }

// after returns the repeats that are later than made. One call serves all that were due by then.
func (r repeats) after(made time.Time) repeats {
	for r.due(made) {
		r = r[1:]
	}
	return r
}

// unexpired returns r, or nil if even its last repeat is more than lateWindow overdue.
func (r repeats) unexpired(now time.Time) repeats {
	if len(r) > 0 && now.Sub(r[len(r)-1]) > lateWindow {
		return nil
	}
	return r
}
