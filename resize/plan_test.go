package resize_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

// A cell is a 1Gi claim that asks for 5Gi, as the upstream resizer or the kubelet may leave it.
type cell struct {
	status, conditions string
	allocated, volume  string
	nodeOnly           bool
	want               string // the size to expand to, or "" to do nothing
}

func cells() []cell {
	return []cell{
		{"", "", "", "1Gi", false, "5Gi"},
		{"", "", "2Gi", "2Gi", false, "5Gi"},
		{"", "Resizing", "", "1Gi", false, "5Gi"},
		{"", "", "8Gi", "8Gi", false, "8Gi"},
		{"", "", "2Gi", "8Gi", false, "5Gi"}, // the allocated size would leave the claim short for ever
		{"", "FileSystemResizePending", "8Gi", "8Gi", false, "8Gi"},
		{"", "FileSystemResizePending", "", "5Gi", false, ""},
		{"", "FileSystemResizePending", "", "2Gi", false, "5Gi"},
		{"", "", "", "5Gi", false, "5Gi"},
		{"ControllerResizeInProgress", "ControllerResizeError", "8Gi", "1Gi", false, "5Gi"},
		{"ControllerResizeInProgress", "Resizing ControllerResizeError", "8Gi", "1Gi", false, "8Gi"},
		{"ControllerResizeInProgress", "Resizing", "8Gi", "1Gi", false, "8Gi"},
		{"ControllerResizeInProgress", "Resizing", "2Gi", "1Gi", false, "2Gi"},
		{"ControllerResizeInProgress", "Resizing", "2Gi", "8Gi", false, "2Gi"},
		{"ControllerResizeInProgress", "Resizing", "5Gi", "5Gi", false, "5Gi"}, // between its two last writes
		{"ControllerResizeInProgress", "Resizing FileSystemResizePending NodeResizeError", "8Gi", "8Gi", false, "8Gi"},
		{"ControllerResizeInProgress", "", "", "1Gi", false, "5Gi"},
		{"ControllerResizeInProgress", "ControllerResizeError", "8Gi", "8Gi", false, "8Gi"},
		{"ControllerResizeInfeasible", "Resizing ControllerResizeError", "8Gi", "1Gi", false, "5Gi"},
		{"ControllerResizeInfeasible", "ControllerResizeError", "8Gi", "8Gi", false, "8Gi"},
		{"NodeResizePending", "Resizing FileSystemResizePending", "2Gi", "2Gi", false, ""},
		{"NodeResizePending", "FileSystemResizePending", "2Gi", "1Gi", false, "2Gi"},
		{"NodeResizePending", "FileSystemResizePending", "8Gi", "6Gi", false, ""},
		{"NodeResizePending", "", "1Gi", "1Gi", false, "5Gi"}, // left from a finished expansion
		{"NodeResizeInProgress", "", "1Gi", "1Gi", false, "5Gi"},
		{"NodeResizeInProgress", "Resizing FileSystemResizePending NodeResizeError", "2Gi", "2Gi", false, ""},
		{"NodeResizeInProgress", "FileSystemResizePending", "2Gi", "2Gi", false, ""},
		{"NodeResizeInProgress", "FileSystemResizePending", "2Gi", "1Gi", false, "2Gi"},
		{"NodeResizeInProgress", "FileSystemResizePending", "5120Mi", "5368709120", false, ""},
		{"NodeResizeInfeasible", "NodeResizeError", "2Gi", "2Gi", false, "2Gi"},
		{"NodeResizeInfeasible", "NodeResizeError", "2Gi", "2Gi", true, "2Gi"},
		{"NodeResizeInfeasible", "NodeResizeError", "8Gi", "8Gi", false, "8Gi"},
		{"NodeResizeInfeasible", "NodeResizeError", "8Gi", "8Gi", true, "5Gi"},
	}
}

func (c cell) apply(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	pvc.Spec.Resources.Requests, pv.Spec.Capacity = fixture.Storage("5Gi"), fixture.Storage(c.volume)
	if c.allocated != "" {
		pvc.Status.AllocatedResources = fixture.Storage(c.allocated)
	}
	if c.status != "" {
		pvc.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{"storage": corev1.ClaimResourceStatus(c.status)}
	}
	setConditions(pvc, c.conditions)
}

// setConditions takes words of the form Type or Type:Reason.
func setConditions(pvc *corev1.PersistentVolumeClaim, words string) {
	for word := range strings.FieldsSeq(words) {
		name, reason, _ := strings.Cut(word, ":")
		pvc.Status.Conditions = append(pvc.Status.Conditions, corev1.PersistentVolumeClaimCondition{
			Type: corev1.PersistentVolumeClaimConditionType(name), Status: corev1.ConditionTrue, Reason: reason,
		})
	}
}

func bound() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	return fixture.BoundClaim(cluster(false).Admin, "data")
}

func TestPlanExpansion(t *testing.T) {
	for _, c := range append(cells(), cell{status: "FromTheFuture", volume: "1Gi"}, cell{status: "FromTheFuture", volume: "8Gi"}) {
		pvc, pv := bound()
		c.apply(pvc, pv)
		plan, got := resize.PlanExpansion(pvc, pv, c.nodeOnly), ""
		if plan.Action == resize.Call {
			got = plan.Size.String()
		}
		assert.Equal(t, c.want, got, "%+v", c)
		assert.NotEmpty(t, plan.Reason)
	}
}

func TestNoExpansionStarts(t *testing.T) {
	for want, edit := range map[string]func(*corev1.PersistentVolumeClaim, *corev1.PersistentVolume){
		"claim is not bound": func(pvc *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
			pvc.Status.Phase = corev1.ClaimLost
		},
		"not bound to this claim": func(_ *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "earlier" },
		"has the size": func(pvc *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
			pvc.Status.Capacity = fixture.Storage("5368709120")
		},
	} {
		pvc, pv := bound()
		cell{volume: "1Gi"}.apply(pvc, pv)
		edit(pvc, pv)
		plan := resize.PlanExpansion(pvc, pv, false)
		assert.Equal(t, resize.Nothing, plan.Action)
		assert.Contains(t, plan.Reason, want)
	}
	assert.Equal(t, resize.Nothing, resize.PlanExpansion(nil, nil, false).Action)
}

func TestPlanModification(t *testing.T) {
	for _, c := range []struct {
		wanted, status, target, conditions string // the current class is "bronze"
		action                             resize.Action
		class                              string
	}{
		{"bronze", "", "", "", resize.Nothing, ""},
		{"", "", "", "", resize.Nothing, ""},
		{"gold", "", "", "", resize.Call, "gold"},
		{"missing", "", "", "", resize.MarkPending, "missing"},
		{"missing", "Pending", "missing", "", resize.Nothing, "missing"},
		{"missing", "Pending", "gold", "ModifyingVolume ModifyVolumeError", resize.Nothing, "missing"},
		{"gold", "Pending", "gold", "", resize.Call, "gold"},
		{"gold", "Pending", "missing", "", resize.Call, "gold"},
		{"silver", "InProgress", "gold", "ModifyingVolume", resize.Call, "gold"},
		{"silver", "InProgress", "gold", "ModifyVolumeError:DeadlineExceeded", resize.Call, "gold"},
		{"silver", "InProgress", "gold", "ModifyVolumeError", resize.Call, "gold"},
		{"silver", "InProgress", "gold", "ModifyVolumeError:Internal", resize.Call, "gold"}, // of an attempt that is not known
		{"missing", "InProgress", "gold", "ModifyingVolume", resize.Call, "gold"},
		{"silver", "InProgress", "missing", "ModifyingVolume", resize.Nothing, "missing"},
		{"", "InProgress", "gold", "ModifyVolumeError:Internal", resize.Call, "gold"},
		{"gold", "Infeasible", "gold", "", resize.Call, "gold"},
		{"bronze", "Infeasible", "gold", "", resize.Call, "bronze"},
		{"", "Infeasible", "gold", "ModifyingVolume ModifyVolumeError", resize.Cancel, ""},
		{"", "Infeasible", "gold", "ModifyVolumeError", resize.Nothing, ""},
		{"gold", "FromTheFuture", "gold", "", resize.Nothing, ""},
	} {
		pvc, pv := bound()
		pvc.Spec.VolumeAttributesClassName, pvc.Status.CurrentVolumeAttributesClassName = &c.wanted, ptr.To("bronze")
		if setConditions(pvc, c.conditions); c.status != "" {
			pvc.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{Status: corev1.PersistentVolumeClaimModifyVolumeStatus(c.status), TargetVolumeAttributesClassName: c.target}
		}
		plan := resize.PlanModification(pvc, pv, func(name string) bool { return name != "missing" })
		assert.Equal(t, fmt.Sprint(c.action, c.class), fmt.Sprint(plan.Action, plan.Class), "%+v", c)
		assert.NotEmpty(t, plan.Reason)
	}
}
