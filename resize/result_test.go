package resize_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

// A fork reconciles a rig's PVC, and keeps the Events.
type fork struct {
	record.EventRecorder // only Event is called
	*hazards.ResizeRig
	events []string
}

func (f *fork) Event(_ runtime.Object, eventtype, reason, message string) {
	f.events = append(f.events, eventtype+" "+reason+": "+message)
}

// taken returns the Events since it was last called.
func (f *fork) taken() []string {
	events := f.events
	f.events = nil
	return events
}

// An outcome is a Result and its error, without the PVC and the plan's target.
type outcome struct {
	done, failed bool
	requeueAfter time.Duration
	idle         bool   // the plan's action is Nothing
	why          string // the reason for that
}

func outcomeOf(result resize.Result, err error) outcome {
	o := outcome{done: result.Done, failed: err != nil, requeueAfter: result.RequeueAfter}
	if result.Plan.Action == resize.Nothing {
		o.idle, o.why = true, result.Plan.Reason
	}
	return o
}

func (f *fork) expand() outcome {
	return outcomeOf(f.Resizer.ReconcileExpansion(f.T.Context(), f.PVCs, f.PVs, f.PVC(), f.PV()))
}

func (f *fork) modify() outcome {
	return outcomeOf(f.Resizer.ReconcileModification(f.T.Context(), f.PVCs, f.PVs, f.PVC(), f.PV()))
}

func withFork(t *testing.T, test func(*testing.T, *fork)) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := rig(t)
		f := &fork{ResizeRig: r}
		f.Resizer.Events = f
		f.Resizer.SlowRetry = 0
		test(t, f)
	})
}

var (
	done        = outcome{done: true}
	withBackoff = outcome{failed: true}
)

func idle(requeueAfter time.Duration, why string) outcome {
	return outcome{idle: true, why: why, requeueAfter: requeueAfter}
}

func TestAResultAndItsEvents(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		assert.Equal(t, idle(0, "the PVC has the size that it asks for"), f.expand())
		assert.Equal(t, idle(0, "the PVC asks for no class"), f.modify())
		assert.Empty(t, f.taken())

		f.Request("2Gi")
		f.RequestClass("gold")
		f.Err = fixture.StatusError(drivererr.ResourceExhausted)
		assert.Equal(t, []outcome{withBackoff, withBackoff}, []outcome{f.expand(), f.modify()})
		f.Err = nil
		assert.Equal(t, []outcome{done, done}, []outcome{f.expand(), f.modify()})
		f.Request("3Gi")
		f.NodeStep = true
		assert.Equal(t, done, f.expand())
		assert.Equal(t, []string{
			"Normal Resizing: Expanding to 2Gi",
			"Warning VolumeResizeFailed: rpc error: ResourceExhausted (may still be running)",
			"Normal VolumeModify: Applying the class " + f.Name + "-gold",
			"Warning VolumeModifyFailed: rpc error: ResourceExhausted (may still be running)",
			"Normal Resizing: Expanding to 2Gi",
			"Normal VolumeResizeSuccessful: Expanded to 2Gi",
			"Normal VolumeModify: Applying the class " + f.Name + "-gold",
			"Normal VolumeModifySuccessful: Applied the class " + f.Name + "-gold",
			"Normal Resizing: Expanding to 3Gi",
			"Normal FileSystemResizeRequired: The node must expand the file system",
		}, f.taken())

		f.Resizer.Driver = "other.example.com"
		assert.Equal(t, idle(0, "the volume is not this driver's"), f.expand())
	})
}

// R22: a failure has no RequeueAfter. The retry that follows it has.
func TestARetryIsSlowOnlyWhileItsTargetIsWanted(t *testing.T) {
	const waiting = "the last attempt was infeasible, and the request is the same"
	withFork(t, func(t *testing.T, f *fork) {
		f.Request("10Gi")
		f.RequestClass("gold")
		f.Err = fixture.StatusError(drivererr.InvalidArgument)
		for range 2 {
			assert.Equal(t, []outcome{withBackoff, withBackoff}, []outcome{f.expand(), f.modify()})
			time.Sleep(time.Minute)
			assert.Equal(t, idle(4*time.Minute, waiting), f.expand(), "a resync or a restart does not cut it short")
			assert.Equal(t, idle(4*time.Minute, waiting), f.modify())
			time.Sleep(4 * time.Minute)
		}

		f.DuringCall = func() { f.Request("5Gi") }
		assert.Equal(t, withBackoff, f.expand())
		f.DuringCall = func() { f.RequestClass("silver") }
		assert.Equal(t, withBackoff, f.modify())
		f.Err = nil
		assert.Equal(t, []outcome{done, done}, []outcome{f.expand(), f.modify()})
		f.Expect(hazards.Calls{"10Gi", "gold", "10Gi", "gold", "10Gi", "gold", "5Gi", "silver"},
			hazards.Sized("5Gi").WithClass("silver"))
	})
}

func TestASizeThatTheNodeFindsInfeasibleIsRetriedSlowly(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		f.NodeOnly()
		f.Request("10Gi")
		for range 2 {
			assert.Equal(t, done, f.expand())
			require.Error(t, f.OnNode(fixture.StatusError(drivererr.OutOfRange)))
			assert.Equal(t, 5*time.Minute, f.expand().requeueAfter)
			time.Sleep(5 * time.Minute)
		}
	})
}

func TestTheControllerAndTheNodeDoNotBounceAPVC(t *testing.T) {
	for _, request := range []string{"20Gi", "200Gi"} {
		withFork(t, func(t *testing.T, f *fork) {
			f.NodeStep = true
			f.Request("100Gi")
			assert.Equal(t, done, f.expand())
			f.Request(request)
			require.Error(t, f.OnNode(fixture.StatusError(fixture.Internal)))
			assert.Equal(t, done, f.expand(), "a new request gets one try at once")
			require.Error(t, f.OnNode(fixture.StatusError(fixture.Internal)))
			assert.Equal(t, 5*time.Minute, f.expand().requeueAfter)
		})
	}
}

func TestADeclaredKindIsNotTakenForInUse(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		f.Resizer.UsedByPod = func(*corev1.PersistentVolumeClaim) bool { return true }
		f.Request("10Gi")
		f.Err = &resize.Failure{Kind: resize.Infeasible, Err: fixture.StatusError(drivererr.FailedPrecondition)}
		assert.Equal(t, withBackoff, f.expand())
		f.Request("5Gi")
		f.Err = nil
		assert.Equal(t, done, f.expand())
	})
}

func TestATimeFromAnotherClockHoldsUpNoRetry(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		f.Request("10Gi")
		f.Err = fixture.StatusError(drivererr.OutOfRange)
		f.expand()
		pvc := f.PVC()
		pvc.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(24 * time.Hour))
		fixture.Must(f.PVCs.UpdateStatus(t.Context(), pvc, metav1.UpdateOptions{}))
		assert.Equal(t, withBackoff, f.expand())
	})
}

func TestAnOfflineExpansionIsHeldBackWhileAPodUsesThePVC(t *testing.T) {
	held := idle(5*time.Minute, "the driver expands only a volume that is not in use, and a Pod uses this one")
	withFork(t, func(t *testing.T, f *fork) {
		used := true
		f.Resizer.UsedByPod = func(*corev1.PersistentVolumeClaim) bool { return used }
		f.Request("2Gi")
		f.Err = fixture.StatusError(drivererr.FailedPrecondition)
		assert.Equal(t, withBackoff, f.expand(), "the driver may expand online")
		f.taken()
		assert.Equal(t, held, f.expand())
		assert.Len(t, f.taken(), 1)
		used = false
		f.Err = nil
		assert.Equal(t, done, f.expand())

		used = true
		f.Resizer.Offline = true
		f.Request("3Gi")
		assert.Equal(t, held, f.expand())
		f.Expect(hazards.Calls{"2Gi", "2Gi"}, hazards.Sized("2Gi"))
	})
}

func TestAMigratedVolumeIsServedOrTheUserIsTold(t *testing.T) {
	const untranslated = "the volume is a migrated in-tree one, and this resizer cannot translate it"
	const noClass = "the volume is a migrated in-tree one, which cannot have a VolumeAttributesClass"
	withFork(t, func(t *testing.T, f *fork) {
		f.Name = "in-tree"
		fixture.BoundPVC(f.Admin, f.Name, onGCEDisk)
		f.Request("2Gi")
		f.RequestClass("gold")
		assert.Equal(t, idle(0, "the volume is not this driver's"), f.expand())

		before := f.PVC()
		const named = `{"metadata":{"annotations":{"volume.kubernetes.io/storage-resizer":"` + fixture.Driver + `"}}}`
		fixture.Patch(f.PVCs, f.Name, named)
		assert.True(t, resize.NeedsSync(before, f.PVC()))
		assert.Equal(t, idle(0, untranslated), f.expand())
		assert.Equal(t, []string{"Warning VolumeResizeFailed: " + untranslated}, f.taken())

		f.Resizer.Translate = func(*corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
			return nil, errors.New("no zone")
		}
		assert.Equal(t, withBackoff, f.expand())
		assert.Contains(t, f.taken()[0], "no zone")

		f.Resizer.Translate = gceDisks{}.Translate
		expand := func(_ context.Context, a resize.Attempt) (resource.Quantity, bool, error) {
			f.Calls = append(f.Calls, a.Volume.Spec.CSI.VolumeHandle)
			return a.Size, false, nil
		}
		f.Resizer.PrepareExpand = hazards.Prepared(expand)
		assert.Equal(t, done, f.expand())
		assert.Nil(t, f.PV().Spec.CSI)

		f.taken()
		assert.Equal(t, idle(0, noClass), f.modify())
		assert.Equal(t, []string{"Warning VolumeModifyFailed: " + noClass}, f.taken())
		f.Expect(hazards.Calls{"disk"}, hazards.Sized("2Gi"))
	})
}

func TestTheUserIsToldOfAClassThatCannotBeApplied(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		fixture.Patch(f.PVCs, f.Name, fixture.RequestClass("missing"))
		assert.Equal(t, done, f.modify())
		const warning = `Warning VolumeModifyFailed: the VolumeAttributesClass "missing" does not exist`
		assert.Equal(t, []string{warning}, f.taken())

		f.RequestClass("gold")
		fixture.Patch(f.Admin.StorageV1().VolumeAttributesClasses(), f.Name+"-gold", `{"driverName":"other"}`)
		assert.Equal(t, outcome{failed: true, idle: true}, f.modify())
		assert.Contains(t, f.taken()[0], `belongs to the driver "other"`)
	})
}

// R25
func TestTheUserIsToldOfACanceledModification(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		f.RequestClass("gold")
		f.Err = fixture.StatusError(drivererr.InvalidArgument)
		assert.Equal(t, withBackoff, f.modify())
		f.taken()

		fixture.Patch(f.PVCs, f.Name, `{"spec":{"volumeAttributesClassName":null}}`)
		assert.Equal(t, done, f.modify())
		assert.Equal(t, idle(0, "the PVC asks for no class"), f.modify())
		assert.Equal(t, []string{"Normal VolumeModifyCanceled: The PVC no longer asks for a class"}, f.taken())
	})
}

// R25
func TestAMethodValueSeesAFieldThatIsSetLater(t *testing.T) {
	withFork(t, func(t *testing.T, f *fork) {
		expand, modify := f.Resizer.ReconcileExpansion, f.Resizer.ReconcileModification
		f.Resizer.Term = &preconditions.Term{} // which is not held
		f.Request("2Gi")
		f.RequestClass("gold")
		assert.True(t, preconditions.IsNotSent(fixture.ErrorOf(expand(t.Context(), f.PVCs, f.PVs, f.PVC(), f.PV()))))
		assert.True(t, preconditions.IsNotSent(fixture.ErrorOf(modify(t.Context(), f.PVCs, f.PVs, f.PVC(), f.PV()))))
		assert.Empty(t, f.Calls)
	})
}

func TestALaterNodeOnAnOldServer(t *testing.T) {
	r := hazards.NewResizeRig(t, cluster(true))
	r.ReadWriteMany()
	r.NodeStep = true
	r.Request("2Gi")
	require.NoError(t, errors.Join(r.Expand(), r.OnNode(nil)))
	onNodeWith := func(has string) outcome {
		expand := func(_ context.Context, size resource.Quantity) error {
			r.Calls = append(r.Calls, size.String()+" on a later node")
			return nil
		}
		size := resource.MustParse(has)
		return outcomeOf(resize.ReconcileOnNode(t.Context(), r.PVCs, r.PVC(), r.PV(), size, time.Minute, expand))
	}
	assert.Equal(t, done, onNodeWith("1Gi"))
	assert.Equal(t, idle(0, "this node has the PVC's capacity"), onNodeWith("2Gi"))
	r.Expect(hazards.Calls{"2Gi", "2Gi on the node", "2Gi on a later node"}, hazards.Sized("2Gi"))
}
