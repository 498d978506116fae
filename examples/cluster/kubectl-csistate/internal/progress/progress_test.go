package progress_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/progress"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// boundPVC returns a PVC of 1Gi with these conditions, which spaces separate.
func boundPVC(conditions string) *corev1.PersistentVolumeClaim {
	pvc, _ := fixture.BoundPVC(fakeapi.New().Client(), "data")
	for name := range strings.FieldsSeq(conditions) {
		pvc.Status.Conditions = append(pvc.Status.Conditions, corev1.PersistentVolumeClaimCondition{
			Type:   corev1.PersistentVolumeClaimConditionType(name),
			Status: corev1.ConditionTrue,
		})
	}
	return pvc
}

func TestExpansionProgress(t *testing.T) {
	// The PVC has 1Gi and asks for 5Gi.
	for _, c := range []struct {
		status, conditions, allocated string
		want                          progress.Stage
		onNode                        bool
	}{
		{want: progress.Waiting},
		{conditions: "Resizing", want: progress.Running}, // on 1.29
		{conditions: "Resizing FileSystemResizePending", want: progress.Waiting, onNode: true}, // on 1.29
		{status: "ControllerResizeInProgress", conditions: "Resizing", allocated: "5Gi", want: progress.Running},
		{status: "ControllerResizeInProgress", conditions: "ControllerResizeError", want: progress.Failing},
		{status: "ControllerResizeInfeasible", allocated: "5Gi", want: progress.Infeasible},
		{status: "ControllerResizeInfeasible", allocated: "8Gi", want: progress.Waiting}, // it was lowered
		{status: "NodeResizePending", allocated: "5Gi", want: progress.Waiting, onNode: true},
		{status: "NodeResizePending", allocated: "1Gi", want: progress.Waiting}, // left from a finished one
		{status: "NodeResizeInProgress", allocated: "5Gi", want: progress.Running, onNode: true},
		{status: "NodeResizeInProgress", conditions: "NodeResizeError", want: progress.Failing, onNode: true},
		{status: "NodeResizeInfeasible", allocated: "5Gi", want: progress.Infeasible, onNode: true},
		{status: "NodeResizeInfeasible", allocated: "8Gi", want: progress.Failing, onNode: true},
	} {
		pvc := boundPVC(c.conditions)
		pvc.Spec.Resources.Requests = fixture.Storage("5Gi")
		pvc.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: corev1.ClaimResourceStatus(c.status),
		}
		if c.allocated != "" {
			pvc.Status.AllocatedResources = fixture.Storage(c.allocated)
		}
		got := progress.OfExpansion(pvc)
		assert.Equal(t, c.want, got.Stage, "%+v", c)
		assert.Equal(t, c.onNode, got.OnNode, "%+v", c)
	}
}

func TestAPVCThatAsksForNothingHasNoProgress(t *testing.T) {
	pvc := boundPVC("")
	unbound := pvc.DeepCopy()
	unbound.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
	unbound.Spec.VolumeAttributesClassName = &pvc.Name
	for _, pvc := range []*corev1.PersistentVolumeClaim{pvc, unbound} {
		assert.Zero(t, progress.OfExpansion(pvc))
		assert.Zero(t, progress.OfModification(pvc))
	}
}

func TestARetryDoesNotMakeAFailureYounger(t *testing.T) {
	pvc := boundPVC("")
	pvc.Spec.Resources.Requests = fixture.Storage("5Gi")
	failed := time.Unix(1000, 0)
	pvc.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
		{Type: corev1.PersistentVolumeClaimResizing, LastTransitionTime: metav1.Unix(2000, 0)},
		{
			Type:               corev1.PersistentVolumeClaimControllerResizeError,
			LastTransitionTime: metav1.NewTime(failed),
			Message:            "full",
		},
	}
	want := progress.Report{Stage: progress.Failing, Since: failed, Error: "full"}
	assert.Equal(t, want, progress.OfExpansion(pvc))
}

func TestModificationProgress(t *testing.T) {
	for _, c := range []struct {
		wanted, status, target, conditions string
		want                               progress.Stage
		class                              string
	}{
		{wanted: "gold", want: progress.Waiting, class: "gold"},
		{wanted: "gold", status: "Pending", target: "gold", want: progress.WaitingForClass, class: "gold"},
		{wanted: "gold", status: "InProgress", target: "gold", want: progress.Running, class: "gold"},
		{wanted: "gold", status: "InProgress", target: "iron", want: progress.Running, class: "iron"},
		{
			wanted: "a", status: "InProgress", target: "a", conditions: "ModifyVolumeError",
			want: progress.Failing, class: "a",
		},
		{wanted: "gold", status: "Infeasible", target: "gold", want: progress.Infeasible, class: "gold"},
		{wanted: "gold", status: "Infeasible", target: "iron", want: progress.Waiting, class: "gold"},
		{status: "Infeasible", target: "iron", want: progress.None}, // the user has withdrawn it
	} {
		pvc := boundPVC(c.conditions)
		pvc.Spec.VolumeAttributesClassName = &c.wanted
		if c.status != "" {
			pvc.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{
				Status:                          corev1.PersistentVolumeClaimModifyVolumeStatus(c.status),
				TargetVolumeAttributesClassName: c.target,
			}
		}
		got := progress.OfModification(pvc)
		assert.Equal(t, c.want, got.Stage, "%+v", c)
		assert.Equal(t, c.class, got.Class, "%+v", c)
	}
}

func TestAnOlderResizerPutsItsErrorInModifyingVolume(t *testing.T) { // R24
	const reason = "rpc error: code = InvalidArgument desc = no such tier"
	pvc := boundPVC("ModifyingVolume")
	pvc.Spec.VolumeAttributesClassName = new("gold")
	pvc.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{
		Status:                          corev1.PersistentVolumeClaimModifyVolumeInfeasible,
		TargetVolumeAttributesClassName: "gold",
	}
	want := progress.Report{Stage: progress.Infeasible, Class: "gold", Error: reason}
	for _, separator := range []string{"", " ", ": "} { // its releases differ
		message := "ModifyVolume failed with error" + separator + reason + ". Waiting for retry."
		pvc.Status.Conditions[0].Message = message
		assert.Equal(t, want, progress.OfModification(pvc), message)
	}
}
