package resize_test

import (
	"context"
	"errors"
	"fmt"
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

// A stage is one claim, two resizers, a kubelet, a user and a backend. Sizes are in Gi.
type stage struct {
	first, second int64 // the user's requests
	most          int64 // what the backend can give
	old           bool  // Kubernetes 1.29
	extraRuns     int
	noDeadlines   bool
	answersOnce   bool // the driver asks for a node step only when it grows the disk

	admin kubernetes.Interface
	now   memory
}

type memory struct {
	disk, fileSystem int64
	running          int64     // the size of a call that timed out, until the driver has answered another
	sending          [2]string // each resizer's call that has not arrived
	pvWas, claimWas  int64
}

func gi(q *resource.Quantity) int64 { return q.Value() >> 30 }

func (s *stage) objects() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	return fixture.Get(s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), "data"), fixture.Get(s.admin.CoreV1().PersistentVolumes(), "data")
}

// expand is the driver. It forgets the node step as soon as the volume has recorded the size.
// A deadline is modelled by its purpose: a call fails if a later one is answered before it arrives.
func (s *stage) expand(ctx context.Context, i int, size resource.Quantity) (nodeStep bool, err error) {
	mine, other := &s.now.sending[i], &s.now.sending[1-i]
	if *mine = "latest"; *other == "latest" {
		*other = "earlier"
	}
	defer func() { *mine = "" }()
	nodeStep, err = explore.Call(ctx, "expand to "+size.String(), func() (bool, error) {
		if *mine == "expired" {
			return false, context.DeadlineExceeded
		}
		if s.now.running = 0; *other == "earlier" && !s.noDeadlines {
			*other = "expired"
		}
		if gi(&size) > s.most {
			return false, fixture.StatusError(drivererr.OutOfRange)
		}
		_, pv := s.objects()
		nodeStep := gi(&size) > s.now.disk || !s.answersOnce && gi(&size) > gi(pv.Spec.Capacity.Storage())
		s.now.disk = max(s.now.disk, gi(&size))
		return nodeStep, nil
	})
	if err != nil && drivererr.CodeOf(err) == drivererr.None && *mine != "expired" {
		s.now.running = gi(&size)
	}
	return nodeStep, err
}

// pass reads the claim from a cache, then the volume, and acts.
func pass(volumeVersion string, act func(context.Context, kubernetes.Interface, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) error) func(context.Context, kubernetes.Interface) error {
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
	r := resize.Resizer{Driver: fixture.Driver, Timeout: time.Hour, ExpandVolume: func(ctx context.Context, a resize.Attempt) (resource.Quantity, bool, error) {
		nodeStep, err := s.expand(ctx, i, a.Size)
		return a.Size, nodeStep, err
	}}
	return explore.Actor{Name: fmt.Sprint("resizer ", i), Runs: runs, Run: pass("0", func(ctx context.Context, c kubernetes.Interface, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
		_, err := r.Expand(ctx, c.CoreV1().PersistentVolumeClaims(fixture.Namespace), c.CoreV1().PersistentVolumes(), pvc, pv)
		return err
	})}
}

func (s *stage) kubelet(ctx context.Context, c kubernetes.Interface, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) error {
	_, err := resize.ExpandOnNode(ctx, c.CoreV1().PersistentVolumeClaims(fixture.Namespace), pvc, pv, time.Hour, func(ctx context.Context, size resource.Quantity) error {
		_, err := explore.Call(ctx, "grow the file system to "+size.String(), func() (done bool, _ error) {
			s.now.fileSystem = max(s.now.fileSystem, min(s.now.disk, gi(&size)))
			return true, nil
		})
		return err
	})
	return err
}

func (s *stage) request(size int64) error {
	if pvc, _ := s.objects(); size > gi(pvc.Status.Capacity.Storage()) { // or the server would refuse
		fixture.Patch(s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), "data", fixture.RequestSize(fmt.Sprint(size, "Gi")))
	}
	return nil
}

func (s *stage) invariant() error {
	pvc, pv := s.objects()
	volume, claim, was := gi(pv.Spec.Capacity.Storage()), gi(pvc.Status.Capacity.Storage()), s.now
	s.now.pvWas, s.now.claimWas = volume, claim
	switch {
	case volume < was.pvWas, claim < was.claimWas:
		return errors.New("a capacity fell")
	case !s.old && gi(pvc.Status.AllocatedResources.Storage()) < s.now.running:
		return errors.New("the allocated size is below a call that may be running")
	case claim >= gi(pvc.Spec.Resources.Requests.Storage()) && len(pvc.Status.Conditions)+len(pvc.Status.AllocatedResourceStatuses) > 0:
		return errors.New("a finished claim was reopened")
	case claim > s.now.fileSystem:
		return errors.New("a node step was lost")
	}
	return nil
}

func (s *stage) goal() error {
	pvc, pv := s.objects()
	want := fmt.Sprintf("pv=%dGi claim=%[1]dGi", s.now.disk)
	if got := hazards.Summary(pvc, pv); got != want || s.now.disk < gi(pvc.Spec.Resources.Requests.Storage()) || len(pv.Annotations) > 0 {
		return fmt.Errorf("ended with %s %v over a disk of %d", got, pv.Annotations, s.now.disk)
	}
	return nil
}

func (s stage) scenario(faults int, kinds explore.Fault) explore.Scenario {
	return explore.Scenario{Faults: faults, Kinds: kinds, Setup: func(api *fakeapi.Server) (explore.World, error) {
		s := s
		if s.admin, s.now = api.Client(), (memory{disk: 1, fileSystem: 1}); s.old {
			(*apiserver.Server)(api).DropResizeStatus()
		}
		fixture.BoundClaim(s.admin, "data")
		first := s.resizer(0, 1)
		// Of two resizers that are alike, it makes no difference which suffers the only fault.
		first.Reliable = faults == 1 && s.extraRuns == 0
		return explore.World{
			Actors: []explore.Actor{
				first, s.resizer(1, 1+s.extraRuns),
				{Name: "kubelet", Run: pass("", s.kubelet)},
				{Name: "user", Once: true, Reliable: true, Run: func(ctx context.Context, _ kubernetes.Interface) error {
					return explore.Step(ctx, fmt.Sprint("ask for ", s.second), func() error { return s.request(s.second) })
				}},
			},
			Invariants: []func() error{s.invariant},
			Goals:      []func() error{s.goal},
			State:      func() string { return fmt.Sprint(s.now) },
		}, s.request(s.first)
	}}
}

const allButCrash = explore.Fail | explore.LoseReply | explore.StaleRead

func TestExploreAnImpossibleRequestIsLowered(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 10, second: 3, most: 5}.scenario(fixture.Faults(1), 0))
}

func TestExploreAPossibleRequestIsLowered(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 10, second: 3, most: 10}.scenario(1, fixture.Narrowed(allButCrash, 0)))
}

func TestExploreARequestIsRaised(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 2, second: 3, most: 10}.scenario(1, fixture.Narrowed(allButCrash, 0)))
}

func TestExploreARequestIsRaisedOnAnOldServer(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 2, second: 3, most: 10, old: true}.scenario(1, fixture.Narrowed(allButCrash, 0)))
}

func TestExploreOneResizerOutlivesAWholeExpansionOfTheOther(t *testing.T) {
	t.Parallel()
	explore.Check(t, stage{first: 2, second: 3, most: 10, extraRuns: 1}.scenario(1, fixture.Narrowed(explore.LoseReply, 0)))
}

func TestExploreLimitAnOvertakenCall(t *testing.T) {
	t.Parallel()
	_, err := explore.Run(t.Context(), stage{first: 10, second: 3, most: 5, noDeadlines: true, extraRuns: 1}.scenario(1, 0))
	require.ErrorContains(t, err, "below a call that may be running")
}

func TestExploreLimitADriverThatAsksOnceForTheNodeStep(t *testing.T) {
	t.Parallel()
	_, err := explore.Run(t.Context(), stage{first: 2, second: 2, most: 10, answersOnce: true}.scenario(0, 0))
	require.ErrorContains(t, err, "a node step was lost")
}
