package resize_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

func rig(t *testing.T) (*hazards.ResizeRig, *fake.Clientset) {
	c := cluster(false)
	return hazards.NewResizeRig(t, c), c.Subject.(*fake.Clientset)
}

const (
	pvcWrite = "patch persistentvolumeclaims/status"
	pvWrite  = "patch persistentvolumes"
)

func TestPatchPVCStatusWithRV(t *testing.T) {
	r, client := rig(t)
	ctx := t.Context()
	pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	old := fixture.Touch(r.PVCs, r.PVC())
	updated := old.DeepCopy()
	updated.Labels = nil
	updated.Annotations = map[string]string{"new": "x"}
	updated.Status.AccessModes = nil
	updated.Status.Capacity = fixture.Storage("2Gi")

	written := fixture.Must(resize.PatchPVCStatusWithRV(ctx, pvcs, old, updated))
	updated.ResourceVersion = written.ResourceVersion
	assert.Empty(t, cmp.Diff(updated, written, cmpopts.EquateEmpty()))

	// The old copy is stale now, even for a patch that changes nothing.
	_, err := resize.PatchPVCStatusWithRV(ctx, pvcs, old, old)
	assert.True(t, preconditions.IsStale(err))
	assert.Equal(t, []string{pvcWrite, pvcWrite}, fixture.Requests(client))

	// A change to the spec is refused before any request.
	updated.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("9Gi")
	_, err = resize.PatchPVCStatusWithRV(ctx, pvcs, written, updated)
	require.ErrorContains(t, err, "cannot change spec")
	assert.Empty(t, fixture.Requests(client))

	// A client for the wrong namespace finds no PVC.
	_, err = resize.PatchPVCStatusWithRV(ctx, client.CoreV1().PersistentVolumeClaims("other"), written, written)
	assert.True(t, preconditions.IsGone(err))
}

func TestRequestsForEachOperation(t *testing.T) {
	r, client := rig(t)
	r.Request("2Gi")
	r.RequestClass("gold")
	for _, operation := range []func() error{r.Expand, r.Modify} {
		require.NoError(t, errors.Join(operation(), operation()))
		assert.Equal(t, []string{pvcWrite, pvWrite, pvcWrite}, fixture.Requests(client))
	}

	r.Request("3Gi")
	r.RequestClass("silver")
	for _, operation := range []func() error{r.Expand, r.Modify} {
		r.DuringCall = func() { // unrelated edits make both later writes conflict
			fixture.Touch(r.PVCs, r.PVC())
			fixture.Touch(r.PVs, r.PV())
		}
		require.NoError(t, operation())
		assert.Equal(t, []string{
			pvcWrite,
			pvWrite, "get persistentvolumes", pvWrite,
			pvcWrite, "get persistentvolumeclaims", pvcWrite,
		}, fixture.Requests(client))
	}
	r.Expect(hazards.Calls{"2Gi", "gold", "3Gi", "silver"}, hazards.Sized("3Gi").WithClass("silver"))
}

func TestEachEventWritesItsRowAndNothingElse(t *testing.T) {
	r, _ := rig(t)
	fixture.Patch(r.PVCs, r.Name, `{"status": {
		"conditions": [{"type": "Other", "status": "True"}],
		"capacity": {"a/b": "7"},
		"allocatedResources": {"a/b": "7"},
		"allocatedResourceStatuses": {"a/b": "NodeResizePending"}
	}}`, "status")
	type row struct {
		status               corev1.ClaimResourceStatus
		allocated, preResize string
		nodeNotRequired      bool
		state                hazards.ResizeState // without the condition Other
	}
	expect := func(want row) {
		t.Helper()
		pvc, pv := r.PVC(), r.PV()
		status := pvc.Status
		_, notRequired := pvc.Annotations["volume.kubernetes.io/node-expansion-not-required"]
		want.state = want.state.WithConditions("Other")
		assert.Equal(t, want, row{
			status:          status.AllocatedResourceStatuses["storage"],
			allocated:       status.AllocatedResources.Storage().String(),
			preResize:       pv.Annotations["volume.alpha.kubernetes.io/pre-resize-capacity"],
			nodeNotRequired: notRequired,
			state:           r.State(),
		})

		// Another resource's entries stay as they are.
		assert.Equal(t, "7", status.Capacity.Name("a/b", "").String())
		assert.Equal(t, "7", status.AllocatedResources.Name("a/b", "").String())
		assert.EqualValues(t, "NodeResizePending", status.AllocatedResourceStatuses["a/b"])
	}
	expand := func(code drivererr.Code) {
		t.Helper()
		r.Err = nil
		if code != drivererr.None {
			r.Err = fixture.StatusError(code)
		}
		require.ErrorIs(t, r.Expand(), r.Err)
	}
	r.Request("2Gi")
	expand(drivererr.Unavailable)
	expect(row{
		status: "ControllerResizeInProgress", allocated: "2Gi",
		state: hazards.Sized("1Gi").WithConditions("Resizing"),
	})
	expand(drivererr.FailedPrecondition)
	expect(row{
		status: "ControllerResizeInProgress", allocated: "2Gi",
		state: hazards.Sized("1Gi").WithConditions("ControllerResizeError"),
	})
	expand(drivererr.OutOfRange)
	expect(row{
		status: "ControllerResizeInfeasible", allocated: "2Gi",
		state: hazards.Sized("1Gi").WithConditions("ControllerResizeError"),
	})
	expand(drivererr.None)
	expect(row{allocated: "2Gi", nodeNotRequired: true, state: hazards.Sized("2Gi")})

	r.Request("3Gi")
	r.NodeStep = true
	expand(drivererr.None)
	expect(row{
		status: "NodeResizePending", allocated: "3Gi", preResize: "2Gi",
		state: hazards.AwaitingNode("2Gi", "3Gi"),
	})
	require.Error(t, r.OnNode(fixture.StatusError(fixture.Internal)))
	expect(row{
		status: "NodeResizeInProgress", allocated: "3Gi", preResize: "2Gi",
		state: hazards.AwaitingNode("2Gi", "3Gi").WithConditions("NodeResizeError"),
	})
	require.NoError(t, r.OnNode(nil))
	expect(row{allocated: "3Gi", preResize: "2Gi", state: hazards.Sized("3Gi")})
	expand(drivererr.None)
	expect(row{allocated: "3Gi", state: hazards.Sized("3Gi")})
}

func TestALongErrorIsShortened(t *testing.T) {
	r, _ := rig(t)
	r.Request("2Gi")
	r.Err = fmt.Errorf("%s: %w", strings.Repeat("x", 50_000), fixture.StatusError(fixture.Internal))
	require.Error(t, r.Expand())
	assert.LessOrEqual(t, len(r.PVC().Status.Conditions[0].Message), 1024)
}

func TestADriverThatExpandsOnlyOnTheNode(t *testing.T) {
	r, _ := rig(t)
	r.NodeOnly()
	r.Request("9Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.OnNode(fixture.StatusError(drivererr.OutOfRange)))
	r.Request("2Gi")
	require.NoError(t, errors.Join(r.Expand(), r.OnNode(nil)))
	r.Expect(hazards.Calls{"9Gi on the node", "2Gi on the node"}, hazards.Sized("2Gi"))
}

func TestARecoveryLowersTheVolumeAfterACrash(t *testing.T) {
	r, _ := rig(t)
	r.NodeOnly()
	r.Request("9Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.OnNode(fixture.StatusError(drivererr.OutOfRange)))
	r.Request("2Gi")
	fixture.Must(resize.BeginExpansion(t.Context(), r.PVCs, r.PVs, r.PVC(), r.PV(), true))
	require.NoError(t, r.Expand())
	assert.Equal(t, "2Gi", r.PV().Spec.Capacity.Storage().String())
}

func TestOnlyTheCurrentAttemptSetsANodeOnlyVolume(t *testing.T) {
	r, _ := rig(t)
	r.NodeOnly()
	r.Request("9Gi")
	late := fixture.Must(resize.BeginExpansion(t.Context(), r.PVCs, r.PVs, r.PVC(), r.PV(), true))
	require.NoError(t, r.Expand())
	require.Error(t, r.OnNode(fixture.StatusError(drivererr.OutOfRange)))
	r.Request("2Gi")
	require.NoError(t, r.Expand())

	_, err := resize.FinishExpansion(t.Context(), r.PVCs, r.PVs, late, late.Size, true)
	assert.True(t, preconditions.IsSuperseded(err))
	assert.Equal(t, "2Gi", r.PV().Spec.Capacity.Storage().String())
}

func TestADriverThatExpandsOnlyOffline(t *testing.T) {
	r, _ := rig(t)
	r.Request("2Gi")
	r.Err = fixture.StatusError(drivererr.FailedPrecondition)
	var failure *resize.Failure
	require.ErrorAs(t, r.Expand(), &failure)
	assert.Equal(t, resize.InUse, failure.Kind)
	r.Err = nil
	require.NoError(t, r.Expand())
	r.Expect(hazards.Calls{"2Gi", "2Gi"}, hazards.Sized("2Gi"))
}

func TestALateNodeAnswerMeetsTheNextExpansion(t *testing.T) {
	for _, old := range []bool{false, true} {
		r := hazards.NewResizeRig(t, cluster(old))
		r.NodeStep = true
		r.Request("2Gi")
		require.NoError(t, r.Expand())
		r.DuringCall = func() { // another call finishes this expansion, and the next one begins
			assert.NoError(t, r.OnNode(nil))
			r.Request("3Gi")
			assert.NoError(t, r.Expand())
		}
		assert.True(t, preconditions.IsSuperseded(r.OnNode(nil)))
		r.Expect(hazards.Calls{"2Gi", "2Gi on the node", "2Gi on the node", "3Gi"}, hazards.AwaitingNode("2Gi", "3Gi"))
	}
}

func TestANodeSendsNoResizeStatusToAnOldServer(t *testing.T) {
	r := hazards.NewResizeRig(t, cluster(true))
	r.NodeStep = true
	r.Request("2Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.OnNode(fixture.StatusError(drivererr.OutOfRange)))
	require.NoError(t, r.OnNode(nil))
	for _, action := range r.Admin.(*fake.Clientset).Actions() { // the kubelet's client in the rig
		if patch, ok := action.(clienttesting.PatchAction); ok {
			assert.NotContains(t, string(patch.GetPatch()), "allocatedResource")
		}
	}
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	r, client := rig(t)
	ctx := t.Context()
	pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	pvs := client.CoreV1().PersistentVolumes()
	notBegun := resize.Attempt{PVC: r.PVC(), Volume: r.PV()}
	r.RequestClass("gold")
	fixture.Patch(r.Admin.StorageV1().VolumeAttributesClasses(), r.Name+"-gold", `{"driverName":"other"}`)

	_, _, err := resize.FailExpansion(ctx, pvcs, notBegun, nil)
	require.ErrorContains(t, err, "the error is nil")
	_, err = new(resize.Resizer).ReconcileExpansion(ctx, pvcs, pvs, r.PVC(), r.PV())
	require.ErrorContains(t, err, "either PrepareExpand or")
	_, err = r.Resizer.ReconcileExpansion(ctx, pvcs, pvs, r.PVC(), nil)
	require.ErrorContains(t, err, "PersistentVolume is nil")
	_, err = resize.FinishNodeExpansion(ctx, pvcs, resize.Attempt{})
	require.ErrorContains(t, err, "PersistentVolumeClaim is nil")
	_, err = resize.FinishExpansion(ctx, pvcs, pvs, notBegun, resource.MustParse("2Gi"), false)
	require.ErrorContains(t, err, "does not come from")
	_, err = resize.BeginNodeExpansion(ctx, pvcs, r.PVC(), r.PV())
	require.ErrorContains(t, err, "does not await NodeExpandVolume")
	require.ErrorContains(t, r.Modify(), `the driver "other"`)

	// Another driver's volume is ignored.
	r.Request("2Gi")
	r.Resizer.Driver = "another.example.com"
	require.NoError(t, r.Expand())
	assert.Empty(t, fixture.Requests(client))
}

func TestNeedsSync(t *testing.T) {
	r, _ := rig(t)
	check := func(want bool, what string, change func()) {
		old := r.PVC()
		change()
		assert.Equal(t, want, resize.NeedsSync(old, r.PVC()), what)
	}
	check(true, "a resync", func() {})
	check(false, "the same size in other units", func() { r.Request("1073741824") })
	check(true, "a new size", func() { r.Request("2Gi") })
	check(true, "a new class", func() { r.RequestClass("gold") })
	r.Err = fixture.StatusError(drivererr.InvalidArgument)
	check(false, "our errors", func() {
		_ = r.Expand()
		_ = r.Modify()
	})
	r.Err = nil
	r.NodeStep = true
	check(false, "handing over to the node", func() { _ = r.Expand() })
	check(true, "the node's finish", func() { _ = r.OnNode(nil) })
	check(true, "the end of a modification", func() { _ = r.Modify() })
}

func TestVolumeNeedsSync(t *testing.T) {
	r, _ := rig(t)
	before, unbound := r.PV(), r.PV()
	unbound.Spec.ClaimRef = nil
	assert.True(t, resize.VolumeNeedsSync(r.PVC(), unbound, before), "the binding comes after the PVC's")
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), nil, before), "a first listing")

	r.NodeStep = true
	r.Request("2Gi")
	require.NoError(t, r.Expand())
	grown := r.PV()
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), before, grown), "our own write")
	require.NoError(t, r.OnNode(nil))
	assert.True(t, resize.VolumeNeedsSync(r.PVC(), before, grown), "that write comes after the node's finish")
	require.NoError(t, r.Expand())
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), grown, r.PV()), "pre-resize-capacity is removed")

	assert.False(t, resize.VolumeNeedsSync(nil, unbound, grown), "no PVC")
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), grown, nil), "a delete")
}

func TestLimitALateAnswerAfterTheClassWentAndCameBack(t *testing.T) {
	r, _ := rig(t)
	modify := func(tier string) {
		r.RequestClass(tier)
		require.NoError(t, r.Modify())
	}
	modify("bronze")
	r.RequestClass("gold")
	r.DuringCall = func() { // another leader applies gold, and goes back
		modify("gold")
		modify("bronze")
	}
	assert.True(t, preconditions.IsSuperseded(r.Modify()))
	r.Expect(hazards.Calls{"bronze", "gold", "gold", "bronze"},
		hazards.ResizeState{PVSize: "1Gi", PVCSize: "1Gi", PVClass: "gold", PVCClass: "bronze"})
}
