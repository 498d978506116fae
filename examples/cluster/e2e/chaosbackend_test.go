package e2e

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// The two faults that put a volume's state beyond the reach of any record in the API.
const (
	tooLate     = "a call that landed after the driver's timeout"
	lostHistory = "a restore of etcd"
)

// truth is what the backend and the machines know, and the API may not. It checks every call, and refuses none
// for being unsafe.
type truth struct {
	*chaos

	mu        sync.Mutex
	mounts    map[placement]*mount
	landed    map[placement]backend.Call // the last publish or unpublish
	since     map[placement]time.Time    // when the volume came there
	strays    map[placement]string       // the fault for which no record has it
	destroyed map[string]time.Time       // by machine, when the backend will have learnt of it
	jammed    map[string]bool            // the volumes for which every call fails
	restored  time.Time                  // a call from before then was authorized by what etcd has lost
}

// A placement is a volume on a machine.
type placement struct{ volume, machine string }

// A mount is a volume that a Pod is writing to.
type mount struct {
	attachment types.UID // of the VolumeAttachment that the kubelet went by
	// until is when the Pod stops, if it was deleted by force.
	until time.Time
	// abandoned says that an operator has removed that VolumeAttachment, which is no request to detach.
	abandoned bool
}

func newTruth(c *chaos) *truth {
	return &truth{
		chaos:     c,
		mounts:    map[placement]*mount{},
		landed:    map[placement]backend.Call{},
		since:     map[placement]time.Time{},
		strays:    map[placement]string{},
		destroyed: map[string]time.Time{},
		jammed:    map[string]bool{},
	}
}

func (t *truth) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

func (t *truth) has(at placement) bool {
	return slices.Contains(t.array.Volume(at.volume).NodeIDs, at.machine)
}

// hook returns the array's hook, for a driver with a timeout. It injects each fault for which happens is true.
func (t *truth) hook(timeout time.Duration, happens func(fault string, oneIn int) bool) backend.Hook {
	return func(call backend.Call, apply func()) error {
		if call.Deadline.IsZero() { // the test's own
			apply()
			return nil
		}
		switch call.Op {
		case backend.Get:
			t.checkAdmission(call)
			return nil
		case backend.Unpublish:
			t.checkUnpublish(call)
		}
		limit := call.Sent.Add(timeout)
		landIn := func(delay time.Duration) {
			t.after(delay, func() { _ = t.land(call, apply, time.Now().After(limit)) }) // nobody is listening
		}
		switch {
		case happens("call failed", 25):
			code := []codes.Code{codes.Internal, codes.Unavailable, codes.NotFound}[t.random.below(3)]
			return status.Error(code, "injected")
		case happens("call was slow", 50): // and the array takes no other call for the volume meanwhile
			time.Sleep(time.Until(limit) + 200*time.Millisecond)
		case call.NodeID != "" && happens("call finished after its caller had gone", 15):
			delay := t.random.duration(time.Until(limit))
			landIn(delay)
			time.Sleep(min(t.random.duration(delay), time.Until(call.Deadline)))
			return status.Error(codes.Unavailable, "injected")
		case call.NodeID != "" && happens("call landed after the driver's timeout", 50):
			landIn(time.Until(limit) + t.random.duration(4*time.Second))
			time.Sleep(min(time.Until(limit), time.Until(call.Deadline)))
			return status.Error(codes.DeadlineExceeded, "injected")
		}
		if err := t.land(call, apply, false); err != nil {
			return err
		}
		if happens("call's reply lost", 25) {
			return status.Error(codes.Unavailable, "injected")
		}
		return nil
	}
}

// checkUnpublish fails the test for an unpublish of a volume that is wanted. The array takes no other
// call for the volume meanwhile, so no attach can succeed between the call's arrival and this read.
func (t *truth) checkUnpublish(call backend.Call) {
	at := placement{volume: call.Volume, machine: call.NodeID}
	var va *storagev1.VolumeAttachment
	t.insist(func(ctx context.Context) (err error) {
		name := attach.Name(fixture.Driver, at.volume, nodeOf(at.machine))
		va, err = fixture.Live(ctx, t.admin.StorageV1().VolumeAttachments())(name)
		if err != nil {
			va = nil
		}
		return client.IgnoreNotFound(err)
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.mounts[at]
	switch {
	case va != nil && va.DeletionTimestamp != nil: // a request to detach
	case call.Sent.Before(t.restored): // as the next read may be of an older object
	case attach.StateOf(va) == attach.Attached && machineOf(publishedTo(va)) == at.machine:
		t.violation(at, "", "unpublished while its VolumeAttachment says that it is attached")
	case m == nil || !t.has(at):
	case va != nil && va.UID == m.attachment:
		t.violation(at, "", "unpublished while it is mounted and its VolumeAttachment wants it")
	case m.abandoned:
		t.violation(at, "", "unpublished while it is mounted, after an operator removed its VolumeAttachment")
	}
}

// checkAdmission fails the test if the ledger has let a publish through while another machine has the volume. The
// driver's own look at the array stops that publish, which must not hide a fault of the ledger.
func (t *truth) checkAdmission(call backend.Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := placement{volume: call.Volume, machine: call.NodeID}
	for _, machine := range t.array.Volume(at.volume).NodeIDs {
		if !t.has(at) && t.strays[placement{volume: at.volume, machine: machine}] == "" && call.Sent.After(t.restored) {
			t.violation(at, "", "admitted by the ledger while it is on "+machine)
		}
	}
}

// violation fails the test, unless its cause is tooLate or lostHistory. Such a one is counted, and must have
// been repaired or reported when the round has settled.
func (t *truth) violation(at placement, cause, what string) {
	if cause == "" {
		t.t.Errorf("%v is %s\n%s", at, what, t.journal.of(at.volume))
		return
	}
	t.harms.add(what + ", through " + cause)
}

// publishedTo returns the node ID of va's last publish, from whichever annotation an operator has left alone.
func publishedTo(va *storagev1.VolumeAttachment) string {
	nodeID := va.Annotations[nodeIDAnnotation]
	_, others := attach.RecordedPublish(va)
	if len(others) > 0 && (nodeID == "" || strings.HasSuffix(nodeID, mistypedMachine)) {
		return others[len(others)-1]
	}
	return nodeID
}

// land applies a call, unless the volume is jammed or the machine is no more.
func (t *truth) land(call backend.Call, apply func(), late bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	learnt, destroyed := t.destroyed[call.NodeID]
	switch {
	case t.jammed[call.Volume]:
		return status.Error(codes.Internal, "the volume is jammed")
	case destroyed && time.Now().Before(learnt):
		return status.Error(codes.Internal, "the machine does not answer")
	case destroyed && call.Op == backend.Publish:
		return status.Error(codes.NotFound, "no such machine")
	}
	var cause string
	if late {
		cause = tooLate
	} else if call.Sent.Before(t.restored) {
		cause = lostHistory
	}
	t.journal.add(call.Volume, "%s %s lands after %v %s", call.Op, call.NodeID, time.Since(call.Sent), cause)
	if call.NodeID != "" {
		t.checkLanding(call, cause)
	}
	if changes(call, t.array.Volume(call.Volume)) {
		t.operations.add(call.Op)
	}
	apply()
	return nil
}

// checkLanding checks a publish or an unpublish that is about to take effect.
func (t *truth) checkLanding(call backend.Call, cause string) {
	at := placement{volume: call.Volume, machine: call.NodeID}
	last := t.landed[at]
	reordered := last.Sent.After(call.Sent)
	if !reordered {
		t.landed[at] = call
	}
	publishes := call.Op == backend.Publish
	if reordered && last.Op != call.Op && publishes != t.has(at) {
		t.violation(at, cause, call.Op+"ed after the opposite call that was sent later")
	}
	if !publishes || cause == "" {
		delete(t.strays, at)
	}
	if !publishes || t.has(at) {
		return
	}
	t.since[at] = time.Now()
	if cause != "" {
		t.strays[at] = cause
	}
	for _, machine := range t.array.Volume(at.volume).NodeIDs {
		if other := (placement{volume: at.volume, machine: machine}); t.since[other].After(call.Sent) {
			cause = cmp.Or(cause, t.strays[other]) // it came after the driver had looked
		}
		t.violation(at, cause, "published to a second machine")
	}
}

// changes reports whether a call does something, and is not an idempotent repeat.
func changes(call backend.Call, before backend.Volume) bool {
	switch call.Op {
	case backend.Publish:
		return !slices.Contains(before.NodeIDs, call.NodeID)
	case backend.Unpublish:
		return slices.Contains(before.NodeIDs, call.NodeID)
	case backend.Expand:
		return call.Size > before.Size
	default:
		return call.Parameters["tier"] != before.Parameters["tier"]
	}
}

// detachByHand fails while the array has another call for the volume.
func (t *truth) detachByHand(at placement) error {
	_, err := t.array.Do(backend.Call{Op: backend.Unpublish, Volume: at.volume, NodeID: at.machine})
	if err == nil {
		t.journal.add(at.volume, "detached from %s by hand", at.machine)
		delete(t.strays, at)
	}
	return err
}
