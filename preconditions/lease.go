package preconditions

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/stopwatch"
)

// This file has what a Term makes of each request for a Lease, and of its response.

// sending is called before each request. A write may take effect though its response is lost. It returns the
// earliest instant at which another candidate can have seen that write, or an error if it must not be sent.
func (t *Term) sending(name types.NamespacedName, method string, wanted *coordinationv1.Lease) (stopwatch.Instant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.notify()
	t.requests++
	r := t.renewalsOf(name)
	if method == http.MethodGet {
		return stopwatch.Instant{}, nil
	}
	next := tenureOf(wanted)
	switch {
	case method != http.MethodPut:
	case next.holder == "" && name == t.lease && t.held == nil:
		return stopwatch.Instant{}, fmt.Errorf("not releasing the Lease %s: this process no longer holds it", name)
	case next.holder == "" && r.otherHolder() != "":
		return stopwatch.Instant{}, fmt.Errorf("not releasing the Lease %s: another process holds it", name)
	case next.holder != "" && next.holder == r.otherHolder():
		const text = "not renewing the Lease %s: another process holds it under the same identity, %q"
		return stopwatch.Instant{}, fmt.Errorf(text, name, next.holder)
	}
	if name == t.lease && t.held != nil && (next.holder != t.held.holder || next.duration < t.held.duration) {
		t.held = nil
	}
	r.sending(renewTime(wanted))
	if second := renewTime(wanted).Unix(); second != t.second {
		t.second = second
		t.firstSent = stopwatch.Now()
	}
	return t.firstSent, nil
}

// acquired notes the response to a write that made or kept this process the holder. The Lease is at
// least as old as age.
func (t *Term) acquired(name types.NamespacedName, lease *coordinationv1.Lease, sent stopwatch.Instant, age time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.notify()
	if t.count > 0 && name != t.lease {
		t.misused = fmt.Errorf("one Term has seen writes of the Leases %s and %s: wrap only the elector's config",
			t.lease, name)
		return
	}
	t.renewalsOf(name).saw(lease)
	next := tenureOf(lease)
	next.renewed = sent
	if t.held.continuesIn(next) {
		next.begins = t.held.begins
	} else {
		next.begins = time.Now().Add(next.duration - age)
		t.count++
	}
	t.lease = name
	t.held = next
}

// saw notes any other response. For a Lease that is gone, pass an empty one.
func (t *Term) saw(name types.NamespacedName, lease *coordinationv1.Lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.notify()
	r := t.renewalsOf(name)
	r.saw(lease)
	if name == t.lease && (!r.ours || !t.held.continuesIn(tenureOf(lease))) {
		t.held = nil
	}
}

func (t *Term) renewalsOf(name types.NamespacedName) *renewals {
	if t.renewals == nil {
		t.renewals = map[types.NamespacedName]*renewals{}
	}
	if t.renewals[name] == nil {
		t.renewals[name] = &renewals{}
	}
	return t.renewals[name]
}

// renewals tells this process's renewals of one Lease from those of another under the same identity, such
// as a second Pod on the host's network. They differ only in renewTime, which counts microseconds.
type renewals struct {
	unconfirmed []time.Time // the renewTime of each write since the Lease last changed

	// The latest renewal that a response has shown.
	renewTime time.Time
	ours      bool
	holder    string
	expires   time.Time
}

func (r *renewals) sending(renewTime time.Time) {
	const most = 100 // one that is forgotten passes for another's, which only ends the term
	r.unconfirmed = append(r.unconfirmed[max(0, len(r.unconfirmed)-most):], renewTime)
}

func (r *renewals) saw(lease *coordinationv1.Lease) {
	seen, tenure := renewTime(lease), tenureOf(lease)
	if !seen.Equal(r.renewTime) {
		r.ours = slices.ContainsFunc(r.unconfirmed, seen.Equal)
		r.unconfirmed = nil
		r.renewTime = seen
		r.expires = time.Now().Add(tenure.duration)
	}
	r.holder = tenure.holder
}

// otherHolder returns the identity under which another process may hold the Lease, or "".
func (r *renewals) otherHolder() string {
	if r.ours || !time.Now().Before(r.expires) {
		return ""
	}
	return r.holder
}

func renewTime(lease *coordinationv1.Lease) time.Time {
	return ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
}
