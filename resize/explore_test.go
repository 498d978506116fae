package resize_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/apiserver"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

// A stage is one PVC, two resizers, a kubelet, a user and a backend. Sizes are in Gi.
type stage struct {
	first, second int64 // the user's requests
	most          int64 // what the backend can give
	old           bool  // Kubernetes 1.29
	extraRuns     int
	noDeadlines   bool
	requiresOnce  bool // the driver sets node_expansion_required only when it grows the disk
	waits         bool // for the slow retry of an infeasible size, which otherwise is always due

	admin kubernetes.Interface
	now   memory
}

type memory struct {
	disk, fileSystem int64
	running          int64     // the size of a call that timed out, until the driver has responded to another
	sending          [2]string // each resizer's call that has not arrived
	pvWas, pvcWas    int64
}

func gi(q *resource.Quantity) int64 { return q.Value() >> 30 }

func (s *stage) objects() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	pvc := fixture.Get(s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), "data")
	return pvc, fixture.Get(s.admin.CoreV1().PersistentVolumes(), "data")
}

// expand is the driver. It stops setting node_expansion_required as soon as the PV has recorded the size.
// A deadline is modelled by its purpose: a call fails if a later one returns before it arrives.
func (s *stage) expand(ctx context.Context, i int, size resource.Quantity) (nodeStep bool, err error) {
	mine, other := &s.now.sending[i], &s.now.sending[1-i]
	*mine = "latest"
	if *other == "latest" {
		*other = "earlier"
	}
	defer func() { *mine = "" }()
	nodeStep, err = explore.Call(ctx, "expand to "+size.String(), func() (bool, error) {
		if *mine == "expired" {
			return false, context.DeadlineExceeded
		}
		s.now.running = 0
		if *other == "earlier" && !s.noDeadlines {
			*other = "expired"
		}
		if gi(&size) > s.most {
			return false, fixture.StatusError(drivererr.OutOfRange)
		}
		_, pv := s.objects()
		nodeStep := gi(&size) > s.now.disk || !s.requiresOnce && gi(&size) > gi(pv.Spec.Capacity.Storage())
		s.now.disk = max(s.now.disk, gi(&size))
		return nodeStep, nil
	})
	if err != nil && drivererr.CodeOf(err) == drivererr.None && *mine != "expired" {
		s.now.running = gi(&size)
	}
	return nodeStep, err
}

type reconcileFunc func(context.Context, kubernetes.Interface, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) error

// pass reads the PVC from a cache, then the PV, and acts.
func pass(volumeVersion string, act reconcileFunc) func(context.Context, kubernetes.Interface) error {
	return func(ctx context.Context, c kubernetes.Interface) error {
		pvc, err := fixture.Cached(ctx, c.CoreV1().PersistentVolumeClaims(fixture.Namespace))("data")
		if err != nil {
			return err
		}
		pv, err := c.CoreV1().PersistentVolumes().Get(ctx, "data", metav1.GetOptions{ResourceVersion: volumeVersion})
		if err != nil {
			return err
		}
		return act(ctx, c, pvc, pv)
	}
}

func (s *stage) resizer(i, runs int) explore.Actor {
	expand := func(ctx context.Context, a resize.Attempt) (resource.Quantity, bool, error) {
		nodeStep, err := s.expand(ctx, i, a.Size)
		return a.Size, nodeStep, err
	}
	r := resize.Resizer{Driver: fixture.Driver, Timeout: time.Hour, PrepareExpand: hazards.Prepared(expand)}
	reconcile := func(
		ctx context.Context, c kubernetes.Interface, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
	) error {
		if !s.waits {
			pvc = aged(pvc)
		}
		pvcs := c.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		_, err := r.ReconcileExpansion(ctx, pvcs, c.CoreV1().PersistentVolumes(), pvc, pv)
		return err
	}
	return explore.Actor{Name: fmt.Sprint("resizer ", i), Runs: runs, Run: pass("0", reconcile)}
}

// aged returns pvc as if its conditions had been set long ago. In most of these searches, time stands still.
func aged(pvc *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	pvc = pvc.DeepCopy()
	for i := range pvc.Status.Conditions {
		pvc.Status.Conditions[i].LastProbeTime = metav1.Time{}
		pvc.Status.Conditions[i].LastTransitionTime = metav1.Time{}
	}
	return pvc
}

func (s *stage) kubelet(ctx context.Context, c kubernetes.Interface, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	expand := func(ctx context.Context, size resource.Quantity) error {
		_, err := explore.Call(ctx, "grow the file system to "+size.String(), func() (done bool, _ error) {
			s.now.fileSystem = max(s.now.fileSystem, min(s.now.disk, gi(&size)))
			return true, nil
		})
		return err
	}
	return hazards.ExpandOnNode(ctx, c.CoreV1().PersistentVolumeClaims(fixture.Namespace), pvc, pv, expand)
}

func (s *stage) request(size int64) error {
	if pvc, _ := s.objects(); size > gi(pvc.Status.Capacity.Storage()) { // or the server would refuse
		pvcs := s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		fixture.Patch(pvcs, "data", fixture.RequestSize(fmt.Sprint(size, "Gi")))
	}
	return nil
}

func (s *stage) user(ctx context.Context, _ kubernetes.Interface) error {
	return explore.Step(ctx, fmt.Sprint("ask for ", s.second), func() error { return s.request(s.second) })
}

func (s *stage) invariant() error {
	pvc, pv := s.objects()
	pvSize := gi(pv.Spec.Capacity.Storage())
	pvcSize := gi(pvc.Status.Capacity.Storage())
	underWay := len(pvc.Status.Conditions) > 0 || len(pvc.Status.AllocatedResourceStatuses) > 0
	was := s.now
	s.now.pvWas = pvSize
	s.now.pvcWas = pvcSize
	switch {
	case pvSize < was.pvWas, pvcSize < was.pvcWas:
		return errors.New("a capacity fell")
	case !s.old && gi(pvc.Status.AllocatedResources.Storage()) < s.now.running:
		return errors.New("the allocated size is below a call that may be running")
	case pvcSize >= gi(pvc.Spec.Resources.Requests.Storage()) && underWay:
		return errors.New("a finished PVC was reopened")
	case pvcSize > s.now.fileSystem:
		return errors.New("NodeExpandVolume was skipped")
	}
	return nil
}

func (s *stage) goal() error {
	pvc, pv := s.objects()
	want := hazards.Sized(fmt.Sprint(s.now.disk, "Gi"))
	got := hazards.ResizeStateOf(pvc, pv)
	tooSmall := s.now.disk < gi(pvc.Spec.Resources.Requests.Storage())
	if !reflect.DeepEqual(got, want) || tooSmall || len(pv.Annotations) > 0 {
		return fmt.Errorf("ended with %+v %v over a disk of %d", got, pv.Annotations, s.now.disk)
	}
	return nil
}

func (s stage) scenario(faults int, kinds explore.Fault) explore.Scenario {
	return explore.Scenario{Faults: faults, Kinds: kinds, Setup: func(api *fakeapi.Server) (explore.World, error) {
		s := s
		s.admin = api.Client()
		s.now = memory{disk: 1, fileSystem: 1}
		if s.old {
			(*apiserver.Server)(api).DropResizeStatus()
		}
		fixture.BoundPVC(s.admin, "data")
		first := s.resizer(0, 1)
		// Of two resizers that are alike, it makes no difference which suffers the only fault.
		first.Reliable = faults == 1 && s.extraRuns == 0
		return explore.World{
			Actors: []explore.Actor{
				first, s.resizer(1, 1+s.extraRuns),
				{Name: "kubelet", Run: pass("", s.kubelet)},
				{Name: "user", Once: true, Reliable: true, Run: s.user},
			},
			Invariants: []func() error{s.invariant},
			Goals:      []func() error{s.goal},
			State:      func() string { return fmt.Sprint(s.now) },
		}, s.request(s.first)
	}}
}

const (
	allButCrash = explore.Fail | explore.LoseReply | explore.StaleRead
	allButTime  = allButCrash | explore.Crash // a stage models its deadlines itself
	lag         = explore.StaleRead | explore.TimePasses
	noFault     = explore.Crash // since a crash needs a budget
)

func TestExploreAnImpossibleRequestIsLowered(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 10, second: 3, most: 5}.scenario(fixture.Faults(1), allButTime))
}

func TestExploreALowerRequestDoesNotWaitForTheSlowRetry(t *testing.T) {
	t.Parallel()
	s := stage{first: 10, second: 3, most: 5, waits: true}
	explore.Check(t, s.scenario(1, fixture.Narrowed(allButCrash, allButTime)))
}

func TestExploreAPossibleRequestIsLowered(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 10, second: 3, most: 10}.scenario(1, fixture.Narrowed(allButCrash, allButTime)))
}

func TestExploreARequestIsRaised(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 2, second: 3, most: 10}.scenario(1, fixture.Narrowed(allButCrash, allButTime)))
}

func TestExploreARequestIsRaisedOnAnOldServer(t *testing.T) {
	t.Parallel()
	s := stage{first: 2, second: 3, most: 10, old: true}
	explore.Check(t, s.scenario(1, fixture.Narrowed(allButCrash, allButTime)))
}

func TestExploreOneResizerOutlivesAWholeExpansionOfTheOther(t *testing.T) {
	t.Parallel()
	s := stage{first: 2, second: 3, most: 10, extraRuns: 1}
	explore.Check(t, s.scenario(1, fixture.Narrowed(explore.LoseReply, allButTime)))
}

func TestExploreAnExpansionWithLaggingCaches(t *testing.T) {
	t.Parallel()
	scenario := stage{first: 2, second: 3, most: 10, extraRuns: 1, waits: true}.scenario(fixture.Faults(1), lag)
	withTwo := scenario.Setup
	scenario.Setup = func(api *fakeapi.Server) (explore.World, error) {
		w, err := withTwo(api)
		w.Actors = w.Actors[1:] // one resizer, whose caches lack its own writes
		return w, err
	}
	explore.Check(t, scenario)
}

func TestExploreLimitAReorderedCall(t *testing.T) {
	t.Parallel()
	s := stage{first: 10, second: 3, most: 5, noDeadlines: true, extraRuns: 1}
	scenario := s.scenario(1, allButTime)
	scenario.MaxSchedules = 1200 // enough to find it; the rest would only shorten the trace
	_, err := explore.Run(t.Context(), scenario)
	require.ErrorContains(t, err, "below a call that may be running")
}

func TestExploreLimitADriverThatRequiresNodeExpansionOnlyOnce(t *testing.T) {
	t.Parallel()
	_, err := explore.Run(t.Context(), stage{first: 2, second: 2, most: 10, requiresOnce: true}.scenario(0, noFault))
	require.ErrorContains(t, err, "NodeExpandVolume was skipped")
}
