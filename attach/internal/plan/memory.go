package plan

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// A Memory is what one process knows under one VolumeAttachment name, across its UIDs. The zero value is ready.
// This file has what it learns from objects; calls.go has what it learns from calls.
type Memory struct {
	last Object // as it was last seen
	term uint64 // in which it was
	// handedOver says that it was already terminating when this process took over, so that the previous
	// leader may be the one who removes its finalizer.
	handedOver bool

	// attached is the last object that said attached, unless someone has asked to detach since. While
	// there is one the volume may be mounted, so no publish is rolled back.
	attached types.UID
	// ended is the last object whose life is over, though a cache may still show it.
	ended     types.UID
	outcome   outcome
	keepUntil time.Time // its delete event or its successor may need this memory until then

	nodes          []*node
	earlierIDsTook time.Duration // how long earlier node IDs have held up the object's detach
	lateUnpublish  time.Time     // when an unpublish last ended without a final response
	republish      repeats       // the follow-ups of the last publish
}

// An outcome is what became of a volume when its VolumeAttachment went, or lost the finalizer.
type outcome int

const (
	leftAttached outcome = iota // it was reported and left where it is
	toUnpublish                 // the memory has, or had, a reason to unpublish it
	detached                    // this process detached it
)

// A node is the part of a memory that concerns one node ID.
type node struct {
	id string
	// reason, if set, is why the volume is to be unpublished from this ID once no object asks for anything.
	reason Reason
	// unconfirmed is an object whose status write had no response after a publish, so it may have said attached.
	unconfirmed types.UID
	failures    int       // how many unpublishes have failed in a row
	latePublish time.Time // when a publish last ended without a final response
	repeats     repeats   // the follow-ups of the last unpublish
	repeatFor   Reason
}

// node returns the memory of a node ID, which it adds if there is none.
func (m *Memory) node(id string) *node {
	i := slices.IndexFunc(m.nodes, func(n *node) bool { return n.id == id })
	if i < 0 {
		i = len(m.nodes)
		m.nodes = append(m.nodes, &node{id: id})
	}
	return m.nodes[i]
}

// Observe notes the object that now has the name, or none. term is the present one, or zero. It returns
// the node IDs that it gives up on, of which the object records none.
//
//  1. The life of an object ends when it is gone, or is terminating without the finalizer. Unless there
//     is a reason to unpublish it, its volume is given up on: an operator may have taken over.
//  2. A wanted object that says attached ends every reason to unpublish. So does a new term, since another
//     leader may have attached the volume in between.
//  3. An uncertain object that another process has left may have that process's call still on its way.
func (m *Memory) Observe(o Object, term uint64, now time.Time) (givenUp []string) {
	replaced := o.UID != m.last.UID
	newTerm := term != 0 && m.term != 0 && term != m.term
	inherited := replaced || newTerm
	if newTerm {
		givenUp = m.Pending()
		m.GiveUp(givenUp)
		for _, n := range m.nodes {
			n.repeats = nil
		}
	}
	if replaced {
		givenUp = append(givenUp, m.end(m.last, now)...)
		m.earlierIDsTook = 0
	}
	if replaced || o.Terminating || !o.Finalizer {
		m.republish = nil
	}
	if inherited {
		m.handedOver = o.detaching()
	}
	m.last, m.term = o, cmp.Or(term, m.term)
	if o.Wanted() && m.Ended(o.UID) { // it is back, as after a restore of etcd
		m.ended = ""
	}
	switch {
	case o.UID == "", m.Ended(o.UID):
		return givenUp
	case o.Terminating && !o.Finalizer:
		return append(givenUp, m.end(o, now)...)
	}
	if o.WasAttached {
		m.attached = o.UID
	}
	if o.Wanted() && o.Attached {
		pending := m.Pending()
		m.GiveUp(pending)
		givenUp = append(givenUp, pending...)
	}
	if inherited && !o.isPublished() && (o.Finalizer || o.Attached) {
		m.assumeLateCall(o, now)
	}
	return slices.DeleteFunc(givenUp, func(id string) bool { return slices.Contains(o.NodeIDs, id) })
}

// end ends an object's life, and returns its node IDs that there is no reason to unpublish from.
func (m *Memory) end(o Object, now time.Time) (givenUp []string) {
	if !o.Finalizer && len(o.NodeIDs) == 0 || m.Ended(o.UID) {
		return nil
	}
	m.ended, m.outcome = o.UID, toUnpublish
	m.keepUntil = now.Add(lateWindow)
	saysDetached := o.Terminating && !o.Finalizer && !o.Attached
	if saysDetached || m.handedOver && !o.DetachError {
		return nil
	}
	for _, id := range o.NodeIDs {
		if m.node(id).reason == "" {
			givenUp = append(givenUp, id)
			m.outcome = leftAttached
		}
	}
	return givenUp
}

// An Event is a watch's delete event, which has the object as it was when the server removed it.
type Event struct {
	Object Object
	// Reordered says that a later object of the same name has been observed.
	Reordered bool
	// Missed says that the event came while another process may have been the leader, and acted on it.
	Missed bool
	// Unshared says that no other process was the leader when the object was removed.
	Unshared bool
}

// Deleted notes a delete event. It returns the node IDs that it gives up on.
//
//  1. With the finalizer and no deletionTimestamp, a delete has raced the finalizer. That is a request
//     to detach, unless a later object has said attached.
//  2. With a deletionTimestamp, the object has asked to detach, so no publish of it can be in use. If
//     neither this process nor another leader has removed the finalizer, an operator has.
//  3. With neither, an operator has taken over.
func (m *Memory) Deleted(e Event, term uint64, now time.Time) (givenUp []string) {
	o := e.Object
	raced := o.Finalizer && !o.Terminating
	switch {
	case e.Reordered && m.attached != "" && m.attached != o.UID:
		return nil
	case o.Terminating:
		for _, n := range m.nodes {
			if n.unconfirmed == o.UID {
				n.reason = Terminating
			}
		}
		switch {
		case m.Ended(o.UID) && m.outcome == detached:
			m.keepUntil = time.Time{}
		case e.Unshared && !e.Reordered && !m.Ended(o.UID):
			givenUp = m.Observe(o, term, now)
			m.handedOver = false
		}
	case m.Ended(o.UID) && (m.outcome == toUnpublish && !o.Attached || m.outcome == leftAttached && !raced):
		return nil // it says nothing new
	case !e.Reordered:
		givenUp = m.Observe(o, term, now)
	}
	if raced {
		m.attached = ""
		for _, id := range o.NodeIDs {
			m.node(id).reason = Vanished
			if e.Missed {
				m.node(id).failures = 1 // so that it counts as a repeat
			}
		}
	}
	if m.last.UID == o.UID {
		givenUp = append(givenUp, m.Observe(Object{}, term, now)...)
	}
	return givenUp
}

// Detached notes that the unpublishes for the object are over. Those from the later node IDs are left over.
func (m *Memory) Detached(later []string, now time.Time) {
	m.ended, m.outcome = m.last.UID, detached
	m.keepUntil = now.Add(lateWindow)
	m.attached = ""
	for _, id := range later {
		m.node(id).reason = Terminating
	}
}

// GiveUp ends the reason to unpublish from some node IDs.
func (m *Memory) GiveUp(nodeIDs []string) {
	for _, id := range nodeIDs {
		n := m.node(id)
		n.reason, n.unconfirmed, n.failures = "", "", 0
	}
}

// Pending returns the node IDs that the volume may be on, though no object may record them.
func (m *Memory) Pending() (nodeIDs []string) {
	for _, n := range m.nodes {
		if n.reason != "" || n.unconfirmed != "" {
			nodeIDs = append(nodeIDs, n.id)
		}
	}
	return nodeIDs
}

// Last returns the object that was last observed, unless its life has ended.
func (m *Memory) Last() Object {
	if m.Ended(m.last.UID) {
		return Object{}
	}
	return m.last
}

// Ended reports whether an object's life is known to be over.
func (m *Memory) Ended(uid types.UID) bool { return uid != "" && uid == m.ended }

// WasAttached reports whether an object has said attached since anyone asked to detach.
func (m *Memory) WasAttached() bool { return m.attached != "" }
