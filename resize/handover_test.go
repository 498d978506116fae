package resize_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// planted returns a rig whose PVC is in a cell's state.
func planted(t *testing.T, c cell) (*hazards.ResizeRig, func(clienttesting.ReactionFunc)) {
	r, client := rig(t)
	r.NodeStep = true
	if c.nodeOnly {
		r.NodeOnly()
	}
	pvc, pv := r.PVC(), r.PV()
	c.apply(pvc, pv)
	fixture.Must(r.PVs.Update(t.Context(), pv, metav1.UpdateOptions{}))
	fixture.Must(r.PVCs.UpdateStatus(t.Context(), pvc, metav1.UpdateOptions{}))
	r.Request("5Gi")
	return r, func(react clienttesting.ReactionFunc) { client.PrependReactor("patch", "*", react) }
}

// crashAt fails the nth write, counted from zero, and all after it.
func crashAt(n int) clienttesting.ReactionFunc {
	return func(clienttesting.Action) (bool, runtime.Object, error) {
		n--
		return n < 0, nil, errors.New("crashed")
	}
}

func responses() []error {
	return []error{
		nil,
		fixture.StatusError(drivererr.DeadlineExceeded),
		fixture.StatusError(fixture.Internal),
		fixture.StatusError(drivererr.InvalidArgument),
		fixture.StatusError(drivererr.FailedPrecondition),
	}
}

func TestWeFinishEachExpansionThatUpstreamLeaves(t *testing.T) {
	for _, c := range cells() {
		r, _ := planted(t, c)
		before := r.PV().Spec.Capacity.Storage()
		for range 3 {
			require.NoError(t, r.Expand())
			require.NoError(t, r.OnNode(nil))
		}
		end := r.PVC().Status
		volume := r.PV().Spec.Capacity.Storage()
		assert.GreaterOrEqual(t, gi(end.Capacity.Storage()), int64(5), "%+v", c)
		if c.nodeOnly {
			assert.Equal(t, gi(end.Capacity.Storage()), gi(volume), "%+v", c)
		} else {
			assert.GreaterOrEqual(t, gi(volume), gi(before), "%+v", c)
		}
		assert.Empty(t, end.Conditions, "%+v", c)
		assert.Empty(t, end.AllocatedResourceStatuses, "%+v", c)
		assert.Empty(t, r.PV().Annotations, "%+v", c)
	}
}

// upstreamTarget is a model of the size that an upstream resizer calls the driver with just after its
// start, when it remembers no error. It is zero if that waits for the node.
func upstreamTarget(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, nodeOnly bool) int64 {
	requested := gi(pvc.Spec.Resources.Requests.Storage())
	volume := gi(pv.Spec.Capacity.Storage())
	allocated := gi(pvc.Status.AllocatedResources.Storage())
	status := pvc.Status.AllocatedResourceStatuses["storage"]
	switch {
	case gi(pvc.Status.Capacity.Storage()) >= requested:
		return 0
	case status == corev1.PersistentVolumeClaimNodeResizePending,
		status == corev1.PersistentVolumeClaimNodeResizeInProgress:
		if volume >= allocated || volume >= requested {
			return 0
		}
	case allocated == 0,
		volume < requested && (status == "" || status == corev1.PersistentVolumeClaimControllerResizeInfeasible),
		volume >= requested && nodeOnly && status == corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return requested
	}
	return allocated
}

// From each state, our resizer gets each response and stops before each of its writes.
func TestUpstreamFinishesEachExpansionThatWeLeave(t *testing.T) {
	for _, c := range cells() {
		for _, response := range responses() {
			for writes := range 4 {
				r, intercept := planted(t, c)
				what := fmt.Sprintf("%+v, %v, %d writes", c, response, writes)
				before := r.PVC().ResourceVersion
				intercept(crashAt(writes))
				r.Err = response
				_ = r.Expand()
				pvc, pv := r.PVC(), r.PV()
				if pvc.ResourceVersion == before {
					continue // the state is upstream's own
				}

				target := upstreamTarget(pvc, pv, c.nodeOnly)
				if target == 0 { // the kubelet reads these
					status := pvc.Status.AllocatedResourceStatuses["storage"]
					allocated := gi(pvc.Status.AllocatedResources.Storage())
					require.Equal(t, corev1.PersistentVolumeClaimNodeResizePending, status, what)
					require.Contains(t, r.State().Conditions, corev1.PersistentVolumeClaimFileSystemResizePending, what)
					require.GreaterOrEqual(t, gi(pv.Spec.Capacity.Storage()), allocated, what)
				} else if mayHaveLanded := !drivererr.CodeOf(response).Final(); mayHaveLanded && len(r.Calls) > 0 {
					require.Equal(t, r.Calls[0], fmt.Sprint(target, "Gi"), what)
				}
			}
		}
	}
}

// The messages of the upstream resizer's ModifyingVolume condition.
const (
	upstreamBegan  = "ModifyVolume operation in progress."
	upstreamFailed = "ModifyVolume operation failed. Waiting for retry."
)

// A modification is a PVC as the upstream resizer may leave it, after the user has gone on to ask for "silver".
type modification struct {
	name           string
	status, target string
	message        string // of ModifyingVolume, if that is there
	errorCode      string // the reason of ModifyVolumeError, if that is there
	volumeHasIt    bool
	calls          hazards.Calls
}

func modifications() []modification {
	finishFirst, moveOn := hazards.Calls{"gold", "silver"}, hazards.Calls{"silver"}
	return []modification{
		{name: "not begun", calls: moveOn},
		{name: "waiting for a class", status: "Pending", calls: moveOn},
		{name: "in a first attempt", status: "InProgress", target: "gold", message: upstreamBegan, calls: finishFirst},
		{
			name: "between its last writes", status: "InProgress", target: "gold",
			message: upstreamBegan, volumeHasIt: true, calls: finishFirst,
		},
		{
			name: "after a timeout", status: "InProgress", target: "gold",
			message: upstreamBegan, errorCode: "DeadlineExceeded", calls: finishFirst,
		},
		{
			name: "after a final error", status: "InProgress", target: "gold",
			message: upstreamFailed, errorCode: "Internal", calls: moveOn,
		},
		{
			name: "retrying a final error", status: "InProgress", target: "gold",
			message: upstreamBegan, errorCode: "Internal", calls: finishFirst,
		},
		{
			name: "after a timeout of that retry", status: "InProgress", target: "gold",
			message: upstreamFailed, errorCode: "Unavailable", calls: finishFirst,
		},
		{
			name: "infeasible", status: "Infeasible", target: "gold",
			message: upstreamFailed, errorCode: "InvalidArgument", calls: moveOn,
		},
		{
			name: "retrying an infeasible class", status: "InProgress", target: "gold",
			message: upstreamBegan, errorCode: "InvalidArgument", calls: finishFirst,
		},
		{
			name: "waiting for a class after an error", status: "Pending", target: "gold",
			message: upstreamFailed, errorCode: "Internal", calls: moveOn,
		},
	}
}

func (m modification) plant(t *testing.T) (*hazards.ResizeRig, func(clienttesting.ReactionFunc)) {
	r, client := rig(t)
	r.RequestClass("gold")
	r.RequestClass("silver")
	pvc := r.PVC()
	if m.status != "" {
		setModifyStatus(pvc, m.status, "")
	}
	if m.target != "" {
		pvc.Status.ModifyVolumeStatus.TargetVolumeAttributesClassName = r.Name + "-" + m.target
		setConditions(pvc, "ModifyingVolume")
		pvc.Status.Conditions[0].Message = m.message
	}
	if m.errorCode != "" {
		setConditions(pvc, "ModifyVolumeError:"+m.errorCode)
	}
	fixture.Must(r.PVCs.UpdateStatus(t.Context(), pvc, metav1.UpdateOptions{}))
	if m.volumeHasIt {
		fixture.Patch(r.PVs, r.Name, fixture.RequestClass(r.Name+"-"+m.target))
	}
	return r, func(react clienttesting.ReactionFunc) { client.PrependReactor("patch", "*", react) }
}

func TestWeFinishEachModificationThatUpstreamLeaves(t *testing.T) {
	for _, m := range modifications() {
		t.Run(m.name, func(t *testing.T) {
			r, _ := m.plant(t)
			for range 3 {
				require.NoError(t, r.Modify())
			}
			r.Expect(m.calls, hazards.Sized("1Gi").WithClass("silver"))
		})
	}
}

// upstreamClass is a model of the class that an upstream resizer applies just after its start, or "".
func upstreamClass(pvc *corev1.PersistentVolumeClaim) string {
	wanted := ptr.Deref(pvc.Spec.VolumeAttributesClassName, "")
	last := pvc.Status.ModifyVolumeStatus
	switch {
	case last != nil && last.Status == corev1.PersistentVolumeClaimModifyVolumeInProgress:
		return last.TargetVolumeAttributesClassName
	case last == nil && wanted == ptr.Deref(pvc.Status.CurrentVolumeAttributesClassName, ""):
		return ""
	}
	return wanted
}

func TestUpstreamFinishesEachModificationThatWeLeave(t *testing.T) {
	for _, m := range modifications() {
		for _, response := range responses() {
			for writes := range 4 {
				r, intercept := m.plant(t)
				what := fmt.Sprintf("%s, %v, %d writes", m.name, response, writes)
				intercept(crashAt(writes))
				r.Err = response
				err := r.Modify()
				next := strings.TrimPrefix(upstreamClass(r.PVC()), r.Name+"-")
				switch {
				case err == nil && r.Calls[0] == "silver":
					require.Empty(t, next, what)
					r.Expect(hazards.Calls{"silver"}, hazards.Sized("1Gi").WithClass("silver"))
				case err != nil && len(r.Calls) > 0 && !drivererr.CodeOf(response).Final():
					require.Equal(t, r.Calls[0], next, "%s: that call may have landed", what)
				default:
					require.NotEmpty(t, next, what)
				}
			}
		}
	}
}
