package attach

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// ErrInUse is wrapped by the error of an attach that another node is in the way of, of a detach whose node still
// has the volume mounted, and of either while another operation is running on that Attachment. Try again later.
var ErrInUse = errors.New("the volume is in use")

// An Attachment is one volume on one node.
type Attachment struct{ Handle, Node string }

// A Tracker stands in for Kubernetes' attach/detach controller, and cannot share a Node with it: each
// rewrites the other's entries in status.volumesAttached. Get one from [LoadTracker]. It is safe for concurrent use.
//
// It records each of one driver's attachments as [Attached], [Uncertain] or [Detached]. An uncertain one is
// never listed on its Node, and keeps a single-node volume from other nodes. Call [Tracker.Attach] for it if it
// is wanted, and [Tracker.Detach] if it is not.
type Tracker struct {
	driver   string
	reporter [256]chan struct{} // locks for the Nodes, by a hash of the name

	mu      sync.Mutex
	byNode  map[string]map[string]State // by handle; none is Detached
	nodesOf map[string]int              // how many nodes each volume may be on
	busy    sets.Set[Attachment]
}

func newTracker(driver string) *Tracker {
	t := &Tracker{driver: driver, busy: sets.New[Attachment]()}
	t.byNode = map[string]map[string]State{}
	t.nodesOf = map[string]int{}
	for i := range t.reporter {
		t.reporter[i] = make(chan struct{}, 1)
	}
	return t
}

// State returns Attached, Uncertain or Detached.
func (t *Tracker) State(at Attachment) State {
	t.mu.Lock()
	defer t.mu.Unlock()
	if state, ok := t.byNode[at.Node][at.Handle]; ok {
		return state
	}
	return Detached
}

// Attachments returns those that are attached or uncertain, in order of node and handle.
func (t *Tracker) Attachments() (all []Attachment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(t.byNode)) {
		for _, handle := range slices.Sorted(maps.Keys(t.byNode[node])) {
			all = append(all, Attachment{Handle: handle, Node: node})
		}
	}
	return all
}

// lock begins the one operation that an attachment may have at a time.
func (t *Tracker) lock(at Attachment) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy.Has(at) {
		return fmt.Errorf("%w: another operation is running for %q on %q", ErrInUse, at.Handle, at.Node)
	}
	t.busy.Insert(at)
	return nil
}

func (t *Tracker) unlock(at Attachment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busy.Delete(at)
}

// reserve makes an attachment uncertain, unless its volume may be on another node and cannot be on both.
func (t *Tracker) reserve(at Attachment, multiNode bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	elsewhere := t.nodesOf[at.Handle]
	if _, here := t.byNode[at.Node][at.Handle]; here {
		elsewhere--
	}
	if elsewhere > 0 && !multiNode {
		return fmt.Errorf("attach %q to %q: %w: it may be attached to another node", at.Handle, at.Node, ErrInUse)
	}
	t.store(at, Uncertain)
	return nil
}

func (t *Tracker) set(at Attachment, state State) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.store(at, state)
}

// store is set for a caller that holds t.mu.
func (t *Tracker) store(at Attachment, state State) {
	if _, tracked := t.byNode[at.Node][at.Handle]; !tracked {
		t.nodesOf[at.Handle]++
	}
	if t.byNode[at.Node] == nil {
		t.byNode[at.Node] = map[string]State{}
	}
	t.byNode[at.Node][at.Handle] = state
	if state == Detached {
		delete(t.byNode[at.Node], at.Handle)
		t.nodesOf[at.Handle]--
	}
	if len(t.byNode[at.Node]) == 0 {
		delete(t.byNode, at.Node)
	}
	if t.nodesOf[at.Handle] == 0 {
		delete(t.nodesOf, at.Handle)
	}
}
