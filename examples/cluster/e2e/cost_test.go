package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

// A cost is what a sidecar spent on one operation for a number of volumes.
type cost struct {
	operation string
	traffic
	wall  time.Duration
	ready []time.Duration // when each volume was done
}

// traffic counts the requests to the API server, other than for Leases and Events, and the calls to the backend.
type traffic struct {
	requests byMethod
	calls    int
}

type byMethod = map[string]int

// idle starts the driver and a sidecar, and returns once the sidecar's informers are watching.
func (s *site) idle(sidecar string, informers int, flags []string) *process {
	s.run("driver")
	proc := s.run(sidecar, flags...)
	if sidecar == "resizer" && s.old {
		eventually(s.t, "the log to say why", func() bool {
			return len(proc.logged("Volume modification is off", "does not serve")) > 0
		})
	}
	s.awaitInformers(sidecar, informers)
	return proc
}

func (s *site) awaitInformers(sidecar string, informers int) {
	proxy := s.proxies[sidecar]
	eventually(s.t, "the informers", func() bool { return proxy.watched() >= informers })
	proxy.taken()
}

// measure calls ask for each volume, and waits until the watch has shown each as done. op is the
// backend's name for the operation.
func (s *site) measure(sidecar, operation, op string, count int, events watch.Interface, ask func(name string), done func(watch.Event) bool) cost {
	defer events.Stop()
	callsBefore := s.array.Calls(op)
	start := time.Now()
	finished := make(chan []time.Duration, 1)
	go func() { finished <- seeDone(events, count, done) }()
	inParallel(s.t, count, func(i int) { ask(fmt.Sprint("v", i)) })
	ready := <-finished
	require.Len(s.t, ready, count, "the watch ended before the %s did", operation)
	return cost{
		operation: operation,
		traffic:   traffic{requests: s.proxies[sidecar].taken(), calls: s.array.Calls(op) - callsBefore},
		wall:      time.Since(start),
		ready:     ready,
	}
}

// seeDone reads events until count objects have been done, or the watch ends. It returns how long each took.
func seeDone(events watch.Interface, count int, done func(watch.Event) bool) (took []time.Duration) {
	start := time.Now()
	seen := map[string]bool{}
	for event := range events.ResultChan() {
		if obj, ok := event.Object.(metav1.Object); ok && done(event) && !seen[obj.GetName()] {
			seen[obj.GetName()] = true
			took = append(took, time.Since(start))
		}
		if len(took) == count {
			break
		}
	}
	return took
}

// follow watches from now on for ten minutes, even if the server drops the watch for being slow.
func follow[L metav1.ListInterface](t testing.TB, client preconditions.ListWatcher[L]) watch.Interface {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	t.Cleanup(cancel)
	now := fixture.Must(client.List(ctx, metav1.ListOptions{Limit: 1})).GetResourceVersion()
	watcher := &cache.ListWatch{WatchFuncWithContext: client.Watch}
	return fixture.Must(watchtools.NewRetryWatcherWithContext(ctx, now, watcher))
}

func (s *site) measureAttach(operation string, count int) cost {
	vas := s.admin.StorageV1().VolumeAttachments()
	return s.measure("attacher", operation, backend.Publish, count, follow(s.t, vas),
		func(name string) { s.ask(name, "a") }, isAttached)
}

func isAttached(e watch.Event) bool {
	return attach.StateOf(e.Object.(*storagev1.VolumeAttachment)) == attach.Attached
}

func (s *site) measureDetach(count int) cost {
	vas := s.admin.StorageV1().VolumeAttachments()
	return s.measure("attacher", "detach", backend.Unpublish, count, follow(s.t, vas),
		func(name string) { fixture.Delete(vas, attach.Name(fixture.Driver, name, "a")) },
		func(e watch.Event) bool { return e.Type == watch.Deleted })
}

func (s *site) measureExpand(count int) cost {
	expanded := func(status corev1.PersistentVolumeClaimStatus) bool {
		return status.Capacity.Storage().Value() == 2<<30
	}
	return s.measureResize(backend.Expand, count, fixture.RequestSize("2Gi"), expanded)
}

func (s *site) measureResize(op string, count int, patch string, done func(corev1.PersistentVolumeClaimStatus) bool) cost {
	pvcs := s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	return s.measure("resizer", op, op, count, follow(s.t, pvcs),
		func(name string) { fixture.Patch(pvcs, name, patch) },
		func(e watch.Event) bool { return done(e.Object.(*corev1.PersistentVolumeClaim).Status) })
}

// resizerInformers is how many kinds the resizer watches.
func (p *plane) resizerInformers() int {
	if p.old {
		return 3
	}
	return 4
}

func (p *plane) withVolumes(count int) *site {
	p.addNode("a")
	inParallel(p.t, count, func(i int) { fixture.Volume(p.admin, fmt.Sprint("v", i)) })
	return p.newSite(p.t)
}

func attachCosts(s *site, flags []string) []cost {
	s.idle("attacher", 3, flags)
	return []cost{s.measureAttach("attach", 100), s.measureDetach(100), s.measureAttach("reattach", 100)}
}

func resizeCosts(t testing.TB, flags []string) []cost {
	s := startPlane(t).newSite(t)
	inParallel(t, 100, func(i int) { fixture.BoundPVC(s.admin, fmt.Sprint("v", i)) })
	if !s.old {
		s.addClass("gold")
	}
	s.idle("resizer", s.resizerInformers(), flags)
	costs := []cost{s.measureExpand(100)}
	if !s.old {
		modified := func(status corev1.PersistentVolumeClaimStatus) bool {
			return status.CurrentVolumeAttributesClassName != nil
		}
		costs = append(costs, s.measureResize(backend.Modify, 100, fixture.RequestClass("gold"), modified))
	}
	return costs
}

func TestAttachCost(t *testing.T) {
	t.Parallel()
	for _, row := range []struct {
		name   string
		flags  []string
		detach byMethod
	}{
		{
			name:   "under leader election",
			flags:  append([]string{"--leader-election"}, unlimited...),
			detach: byMethod{"PATCH": 100},
		},
		{
			name:   "without it",
			flags:  unlimited,
			detach: byMethod{"GET": 100, "PATCH": 100},
		},
	} {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			costs := attachCosts(startPlane(t).withVolumes(100), row.flags)
			assert.Equal(t, traffic{requests: byMethod{"PATCH": 300}, calls: 100}, costs[0].traffic, "attach")
			assert.Equal(t, traffic{requests: row.detach, calls: 100}, costs[1].traffic, "detach")
			assert.Equal(t, traffic{requests: byMethod{"PATCH": 200}, calls: 100}, costs[2].traffic, "reattach")
		})
	}
}

func TestAVolumeIsReleasedInOneRequest(t *testing.T) {
	s := startPlane(t).newSite(t)
	pvs := s.admin.CoreV1().PersistentVolumes()
	inParallel(t, 1500, func(i int) {
		va := fixture.NewAttachment(fmt.Sprint("other", i), "other", "a")
		va.Spec.Attacher = "other.example.com"
		fixture.Must(s.admin.StorageV1().VolumeAttachments().Create(t.Context(), va, metav1.CreateOptions{}))
	})
	s.idle("attacher", 3, unlimited)
	for i := range 20 {
		name := fixture.Volume(s.admin, fmt.Sprint("v", i), fixture.Finalizer).Name
		fixture.Delete(pvs, name)
		released := func() bool { return !attach.NeedsRelease(fixture.Get(pvs, name), fixture.Driver) }
		eventually(t, "the release", released)
	}
	assert.Equal(t, map[string]int{"PATCH": 20}, s.proxies["attacher"].taken())
}

func TestResizeCost(t *testing.T) {
	for _, c := range resizeCosts(t, unlimited) {
		assert.Equal(t, traffic{requests: byMethod{"PATCH": 300}, calls: 100}, c.traffic, c.operation)
	}
}
