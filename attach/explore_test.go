package attach_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A stage is one volume, one node, two attachers and a backend.
type stage struct {
	// A deadline is modelled by its purpose: the call fails if the other attacher's opposite call
	// reaches the backend between this one's authorization and its own arrival.
	unpublishExpires, publishExpires bool
	// nodeIDChanges makes the attachers read the CSINode through the explorer.
	nodeIDChanges bool
	// oneWatch gives only the second attacher delete events, as if the first were not yet running.
	oneWatch bool

	admin     kubernetes.Interface
	name      string
	pv        *corev1.PersistentVolume
	csiNode   *storagev1.CSINode
	attachers [2]*attach.Attacher
	published [2]bool   // on m0 and m1
	sending   [2]string // each attacher's call that has not arrived

	events    watch.Interface
	deletions []*storagev1.VolumeAttachment
	delivered [2]int // how many of those each attacher has had
	started   [2]bool
}

func (s *stage) set(api *fakeapi.Server) {
	s.admin = api.Client()
	s.name = attach.Name(fixture.Driver, "pv", "node")
	s.pv = fixture.Volume(s.admin, "pv", fixture.Finalizer)
	s.csiNode = fixture.CSINode(s.admin, fixture.Node(s.admin, "node"), "m0")
	fixture.Attachment(s.admin, s.name, "pv", "node")
	s.events = fixture.Must(s.admin.StorageV1().VolumeAttachments().Watch(context.Background(), metav1.ListOptions{}))
}

func (s *stage) call(ctx context.Context, i int, verb, nodeID string) error {
	s.sending[i] = verb + " " + nodeID
	defer func() { s.sending[i] = "" }()
	_, err := explore.Call(ctx, s.sending[i], func() (done bool, _ error) {
		if s.sending[i] == "expired" {
			return false, context.DeadlineExceeded
		}
		s.published[nodeID[1]-'0'] = verb == "publish"
		other := &s.sending[1-i]
		expiresUnpublish := verb == "publish" && *other == "unpublish "+nodeID && s.unpublishExpires
		expiresPublish := verb == "unpublish" && *other == "publish "+nodeID && s.publishExpires
		if expiresUnpublish || expiresPublish {
			*other = "expired"
		}
		return true, nil
	})
	return err
}

// deleted returns the delete events so far.
func (s *stage) deleted() []*storagev1.VolumeAttachment {
	for len(s.events.ResultChan()) > 0 {
		if event := <-s.events.ResultChan(); event.Type == watch.Deleted {
			s.deletions = append(s.deletions, event.Object.(*storagev1.VolumeAttachment))
		}
	}
	return s.deletions
}

// deliverEvents gives an attacher the delete events that have come since its last run.
func (s *stage) deliverEvents(ctx context.Context, i int) error {
	if !s.started[i] || s.oneWatch && i == 0 {
		s.started[i] = true
		return nil
	}
	_, err := explore.Call(ctx, "read the watch", func() (events string, _ error) {
		for _, va := range s.deleted()[s.delivered[i]:] {
			s.attachers[i].OnDelete(va)
			s.delivered[i]++
			events += summary(va)
		}
		return events, nil
	})
	return err
}

func summary(va *storagev1.VolumeAttachment) string {
	terminating := va.DeletionTimestamp != nil
	return fmt.Sprint(va.ResourceVersion, va.Finalizers, terminating, va.Status.Attached, va.Annotations)
}

func (s *stage) attacher(i, runs int) explore.Actor {
	restart := func() {
		s.delivered[i] = len(s.deleted()) // a new process lists
		s.attachers[i] = &attach.Attacher{
			Driver:        fixture.Driver,
			Timeout:       time.Hour,
			CachedVolume:  func(string) (*corev1.PersistentVolume, error) { return s.pv, nil },
			CachedCSINode: func(string) (*storagev1.CSINode, error) { return s.csiNode, nil },
			PreparePublish: hazards.Publisher(func(ctx context.Context, _, id string) (map[string]string, error) {
				return nil, s.call(ctx, i, "publish", id)
			}),
			PrepareUnpublish: hazards.Unpublisher(func(ctx context.Context, _, id string) error {
				return s.call(ctx, i, "unpublish", id)
			}),
		}
	}
	restart()
	sync := func(ctx context.Context, c kubernetes.Interface) error {
		a := s.attachers[i]
		a.Attachments = c.StorageV1().VolumeAttachments()
		a.Volumes = c.CoreV1().PersistentVolumes()
		a.CachedAttachment = fixture.Cached(ctx, a.Attachments)
		if s.nodeIDChanges {
			a.CachedCSINode = fixture.Cached(ctx, c.StorageV1().CSINodes())
		}
		if err := s.deliverEvents(ctx, i); err != nil {
			return err
		}
		return fixture.ErrorOf(a.Reconcile(ctx, s.name))
	}
	return explore.Actor{Name: fmt.Sprint("attacher ", i), Runs: runs, OnCrash: restart, Run: sync}
}

func event(name string, run func(context.Context, kubernetes.Interface) error) explore.Actor {
	return explore.Actor{Name: name, Run: run, Once: true, Reliable: true}
}

func (s *stage) deleter(guarded bool) explore.Actor {
	return event("deleter", func(ctx context.Context, c kubernetes.Interface) error {
		vas := c.StorageV1().VolumeAttachments()
		if !guarded {
			return vas.Delete(ctx, s.name, metav1.DeleteOptions{})
		}
		va, err := vas.Get(ctx, s.name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return attach.DeleteVAWithRV(ctx, vas, va)
	})
}

func (s *stage) recreator() explore.Actor {
	return event("re-creator", func(ctx context.Context, c kubernetes.Interface) error {
		va := fixture.NewAttachment(s.name, "pv", "node")
		_, err := c.StorageV1().VolumeAttachments().Create(ctx, va, metav1.CreateOptions{})
		return err
	})
}

func (s *stage) va() *storagev1.VolumeAttachment {
	return fixture.Get(s.admin.StorageV1().VolumeAttachments(), s.name)
}

// records reports whether the detach of va will unpublish from a node ID.
func records(va *storagev1.VolumeAttachment, nodeID string) bool {
	_, earlier := attach.RecordedPublish(va)
	return attach.RecordedNodeID(va) == nodeID || attach.RecordedNodeID(va) != "" && slices.Contains(earlier, nodeID)
}

// syncs says how many times each attacher runs.
type syncs struct{ first, second int }

func (s *stage) world(runs syncs, others ...explore.Actor) explore.World {
	return explore.World{
		Actors: append([]explore.Actor{s.attacher(0, runs.first), s.attacher(1, runs.second)}, others...),
		Invariants: []func() error{func() error {
			va := s.va()
			if attach.StateOf(va) == attach.Attached && !s.published[attach.RecordedNodeID(va)[1]-'0'] {
				return errors.New("attached over an empty backend")
			}
			return nil
		}},
		Goals: []func() error{func() error {
			va := s.va()
			for i, published := range s.published {
				if published && !records(va, fmt.Sprint("m", i)) {
					return errors.New("published with no record")
				}
			}
			if va != nil && attach.StateOf(va) != attach.Attached {
				return fmt.Errorf("left %v", attach.StateOf(va))
			}
			return nil
		}},
		State: func() string {
			var undelivered string
			for _, va := range s.deleted()[min(s.delivered[0], s.delivered[1]):] {
				undelivered += summary(va)
			}
			return fmt.Sprint(s.published[0], s.published[1], s.sending[0], ",", s.sending[1], ",",
				undelivered, s.delivered, s.started,
				s.attachers[0].Memory(s.name), ",", s.attachers[1].Memory(s.name))
		},
	}
}

func (s stage) scenario(faults int, kinds explore.Fault, world func(*stage) explore.World) explore.Scenario {
	return explore.Scenario{Faults: faults, Kinds: kinds, Setup: func(api *fakeapi.Server) (explore.World, error) {
		s := s
		s.set(api)
		w := world(&s)
		// Of two attachers that are alike, it makes no difference which suffers the only fault.
		w.Actors[0].Reliable = faults == 1 && w.Actors[0].Runs == w.Actors[1].Runs
		return w, nil
	}}
}

func deleteAndRecreate(guarded bool) func(*stage) explore.World {
	return func(s *stage) explore.World {
		return s.world(syncs{first: 1, second: 1}, s.deleter(guarded), s.recreator())
	}
}

const (
	allButCrash = explore.Fail | explore.LoseReply | explore.StaleRead
	allButTime  = allButCrash | explore.Crash // a stage models its deadlines itself
	noFault     = explore.Crash               // since a crash needs a budget
)

func TestExploreKubernetesDeletesAndRecreates(t *testing.T) {
	t.Parallel()
	s := stage{unpublishExpires: true}
	explore.Check(t, s.scenario(fixture.Faults(1), allButCrash, deleteAndRecreate(false)))
}

func TestExploreGuardedDeletesSurviveCrashes(t *testing.T) {
	t.Parallel()
	s := stage{unpublishExpires: true, publishExpires: true}
	explore.Check(t, s.scenario(fixture.InCI(fixture.Faults(1)), allButTime, deleteAndRecreate(true)))
}

func TestExploreOneAttacherOutlivesAWholeCycleOfTheOther(t *testing.T) {
	t.Parallel()
	kinds := fixture.Narrowed(explore.LoseReply, allButCrash)
	explore.Check(t, stage{unpublishExpires: true}.scenario(fixture.InCI(1), kinds, func(s *stage) explore.World {
		w := s.world(syncs{first: 1, second: 3}, s.deleter(false), s.recreator())
		w.Actors[1].Reliable = fixture.Narrowed(true, false)
		return w
	}))
}

// The attacher's cache may lack its own writes, even after a crash has cost it the memory of them.
func TestExploreAnAttacherWithALaggingCache(t *testing.T) {
	t.Parallel()
	explore.Check(t, explore.Scenario{
		Faults: fixture.Faults(2),
		Kinds:  explore.StaleRead | explore.Crash,
		Setup: func(api *fakeapi.Server) (explore.World, error) {
			s := &stage{}
			s.set(api)
			w := s.world(syncs{first: 1, second: 3}, s.deleter(true), s.recreator())
			w.Actors = w.Actors[1:]
			return w, nil
		},
	})
}

func TestExploreTheNodeIDChanges(t *testing.T) {
	t.Parallel()
	s := stage{unpublishExpires: true, nodeIDChanges: true}
	explore.Check(t, s.scenario(fixture.Faults(1), allButCrash, func(s *stage) explore.World {
		newMachine := event("new machine", func(ctx context.Context, _ kubernetes.Interface) error {
			return explore.Step(ctx, "register", func() error {
				entry := storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m1"}
				_, err := csinode.Register(ctx, s.admin.StorageV1().CSINodes(), s.admin.CoreV1().Nodes(), "node", entry)
				return err
			})
		})
		return s.world(syncs{first: 1, second: 1}, newMachine)
	}))
}

func TestExploreAnUncertainVolumeIsNeverReported(t *testing.T) {
	t.Parallel()
	s := stage{unpublishExpires: true, publishExpires: true}
	explore.Check(t, s.scenario(1, fixture.Narrowed(explore.LoseReply, allButTime), func(s *stage) explore.World {
		// The volume starts out attached, and reported on the Node.
		vas := s.admin.StorageV1().VolumeAttachments()
		nodes := s.admin.CoreV1().Nodes()
		begun := fixture.Must(attach.BeginPublish(context.Background(), vas, s.va(), s.pv.Spec.CSI, "m0"))
		fixture.Must(attach.FinishAttach(context.Background(), vas, begun, nil))
		fixture.Patch(nodes, "node", `{"status":{"volumesAttached":[{"name":"`+prefix+`pv"}]}}`, "status")
		s.published[0] = true

		at := attach.Attachment{Handle: "pv", Node: "node"}
		wanted := false
		var tracker *attach.Tracker
		controller := explore.Actor{Name: "controller", Runs: 2, OnCrash: func() { tracker = nil }}
		controller.Run = func(ctx context.Context, c kubernetes.Interface) (err error) {
			vas, nodes := c.StorageV1().VolumeAttachments(), c.CoreV1().Nodes()
			if tracker == nil {
				tracker, _, err = attach.LoadTracker(ctx, vas, c.CoreV1().PersistentVolumes(), nodes, fixture.Driver)
				if err != nil {
					return err
				}
			}
			if wanted {
				return tracker.Attach(ctx, vas, nodes, s.pv, "node")
			}
			wanted = true // a new Pod comes while the first detach is under way
			return tracker.Detach(ctx, vas, nodes, at)
		}
		reported := func() bool { return len(fixture.Get(nodes, "node").Status.VolumesAttached) > 0 }
		w := s.world(syncs{first: 1, second: 1}, controller)
		w.Invariants = append(w.Invariants, func() error {
			if reported() && attach.StateOf(s.va()) != attach.Attached {
				return errors.New("reported while uncertain")
			}
			return nil
		})
		w.Goals = append(w.Goals, func() error {
			if !reported() {
				return errors.New("never reported")
			}
			return nil
		})
		attachers := w.State
		w.State = func() string { return fmt.Sprint(attachers(), wanted, tracker.Memory()) }
		return w
	}))
}

func TestExploreLimitAReorderedUnpublish(t *testing.T) {
	t.Parallel()
	_, err := explore.Run(t.Context(), stage{}.scenario(0, noFault, func(s *stage) explore.World {
		return s.world(syncs{first: 1, second: 2}, s.deleter(true), s.recreator())
	}))
	require.ErrorContains(t, err, "attached over an empty backend")
}

func TestExploreLimitAVanishedObjectAndACrash(t *testing.T) {
	t.Parallel()
	s := stage{unpublishExpires: true, publishExpires: true, oneWatch: true}
	_, err := explore.Run(t.Context(), s.scenario(1, explore.Crash, deleteAndRecreate(false)))
	require.ErrorContains(t, err, "published with no record")
}
