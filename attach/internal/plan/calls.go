package plan

import (
	"slices"
	"time"
)

// lateWindow is how long after its timeout a call is expected to land, at most.
const lateWindow = 10 * time.Minute

// RetrySoon is the wait for work that needs nothing but another try.
const RetrySoon = time.Second

// A Call is how a step's call to the driver went.
type Call struct {
	// Began is when its preparation did.
	Began, Ended time.Time
	Failed       bool
	// MayLand is true if it was sent, and ended without a final response.
	MayLand  bool
	TimedOut bool
}

// Publishing is called before a publish is sent, since one that fails may take effect too.
func (m *Memory) Publishing(nodeID string) {
	m.GiveUp([]string{nodeID})
	if !m.WasAttached() {
		m.node(nodeID).reason = RollBack
	}
}

// Published notes how a publish went. followUps are the times after which a call is repeated.
func (m *Memory) Published(p Plan, c Call, others Others, followUps []time.Duration) {
	switch {
	case c.MayLand:
		m.node(p.NodeID).latePublish = c.Ended
	case c.Failed:
	case p.FollowUp:
		m.republish = m.republish.after(c.Began)
	default:
		others.Add(Object{}, m.lateUnpublish)
		m.republish = repeatsOf(c, others.LateUnpublish, followUps)
	}
}

// Unconfirmed notes that the status write after a publish may or may not have been stored. The volume may
// be mounted from then on, so that publish is not rolled back.
func (m *Memory) Unconfirmed(nodeID string) {
	if n := m.node(nodeID); n.reason == RollBack {
		n.reason, n.unconfirmed = "", m.last.UID
	}
}

// Unpublished notes how an unpublish went.
func (m *Memory) Unpublished(p Plan, c Call, followUps []time.Duration) {
	if p.Limit > 0 && !p.Leftover {
		m.earlierIDsTook += c.Ended.Sub(c.Began)
	}
	if c.MayLand {
		m.lateUnpublish = c.Ended
	}
	n := m.node(p.NodeID)
	switch {
	case p.FollowUp && (!c.Failed || c.TimedOut): // to retry one that hangs would keep every publish waiting
		n.repeats = n.repeats.after(c.Began)
	case c.Failed:
		n.failures++
		m.handedOver = false
	default:
		m.GiveUp([]string{n.id})
		n.repeats, n.repeatFor = repeatsOf(c, n.latePublish, followUps), p.Reason
	}
}

// LateUnpublish returns when an unpublish last ended without a final response.
func (m *Memory) LateUnpublish() time.Time { return m.lateUnpublish }

// assumeLateCall assumes that another process's last call for an uncertain object may still land.
func (m *Memory) assumeLateCall(o Object, now time.Time) {
	if o.Terminating || o.DetachError {
		m.lateUnpublish = now
	}
	if o.Finalizer && len(o.NodeIDs) > 0 && (o.Wanted() || !o.Attached) {
		m.node(last(o.NodeIDs)).latePublish = now
	}
}

// leftover returns the unpublish that is due from a node ID once no object asks for anything.
func (n *node) leftover(now time.Time) (_ Step, due bool) {
	step := Step{Action: Unpublish, Reason: n.reason, NodeID: n.id, Leftover: true}
	if n.reason != "" {
		step.Repeat = n.reason == Terminating || n.failures > 0
		return step, true
	}
	step.Reason, step.FollowUp, step.Repeat = n.repeatFor, true, true
	return step, n.repeats.due(now)
}

// Synced ends a sync that has had no error. A follow-up that was due when it began has been made, or is
// not allowed and is skipped. It returns when to sync again, or zero.
func (m *Memory) Synced(began, now time.Time) time.Duration {
	m.republish = m.republish.after(began)
	all := slices.Clone(m.republish)
	for _, n := range m.nodes {
		if n.reason != "" && m.Last().UID == "" {
			all = append(all, now)
		}
		n.repeats = n.repeats.after(began)
		all = append(all, n.repeats...)
	}
	if len(all) == 0 {
		return 0
	}
	if wait := slices.MinFunc(all, time.Time.Compare).Sub(now); wait > 0 {
		return wait
	}
	return RetrySoon
}

// Prune drops what has expired. It reports whether an unpublish may still be needed that no object asks for,
// and whether anything at all would be lost with the memory if no object has the name.
func (m *Memory) Prune(now time.Time) (mayUnpublish, needed bool) {
	kept := now.Before(m.keepUntil)
	m.republish = m.republish.unexpired(now)
	m.nodes = slices.DeleteFunc(m.nodes, func(n *node) bool {
		n.repeats = n.repeats.unexpired(now)
		unconfirmed := n.unconfirmed != "" && (kept || m.Last().UID != "")
		return n.reason == "" && !unconfirmed && len(n.repeats) == 0 && now.Sub(n.latePublish) > lateWindow
	})
	if len(m.nodes) > 0 {
		return true, true
	}
	m.nodes = nil
	mayBeMounted := m.WasAttached() && m.ended != "" && m.outcome == leftAttached
	return false, kept || mayBeMounted || m.Last().UID != "" || now.Sub(m.lateUnpublish) <= lateWindow
}

// repeats are the times at which a call is still to be repeated, in order.
type repeats []time.Time

// repeatsOf returns the follow-ups of a call that has succeeded. late is when the opposite call last ended
// without a final response.
func repeatsOf(c Call, late time.Time, followUps []time.Duration) (r repeats) {
	if c.Began.Sub(late) > lateWindow {
		return nil
	}
	for _, wait := range followUps {
		r = append(r, c.Ended.Add(wait))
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
