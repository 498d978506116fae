package resize_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

// A cell is a 1Gi PVC that asks for 5Gi, as external-resizer or the kubelet may leave it.
type cell struct {
	status, conditions string
	allocated, volume  string
	nodeOnly           bool
	want               string // the size to expand to, or "" to do nothing
}

func cells() []cell {
	return []cell{
		{volume: "1Gi", want: "5Gi"},
		{allocated: "2Gi", volume: "2Gi", want: "5Gi"},
		{conditions: "Resizing", volume: "1Gi", want: "5Gi"},
		{allocated: "8Gi", volume: "8Gi", want: "8Gi"},
		// the allocated size would leave the PVC short for ever
		{allocated: "2Gi", volume: "8Gi", want: "5Gi"},
		{conditions: "FileSystemResizePending", allocated: "8Gi", volume: "8Gi", want: "8Gi"},
		{conditions: "FileSystemResizePending", volume: "5Gi", want: ""},
		{conditions: "FileSystemResizePending", volume: "2Gi", want: "5Gi"},
		{volume: "5Gi", want: "5Gi"},
		{
			status: "ControllerResizeInProgress", conditions: "ControllerResizeError",
			allocated: "8Gi", volume: "1Gi", want: "5Gi",
		},
		{
			status: "ControllerResizeInProgress", conditions: "Resizing ControllerResizeError",
			allocated: "8Gi", volume: "1Gi", want: "8Gi",
		},
		{status: "ControllerResizeInProgress", conditions: "Resizing", allocated: "8Gi", volume: "1Gi", want: "8Gi"},
		{status: "ControllerResizeInProgress", conditions: "Resizing", allocated: "2Gi", volume: "1Gi", want: "2Gi"},
		{status: "ControllerResizeInProgress", conditions: "Resizing", allocated: "2Gi", volume: "8Gi", want: "2Gi"},
		// between its two last writes
		{status: "ControllerResizeInProgress", conditions: "Resizing", allocated: "5Gi", volume: "5Gi", want: "5Gi"},
		{
			status: "ControllerResizeInProgress", conditions: "Resizing FileSystemResizePending NodeResizeError",
			allocated: "8Gi", volume: "8Gi", want: "8Gi",
		},
		{status: "ControllerResizeInProgress", volume: "1Gi", want: "5Gi"},
		{
			status: "ControllerResizeInProgress", conditions: "ControllerResizeError",
			allocated: "8Gi", volume: "8Gi", want: "8Gi",
		},
		{
			status: "ControllerResizeInfeasible", conditions: "Resizing ControllerResizeError",
			allocated: "8Gi", volume: "1Gi", want: "5Gi",
		},
		{
			status: "ControllerResizeInfeasible", conditions: "ControllerResizeError",
			allocated: "8Gi", volume: "8Gi", want: "8Gi",
		},
		{
			status: "NodeResizePending", conditions: "Resizing FileSystemResizePending",
			allocated: "2Gi", volume: "2Gi", want: "",
		},
		{
			status: "NodeResizePending", conditions: "FileSystemResizePending",
			allocated: "2Gi", volume: "1Gi", want: "2Gi",
		},
		{status: "NodeResizePending", conditions: "FileSystemResizePending", allocated: "8Gi", volume: "6Gi", want: ""},
		// left from a finished expansion
		{status: "NodeResizePending", allocated: "1Gi", volume: "1Gi", want: "5Gi"},
		{status: "NodeResizeInProgress", allocated: "1Gi", volume: "1Gi", want: "5Gi"},
		{
			status: "NodeResizeInProgress", conditions: "Resizing FileSystemResizePending NodeResizeError",
			allocated: "2Gi", volume: "2Gi", want: "",
		},
		{
			status: "NodeResizeInProgress", conditions: "FileSystemResizePending",
			allocated: "2Gi", volume: "2Gi", want: "",
		},
		{
			status: "NodeResizeInProgress", conditions: "FileSystemResizePending",
			allocated: "2Gi", volume: "1Gi", want: "2Gi",
		},
		{
			status: "NodeResizeInProgress", conditions: "FileSystemResizePending",
			allocated: "5120Mi", volume: "5368709120", want: "",
		},
		{status: "NodeResizeInfeasible", conditions: "NodeResizeError", allocated: "2Gi", volume: "2Gi", want: "2Gi"},
		{
			status: "NodeResizeInfeasible", conditions: "NodeResizeError",
			allocated: "2Gi", volume: "2Gi", nodeOnly: true, want: "2Gi",
		},
		{status: "NodeResizeInfeasible", conditions: "NodeResizeError", allocated: "8Gi", volume: "8Gi", want: "8Gi"},
		{
			status: "NodeResizeInfeasible", conditions: "NodeResizeError",
			allocated: "8Gi", volume: "8Gi", nodeOnly: true, want: "5Gi",
		},
	}
}

func (c cell) apply(pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	pvc.Spec.Resources.Requests = fixture.Storage("5Gi")
	pv.Spec.Capacity = fixture.Storage(c.volume)
	if c.allocated != "" {
		pvc.Status.AllocatedResources = fixture.Storage(c.allocated)
	}
	if c.status != "" {
		setResizeStatus(pvc, corev1.ClaimResourceStatus(c.status))
	}
	setConditions(pvc, c.conditions)
}

func setResizeStatus(pvc *corev1.PersistentVolumeClaim, status corev1.ClaimResourceStatus) {
	pvc.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{"storage": status}
}

func setModifyStatus(pvc *corev1.PersistentVolumeClaim, status, target string) {
	pvc.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{
		Status:                          corev1.PersistentVolumeClaimModifyVolumeStatus(status),
		TargetVolumeAttributesClassName: target,
	}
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
	return fixture.BoundPVC(cluster(false).Admin, "data")
}

func TestPlanExpansion(t *testing.T) {
	unknown := []cell{{status: "FromTheFuture", volume: "1Gi"}, {status: "FromTheFuture", volume: "8Gi"}}
	for _, c := range append(cells(), unknown...) {
		pvc, pv := bound()
		c.apply(pvc, pv)
		plan := resize.PlanExpansion(pvc, pv, c.nodeOnly)
		got := ""
		if plan.Action == resize.Call {
			got = plan.Size.String()
		}
		assert.Equal(t, c.want, got, "%+v", c)
		assert.NotEmpty(t, plan.Reason)
	}
}

func TestNoExpansionStarts(t *testing.T) {
	for want, edit := range map[string]func(*corev1.PersistentVolumeClaim, *corev1.PersistentVolume){
		"PVC is not bound": func(pvc *corev1.PersistentVolumeClaim, _ *corev1.PersistentVolume) {
			pvc.Status.Phase = corev1.ClaimLost
		},
		"not bound to this PVC": func(_ *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
			pv.Spec.ClaimRef.UID = "earlier"
		},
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
		{wanted: "bronze", action: resize.Nothing},
		{action: resize.Nothing},
		{wanted: "gold", action: resize.Call, class: "gold"},
		{wanted: "missing", action: resize.MarkPending, class: "missing"},
		{wanted: "missing", status: "Pending", target: "missing", action: resize.Nothing, class: "missing"},
		{
			wanted: "missing", status: "Pending", target: "gold", conditions: "ModifyingVolume ModifyVolumeError",
			action: resize.Nothing, class: "missing",
		},
		{wanted: "gold", status: "Pending", target: "gold", action: resize.Call, class: "gold"},
		{wanted: "gold", status: "Pending", target: "missing", action: resize.Call, class: "gold"},
		{
			wanted: "silver", status: "InProgress", target: "gold", conditions: "ModifyingVolume",
			action: resize.Call, class: "gold",
		},
		{
			wanted: "silver", status: "InProgress", target: "gold", conditions: "ModifyVolumeError:DeadlineExceeded",
			action: resize.Call, class: "gold",
		},
		{
			wanted: "silver", status: "InProgress", target: "gold", conditions: "ModifyVolumeError",
			action: resize.Call, class: "gold",
		},
		// of an attempt that is not known
		{
			wanted: "silver", status: "InProgress", target: "gold", conditions: "ModifyVolumeError:Internal",
			action: resize.Call, class: "gold",
		},
		{
			wanted: "missing", status: "InProgress", target: "gold", conditions: "ModifyingVolume",
			action: resize.Call, class: "gold",
		},
		{
			wanted: "silver", status: "InProgress", target: "missing", conditions: "ModifyingVolume",
			action: resize.Nothing, class: "missing",
		},
		{
			status: "InProgress", target: "gold", conditions: "ModifyVolumeError:Internal",
			action: resize.Call, class: "gold",
		},
		{wanted: "gold", status: "Infeasible", target: "gold", action: resize.Call, class: "gold"},
		{wanted: "bronze", status: "Infeasible", target: "gold", action: resize.Call, class: "bronze"},
		{status: "Infeasible", target: "gold", conditions: "ModifyingVolume ModifyVolumeError", action: resize.Cancel},
		{status: "Infeasible", target: "gold", conditions: "ModifyVolumeError", action: resize.Nothing},
		{wanted: "gold", status: "FromTheFuture", target: "gold", action: resize.Nothing},
	} {
		pvc, pv := bound()
		pvc.Spec.VolumeAttributesClassName = &c.wanted
		pvc.Status.CurrentVolumeAttributesClassName = ptr.To("bronze")
		setConditions(pvc, c.conditions)
		if c.status != "" {
			setModifyStatus(pvc, c.status, c.target)
		}
		plan := resize.PlanModification(pvc, pv, func(name string) bool { return name != "missing" })
		assert.Equal(t, c.action, plan.Action, "%+v", c)
		assert.Equal(t, c.class, plan.Class, "%+v", c)
		assert.NotEmpty(t, plan.Reason)
	}
}
