package resize_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

// oneOperation returns the requests of an expansion or a modification.
func oneOperation() []string {
	return []string{"PATCH persistentvolumeclaims", "PATCH persistentvolumes", "PATCH persistentvolumeclaims"}
}

func TestAControllerExpandsAndModifies(t *testing.T) {
	both := func(t *testing.T, s *site, r *replica) {
		s.addClass("gold")
		r.elected().start()
		wait(15 * time.Second) // the Lease is new

		s.edit(fixture.RequestSize("2Gi"))
		assert.Equal(t, hazards.Sized("2Gi"), s.resizeState())
		assert.Equal(t, oneOperation(), s.take(&r.requests))

		s.edit(fixture.RequestClass("gold"))
		assert.Equal(t, hazards.Sized("2Gi").WithClass("gold"), s.resizeState())
		wait(time.Hour)
		assert.Equal(t, oneOperation(), s.take(&r.requests), "a resync costs nothing")
		assert.Equal(t, []string{"v 2Gi", "v gold"}, s.take(&s.calls))
		assert.Contains(t, s.eventReasons(), "Resizing") // on a fake clock, the later ones would have its name
		assert.Empty(t, s.logged())
	}
	onSite(t, "on caches of its own", func(t *testing.T, s *site) { both(t, s, s.replica()) })
	onSite(t, "on informers that it shares with another driver's", func(t *testing.T, s *site) {
		r, other := s.replica(), s.replica()
		r.Informers = informers.NewSharedInformerFactory(r.Client, 0)
		other.Driver, other.Informers = "other.example.com", r.Informers
		other.Observe = func(*corev1.PersistentVolumeClaim, resize.Result, error) { t.Error("it has no PVC") }
		other.start()
		both(t, s, r)
		assert.Empty(t, s.take(&other.requests))
		assert.NotContains(t, s.take(&other.watches), "persistentvolumes")
	})
	onSite(t, "both at once", func(t *testing.T, s *site) {
		s.addClass("gold")
		s.replica().start()
		s.edit(`{"spec":{"volumeAttributesClassName":"gold","resources":{"requests":{"storage":"2Gi"}}}}`)
		wait(time.Second) // one may have lost to the other's write
		assert.Equal(t, hazards.Sized("2Gi").WithClass("gold"), s.resizeState())
		assert.ElementsMatch(t, []string{"v 2Gi", "v gold"}, s.take(&s.calls))
	})
	onSite(t, "for a driver that expands only on the node", func(t *testing.T, s *site) {
		r := s.replica()
		r.Expand, r.NodeOnly = nil, true
		r.start()
		s.edit(fixture.RequestSize("2Gi"))
		assert.Equal(t, hazards.AwaitingNode("1Gi", "2Gi"), s.resizeState())
	})
	onSite(t, "or only modifies", func(t *testing.T, s *site) {
		s.addClass("gold")
		s.edit(fixture.RequestSize("2Gi"))
		r := s.replica()
		r.Expand = nil
		r.start()
		s.edit(fixture.RequestClass("gold"))
		assert.Equal(t, hazards.Sized("1Gi").WithClass("gold"), s.resizeState())
		assert.Empty(t, s.logged())
	})
	onSite(t, "each with its own timeout", func(t *testing.T, s *site) {
		expectTimeout := func(ctx context.Context, want time.Duration) {
			deadline, _ := ctx.Deadline()
			assert.Equal(t, want, time.Until(deadline))
		}
		s.addClass("gold")
		r := s.replica()
		r.Timeout, r.ModifyTimeout = time.Minute, time.Hour
		r.Expand = func(ctx context.Context, request resize.Request) (int64, bool, error) {
			expectTimeout(ctx, time.Minute)
			return request.RequiredBytes, false, nil
		}
		r.Modify = func(ctx context.Context, _ resize.Request) error {
			expectTimeout(ctx, time.Hour)
			return nil
		}
		r.start()
		s.edit(fixture.RequestSize("2Gi"))
		s.edit(fixture.RequestClass("gold"))
		assert.Equal(t, hazards.Sized("2Gi").WithClass("gold"), s.resizeState())
	})
	onSite(t, "a PVC whose PV comes later", func(t *testing.T, s *site) {
		pv := fixture.Get(s.pvs, "v")
		fixture.Remove(s.pvs, "v")
		s.replica().start()
		s.edit(fixture.RequestSize("2Gi"))
		pv.ObjectMeta = fixture.Named("v")
		fixture.Must(s.pvs.Create(t.Context(), pv, metav1.CreateOptions{}))
		assert.Equal(t, hazards.Sized("2Gi"), s.resizeState())
	})
	onSite(t, "with the caller's recorder and hook", func(t *testing.T, s *site) {
		r := s.replica()
		recorder := record.NewFakeRecorder(10)
		var done atomic.Int32
		r.Events = recorder
		r.Observe = func(_ *corev1.PersistentVolumeClaim, result resize.Result, _ error) {
			if result.Done {
				done.Add(1)
			}
		}
		r.start()
		s.edit(fixture.RequestSize("2Gi"))
		assert.EqualValues(t, 1, done.Load())
		assert.Len(t, recorder.Events, 2)
		assert.Empty(t, s.eventReasons())
	})
}

func TestARequestHasAllThatTheCallNeeds(t *testing.T) {
	addSecret := func(s *site, name string) {
		meta := metav1.ObjectMeta{Namespace: fixture.Namespace, Name: name}
		fixture.Check(s.api.Add(&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"key": []byte(name)}}))
	}
	onSite(t, "with the Secret of each call", func(t *testing.T, s *site) {
		fixture.BoundPVC(s.admin, "locked", func(pv *corev1.PersistentVolume) {
			pv.Spec.CSI.ControllerExpandSecretRef = &corev1.SecretReference{Namespace: "default", Name: "expand"}
		})
		s.addClass("gold")
		s.addClass("silver")
		requests := make(chan resize.Request, 1)
		r := s.replica()
		r.Expand = func(_ context.Context, request resize.Request) (int64, bool, error) {
			requests <- request
			return 3 << 30, false, nil
		}
		r.Modify = func(_ context.Context, request resize.Request) error {
			requests <- request
			return nil
		}
		r.start()

		spec := &fixture.Get(s.pvs, "locked").Spec
		pvc := fixture.Patch(s.pvcs, "locked", fixture.RequestSize("2Gi"))
		pvc.TypeMeta = metav1.TypeMeta{}
		wait(0)
		assert.Equal(t, pvc.ResourceVersion, fixture.Get(s.pvcs, "locked").ResourceVersion, "the Secret is missing")
		assert.Equal(t, []string{"VolumeResizeFailed"}, s.eventReasons())
		addSecret(s, "expand")
		secrets := map[string]string{"key": "expand"}
		assert.Equal(t, resize.Request{PVC: pvc, Volume: spec, RequiredBytes: 2 << 30, Secrets: secrets}, <-requests)
		wait(0)
		assert.Equal(t, "3Gi", fixture.Get(s.pvcs, "locked").Status.Capacity.Storage().String())

		fixture.Patch(s.pvcs, "locked", fixture.RequestClass("gold"))
		request := <-requests
		assert.Equal(t, map[string]string{"tier": "gold"}, request.Parameters)
		assert.Equal(t, secrets, request.Secrets)

		addSecret(s, "modify")
		fixture.Patch(s.pvs, "locked", `{"metadata":{"annotations":{
			"volume.kubernetes.io/controller-modify-secret-name": "modify",
			"volume.kubernetes.io/controller-modify-secret-namespace": "default"}}}`)
		wait(0)
		fixture.Patch(s.pvcs, "locked", fixture.RequestClass("silver"))
		assert.Equal(t, map[string]string{"key": "modify"}, (<-requests).Secrets)
	})
	onSite(t, "with a migrated volume in CSI form", func(t *testing.T, s *site) {
		fixture.BoundPVC(s.admin, "in-tree", onGCEDisk)
		r := s.replica()
		expand := r.Expand
		r.Migration = gceDisks{}
		r.Expand = func(ctx context.Context, request resize.Request) (int64, bool, error) {
			assert.True(t, request.Migrated)
			return expand(ctx, request)
		}
		r.start()
		fixture.Patch(s.pvcs, "in-tree", fixture.RequestSize("2Gi"))
		assert.Empty(t, s.take(&s.calls))
		const migrated = `{"metadata":{"annotations":{"pv.kubernetes.io/migrated-to":"` + fixture.Driver + `"}}}`
		fixture.Patch(s.pvs, "in-tree", migrated)
		assert.Equal(t, []string{"disk 2Gi"}, s.take(&s.calls))
	})
}

func TestAControllerRetries(t *testing.T) {
	for name, ask := range map[string]string{
		"a size":  fixture.RequestSize("2Gi"),
		"a class": fixture.RequestClass("gold"),
	} {
		onSite(t, name+" with backoff, and logs each failure", func(t *testing.T, s *site) {
			s.addClass("gold")
			s.refuse(fixture.StatusError(fixture.Internal))
			s.replica().start()
			s.edit(ask)
			wait(time.Minute)
			assert.Len(t, s.take(&s.calls), 6, "after 0, 1, 3, 7, 15 and 31 seconds")
			assert.Len(t, s.logged(), 6)
		})
		onSite(t, name+" that is infeasible slowly, across a restart", func(t *testing.T, s *site) {
			s.addClass("gold")
			s.refuse(fixture.StatusError(drivererr.InvalidArgument))
			r := s.replica()
			stop := r.start()
			s.edit(ask)
			wait(6 * time.Minute)
			assert.Len(t, s.take(&s.calls), 2, "after 0 and 5 minutes")
			assert.Len(t, s.take(&r.requests), 4, "the wait costs nothing")

			stop()
			s.replica().start()
			wait(3 * time.Minute)
			assert.Empty(t, s.take(&s.calls))
			wait(time.Minute)
			assert.Len(t, s.take(&s.calls), 1)
		})
	}
}

func TestAControllerHoldsBackAVolumeInUse(t *testing.T) {
	const inUse = fixture.StatusError(drivererr.FailedPrecondition)
	setPhase := func(phase string) func(*site) {
		return func(s *site) { fixture.Patch(s.pods, "app", `{"status":{"phase":"`+phase+`"}}`, "status") }
	}
	for how, stop := range map[string]func(*site){
		"is deleted": func(s *site) { fixture.Check(s.pods.Delete(s.t.Context(), "app", *metav1.NewDeleteOptions(0))) },
		"succeeds":   setPhase("Succeeded"),
		"fails":      setPhase("Failed"),
	} {
		onSite(t, "until its Pod "+how, func(t *testing.T, s *site) {
			fixture.Pod(s.admin, "app", "node", "other", "v")
			fixture.Pod(s.admin, "unscheduled", "", "v")
			s.refuse(inUse)
			s.replica().start()
			s.edit(fixture.RequestSize("2Gi"))
			wait(time.Hour + time.Minute)
			assert.Len(t, s.take(&s.calls), 1)

			s.refuse(nil)
			stop(s)
			assert.Equal(t, hazards.Sized("2Gi"), s.resizeState())
		})
	}
	onSite(t, "from the first try if it is Offline, for an ephemeral volume too", func(t *testing.T, s *site) { // R23
		fixture.BoundPVC(s.admin, "app-scratch")
		pod := fixture.NewPod("app", "node")
		pod.Namespace = fixture.Namespace
		ephemeral := corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}
		pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: ephemeral}}
		require.NoError(t, s.api.Add(pod))
		fixture.Patch(s.pvcs, "app-scratch", fixture.RequestSize("2Gi"))
		s.edit(fixture.RequestSize("2Gi"))
		r := s.replica()
		r.Offline = true
		r.slow["pods"] = 10 * time.Second
		r.start()
		wait(time.Minute)
		assert.Equal(t, []string{"v 2Gi"}, s.take(&s.calls))
	})
	onSite(t, "or watches no Pod", func(t *testing.T, s *site) {
		fixture.Pod(s.admin, "app", "node", "v")
		s.refuse(inUse)
		r := s.replica()
		r.IgnorePods = true
		r.start()
		s.edit(fixture.RequestSize("2Gi"))
		wait(time.Minute)
		assert.Len(t, s.take(&s.calls), 6)
		assert.NotContains(t, s.take(&r.watches), "pods")
	})
}

func TestAControllerAndItsClasses(t *testing.T) {
	const classes = "volumeattributesclasses"
	onSite(t, "a missing one is picked up at once", func(t *testing.T, s *site) {
		s.replica().start()
		s.edit(fixture.RequestClass("gold"))
		assert.Equal(t, hazards.Sized("1Gi").WithTarget("gold", "Pending"), s.resizeState())
		s.addClass("gold")
		assert.Equal(t, hazards.Sized("1Gi").WithClass("gold"), s.resizeState())
	})
	onSite(t, "none is taken for missing while they load", func(t *testing.T, s *site) {
		s.addClass("gold")
		s.edit(fixture.RequestClass("gold"))
		r := s.replica()
		r.slow[classes] = 10 * time.Second
		r.start()
		s.edit(fixture.RequestSize("2Gi"))
		assert.Equal(t, hazards.Sized("2Gi"), s.resizeState())
		wait(time.Minute)
		assert.Equal(t, hazards.Sized("2Gi").WithClass("gold"), s.resizeState())
	})
	for cause, row := range map[string]struct {
		status int
		lists  int // in nine minutes
	}{
		"the API server does not serve": {status: http.StatusNotFound, lists: 0},
		"this role may not list":        {status: http.StatusForbidden, lists: 12},
		"there is no list of":           {status: http.StatusInternalServerError, lists: 12},
	} {
		onSite(t, cause+" them", func(t *testing.T, s *site) {
			s.addClass("gold")
			r := s.replica()
			r.refused[classes] = row.status
			r.start()
			s.edit(fixture.RequestClass("gold"))
			s.edit(fixture.RequestSize("2Gi"))
			assert.Equal(t, hazards.Sized("2Gi"), s.resizeState())
			assert.Equal(t, oneOperation(), s.take(&r.requests))
			wait(9 * time.Minute)
			assert.Len(t, s.take(&r.requests), row.lists)
			logged := s.logged()
			require.Len(t, logged, 1)
			assert.Contains(t, logged[0], "Volume modification is off: "+cause)

			s.mu.Lock()
			clear(r.refused)
			s.mu.Unlock()
			wait(time.Minute)
			assert.Equal(t, hazards.Sized("2Gi").WithClass("gold"), s.resizeState(), "with no restart")
		})
	}
	onSite(t, "a driver that cannot modify needs none", func(t *testing.T, s *site) {
		r := s.replica()
		r.Modify = nil
		r.start()
		s.edit(fixture.RequestClass("gold"))
		assert.Equal(t, hazards.Sized("1Gi"), s.resizeState())
		assert.NotContains(t, s.take(&r.watches), classes)
	})
}

func TestAStandbyWritesNothingAndListsNothingWhenItTakesOver(t *testing.T) {
	onSite(t, "", func(t *testing.T, s *site) {
		stopLeader := s.replica().elected().start()
		wait(20 * time.Second)
		standby := s.replica().elected()
		standby.start()
		s.edit(fixture.RequestSize("2Gi"))
		wait(time.Hour)
		assert.Empty(t, s.take(&standby.requests))

		stopLeader()
		s.edit(fixture.RequestSize("3Gi"))
		wait(12 * time.Second)
		assert.Equal(t, hazards.Sized("3Gi"), s.resizeState())
		assert.Equal(t, oneOperation(), s.take(&standby.requests))
		assert.Empty(t, s.logged())
	})
}

func TestAControllerUnderLoad(t *testing.T) {
	ask := func(s *site, count int, patch string) {
		for i := range count {
			fixture.Patch(s.pvcs, fmt.Sprint("v", i), patch)
		}
	}
	create := func(s *site, count int) {
		for i := range count {
			fixture.BoundPVC(s.admin, fmt.Sprint("v", i))
		}
	}
	onSite(t, "finishes volumes of a burst before it starts others", func(t *testing.T, s *site) {
		const count = 150
		create(s, count)
		r := s.replica()
		r.config.QPS, r.config.Burst = 10, 10
		r.Client = kubernetes.NewForConfigOrDie(r.config)
		r.Workers, r.Timeout = 500, 10*time.Minute
		r.Expand = func(_ context.Context, request resize.Request) (int64, bool, error) {
			time.Sleep(time.Second)
			return request.RequiredBytes, false, nil
		}
		finished := make(chan time.Time, count)
		r.Observe = func(_ *corev1.PersistentVolumeClaim, result resize.Result, _ error) {
			if result.Done {
				finished <- time.Now()
			}
		}
		stop := r.start()
		wait(5 * time.Second)

		began := time.Now()
		ask(s, count, fixture.RequestSize("2Gi"))
		var ready []float64
		for range count {
			ready = append(ready, (<-finished).Sub(began).Seconds())
		}
		assert.Less(t, ready[0]/ready[count-1], 0.15)
		assert.Less(t, ready[count/2-1]/ready[count-1], 0.62)
		assert.Len(t, s.take(&r.requests), 3*count)
		wait(time.Minute) // for the Events
		stop()
	})
	for hangs, works := range map[string]string{
		fixture.RequestSize("2Gi"):   fixture.RequestClass("gold"),
		fixture.RequestClass("gold"): fixture.RequestSize("2Gi"),
	} {
		onSite(t, "calls of one kind that hang hold up no other", func(t *testing.T, s *site) {
			create(s, 30)
			s.addClass("gold")
			var hanging atomic.Int32
			hang := func(ctx context.Context, request resize.Request) error {
				if request.PVC.Name != "v" {
					hanging.Add(1)
					defer hanging.Add(-1)
					<-ctx.Done()
				}
				return ctx.Err()
			}
			r := s.replica()
			r.Workers, r.Timeout, r.Modify = 20, time.Hour, hang
			r.Expand = func(ctx context.Context, request resize.Request) (int64, bool, error) {
				return request.RequiredBytes, false, hang(ctx, request)
			}
			stop := r.start()
			ask(s, 30, hangs)
			s.edit(works)
			assert.EqualValues(t, 20, hanging.Load())
			expanded, modified := hazards.Sized("2Gi"), hazards.Sized("1Gi").WithClass("gold")
			assert.Contains(t, []hazards.ResizeState{expanded, modified}, s.resizeState())
			stop()
			assert.Zero(t, hanging.Load(), "Run waits for its calls")
		})
	}
}

func TestAControllerRefusesToStart(t *testing.T) {
	for cause, spoil := range map[string]func(*resize.Controller){
		"a Driver and a Client":      func(c *resize.Controller) { c.Client = nil },
		"1 to 63 characters":         func(c *resize.Controller) { c.Driver = strings.Repeat("a", 64) },
		"either a Term":              func(c *resize.Controller) { c.SingleReplica = false },
		"or SingleReplica":           func(c *resize.Controller) { c.Term = &preconditions.Term{} },
		"Expand, NodeOnly or Modify": func(c *resize.Controller) { c.Expand, c.Modify = nil, nil },
		"but not both":               func(c *resize.Controller) { c.NodeOnly = true },
		"watch Pods for Offline":     func(c *resize.Controller) { c.Offline, c.IgnorePods = true, true },
		"Resync may be negative":     func(c *resize.Controller) { c.Timeout = -1 },
		"no less than RetryStart":    func(c *resize.Controller) { c.RetryMax = time.Millisecond },
		"leader election is off": func(c *resize.Controller) {
			c.Term, c.SingleReplica = &preconditions.Term{}, false
		},
		"no namespace": func(c *resize.Controller) {
			c.Informers = informers.NewSharedInformerFactoryWithOptions(c.Client, 0, informers.WithNamespace("ours"))
		},
	} {
		onSite(t, cause, func(t *testing.T, s *site) {
			r := s.replica()
			spoil(&r.Controller)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			require.ErrorContains(t, r.Run(ctx), cause)
		})
	}
}
