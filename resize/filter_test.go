package resize_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

func anySize(r *rand.Rand) corev1.ResourceList {
	return fixture.Storage(oneOf(r, "1Gi", "2Gi", "3Gi", "4Gi", "5Gi"))
}

// edit changes one of the fields that a plan can read.
func edit(r *rand.Rand, pvc *corev1.PersistentVolumeClaim) {
	status := &pvc.Status
	switch r.IntN(9) {
	case 0:
		pvc.Spec.Resources.Requests = anySize(r)
	case 1:
		status.Capacity = oneOf(r, fixture.Storage("1Gi"), anySize(r))
	case 2:
		status.AllocatedResources = oneOf(r, nil, anySize(r), anySize(r))
	case 3:
		setResizeStatus(pvc, oneOf[corev1.ClaimResourceStatus](r,
			"", "ControllerResizeInProgress", "ControllerResizeInfeasible",
			"NodeResizePending", "NodeResizeInProgress", "NodeResizeInfeasible", "Unknown",
		))
	case 4, 5:
		status.Conditions = nil
		setConditions(pvc, fmt.Sprintln(
			oneOf(r, "", "ModifyingVolume"),
			oneOf(r, "", "ModifyVolumeError:Internal", "ModifyVolumeError:Aborted"),
			oneOf(r, "", "Resizing"),
			oneOf(r, "", "", "ControllerResizeError"),
			oneOf(r, "", "", "FileSystemResizePending"),
		))
		if len(status.Conditions) > 0 {
			status.Conditions[0].Message = oneOf(r, upstreamBegan, upstreamFailed)
		}
	case 6:
		pvc.Spec.VolumeAttributesClassName = oneOf(r, nil, ptr.To("a"), ptr.To("b"))
	case 7:
		status.CurrentVolumeAttributesClassName = oneOf(r, nil, ptr.To("a"), ptr.To("b"))
	case 8:
		setModifyStatus(pvc, oneOf(r, "Pending", "InProgress", "InProgress", "Infeasible"), oneOf(r, "a", "b"))
		status.ModifyVolumeStatus = oneOf(r, nil, status.ModifyVolumeStatus)
	}
}

// due is what the plans would call the driver with. A field is empty if no call is due.
type due struct{ size, class string }

func isNew(before, after due) bool {
	return after.size != "" && after.size != before.size || after.class != "" && after.class != before.class
}

func TestAnUpdateThatMakesACallDueIsQueued(t *testing.T) {
	base, basePV := bound()
	checked := 0
	for seed := range uint64(20_000) {
		r := rand.New(rand.NewPCG(seed, 0))
		old, oldPV := base.DeepCopy(), basePV.DeepCopy()
		for range 20 {
			edit(r, old)
		}
		oldPV.Spec.Capacity = anySize(r)
		nodeOnly := r.IntN(2) == 0
		missing := oneOf(r, "", "a", "b")
		exists := func(class string) bool { return class != missing }
		calls := func(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (d due) {
			if plan := resize.PlanExpansion(pvc, pv, nodeOnly); plan.Action == resize.Call {
				d.size = plan.Size.String()
			}
			if plan := resize.PlanModification(pvc, pv, exists); plan.Action == resize.Call {
				d.class = plan.Class
			}
			return d
		}

		updated, updatedPV := old.DeepCopy(), oldPV.DeepCopy()
		updated.ResourceVersion += "1"
		for range 1 + r.IntN(3) {
			edit(r, updated)
		}
		if isNew(calls(old, oldPV), calls(updated, oldPV)) {
			checked++
			require.True(t, resize.NeedsSync(old, updated), "seed %d", seed)
		}
		updatedPV.Spec.Capacity = anySize(r)
		if isNew(calls(old, oldPV), calls(old, updatedPV)) {
			require.True(t, resize.VolumeNeedsSync(old, oldPV, updatedPV), "seed %d", seed)
		}
	}
	require.Greater(t, checked, 2000)
}

// Otherwise a driver that keeps failing would be called with no backoff.
func TestTheWritesOfARetryAreNotQueued(t *testing.T) {
	for _, code := range []drivererr.Code{drivererr.Aborted, fixture.Internal, drivererr.InvalidArgument} {
		check := func(what string, pvc func() *corev1.PersistentVolumeClaim, duringCall *func(), attempt func() error) {
			for range 2 { // the first attempts may change the target
				_ = attempt()
			}
			before := pvc()
			begun := before
			*duringCall = func() { begun = pvc() }
			notQueued := func(old, updated *corev1.PersistentVolumeClaim) {
				wrote := old.ResourceVersion != updated.ResourceVersion
				require.False(t, wrote && resize.NeedsSync(old, updated), "%s, %v", what, code)
			}
			if attempt() != nil {
				notQueued(before, begun) // the Begin step
				notQueued(begun, pvc())  // the Fail step
			}
		}
		for _, c := range cells() {
			r, _ := planted(t, c)
			r.Err = fixture.StatusError(code)
			check(fmt.Sprintf("%+v", c), r.PVC, &r.DuringCall, r.Expand)
		}
		for _, m := range modifications() {
			r, _ := m.plant(t)
			r.Err = fixture.StatusError(code)
			check(m.name, r.PVC, &r.DuringCall, r.Modify)
		}
	}
}
