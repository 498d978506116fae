// Package backend is a pretend storage array for the example driver. It can run in another process
// than the driver, which lets a test inspect, delay and fail it, and kill the driver.
package backend

import (
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The operations.
const (
	Create    = "create"
	Delete    = "delete"
	Get       = "get"
	Publish   = "publish"
	Unpublish = "unpublish"
	Expand    = "expand"
	Modify    = "modify"
	List      = "list"
)

// A Call is one operation. An unpublish with no node ID is from every node.
// The array refuses a call that arrives after its deadline.
type Call struct {
	Op, Volume, NodeID  string
	Size                int64
	Parameters, Secrets map[string]string
	Sent, Deadline      time.Time
}

// A Volume is the array's state of one volume.
type Volume struct {
	NodeIDs    []string
	Size       int64
	Parameters map[string]string
}

// A Hook intercepts a call: it may wait, call apply, and return any error.
type Hook func(call Call, apply func()) error

// An Array holds volumes. The zero value is ready.
type Array struct {
	// Nodes, if set, is the IDs of the nodes that exist, and a volume must then be created before it is
	// used. Otherwise any ID names a node or a volume.
	Nodes []string

	mu      sync.Mutex
	volumes map[string]Volume
	busy    map[string]bool
	calls   map[string]int
	hook    Hook
}

// SetHook sets the hook for later calls. Nil applies them at once.
func (a *Array) SetHook(hook Hook) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hook = hook
}

// Calls returns how many calls of an operation have arrived.
func (a *Array) Calls(op string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.calls[op]
}

// Volume returns one volume.
func (a *Array) Volume(id string) Volume {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.volumes[id]
}

// Volumes returns every volume that has been used.
func (a *Array) Volumes() map[string]Volume {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.volumes)
}

// Do runs a call and returns the volumes that it concerns. As CSI asks, a volume takes one
// operation at a time, and one whose caller has timed out still counts.
func (a *Array) Do(call Call) (map[string]Volume, error) {
	if call.Op == List {
		return a.Volumes(), nil
	}
	hook, err := a.admit(call)
	if err != nil {
		return nil, err
	}
	if hook == nil {
		a.apply(call)
	} else {
		err = hook(call, func() { a.apply(call) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.busy, call.Volume)
	return map[string]Volume{call.Volume: a.volumes[call.Volume]}, err
}

func (a *Array) admit(call Call) (Hook, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.volumes == nil {
		a.volumes, a.busy, a.calls = map[string]Volume{}, map[string]bool{}, map[string]int{}
	}
	a.calls[call.Op]++
	_, exists := a.volumes[call.Volume]
	switch {
	case a.Nodes != nil && !exists && call.Op != Create && call.Op != Delete && call.Op != Unpublish:
		return nil, status.Error(codes.NotFound, "no such volume")
	case a.Nodes != nil && call.Op == Publish && !slices.Contains(a.Nodes, call.NodeID):
		return nil, status.Error(codes.NotFound, "no such node")
	case !call.Deadline.IsZero() && time.Now().After(call.Deadline):
		return nil, status.Error(codes.DeadlineExceeded, "the call came too late")
	case a.busy[call.Volume]:
		return nil, status.Error(codes.Aborted, "another operation on the volume is under way")
	}
	a.busy[call.Volume] = true
	return a.hook, nil
}

func (a *Array) apply(call Call) {
	a.mu.Lock()
	defer a.mu.Unlock()
	v, exists := a.volumes[call.Volume]
	others := slices.DeleteFunc(slices.Clone(v.NodeIDs), func(id string) bool {
		return id == call.NodeID || call.NodeID == ""
	})
	switch call.Op {
	case Create:
		if !exists {
			v = Volume{Size: call.Size, Parameters: call.Parameters}
		}
	case Delete:
		delete(a.volumes, call.Volume)
		return
	case Publish:
		v.NodeIDs = append(others, call.NodeID)
	case Unpublish:
		if !exists {
			return
		}
		v.NodeIDs = others
	case Expand:
		v.Size = max(v.Size, call.Size)
	case Modify:
		v.Parameters = call.Parameters
	}
	a.volumes[call.Volume] = v
}
