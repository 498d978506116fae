package resize_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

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

const claimWrite, volumeWrite = "patch persistentvolumeclaims/status", "patch persistentvolumes"

func TestPatchPVCStatusWithRV(t *testing.T) {
	r, client := rig(t)
	ctx, pvcs := t.Context(), client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	old := fixture.Touch(r.PVCs, r.PVC())
	updated := old.DeepCopy()
	updated.Labels, updated.Annotations = nil, map[string]string{"new": "x"}
	updated.Status.AccessModes, updated.Status.Capacity = nil, fixture.Storage("2Gi")

	written := fixture.Must(resize.PatchPVCStatusWithRV(ctx, pvcs, old, updated))
	updated.ResourceVersion = written.ResourceVersion
	assert.Equal(t, updated.String(), written.String())
	assert.True(t, preconditions.IsStale(fixture.ErrorOf(resize.PatchPVCStatusWithRV(ctx, pvcs, old, old))), "even with no change")
	assert.Equal(t, []string{claimWrite, claimWrite}, fixture.Requests(client))

	updated.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("9Gi")
	require.ErrorContains(t, fixture.ErrorOf(resize.PatchPVCStatusWithRV(ctx, pvcs, written, updated)), "cannot change spec")
	assert.Empty(t, fixture.Requests(client))
	assert.True(t, preconditions.IsGone(fixture.ErrorOf(resize.PatchPVCStatusWithRV(ctx, client.CoreV1().PersistentVolumeClaims("other"), written, written))))
}

func TestRequestsForEachOperation(t *testing.T) {
	r, client := rig(t)
	r.Request("2Gi")
	r.RequestClass("gold")
	for _, operation := range []func() error{r.Expand, r.Modify} {
		require.NoError(t, errors.Join(operation(), operation()))
		assert.Equal(t, []string{claimWrite, volumeWrite, claimWrite}, fixture.Requests(client))
	}

	r.Request("3Gi")
	r.RequestClass("silver")
	for _, operation := range []func() error{r.Expand, r.Modify} {
		r.DuringCall = func() { fixture.Touch(r.PVCs, r.PVC()); fixture.Touch(r.PVs, r.PV()) }
		require.NoError(t, operation())
		assert.Equal(t, []string{claimWrite, volumeWrite, "get persistentvolumes", volumeWrite, claimWrite, "get persistentvolumeclaims", claimWrite}, fixture.Requests(client))
	}
	r.Expect("[2Gi gold 3Gi silver]", "pv=3Gi claim=3Gi silver silver")
}

func TestEachEventWritesItsRowAndNothingElse(t *testing.T) {
	r, _ := rig(t)
	fixture.Patch(r.PVCs, r.Name, `{"status":{"conditions":[{"type":"Other","status":"True"}],"capacity":{"a/b":"7"},`+
		`"allocatedResources":{"a/b":"7"},"allocatedResourceStatuses":{"a/b":"NodeResizePending"}}}`, "status")
	expect := func(want string) {
		t.Helper()
		pvc, pv := r.PVC(), r.PV()
		_, noNodeStep := pvc.Annotations["volume.kubernetes.io/node-expansion-not-required"]
		assert.Equal(t, want, fmt.Sprintf("%s|%v|%s|%s|%t", pvc.Status.AllocatedResourceStatuses["storage"], pvc.Status.AllocatedResources.Storage(),
			hazards.Summary(pvc, pv), pv.Annotations["volume.alpha.kubernetes.io/pre-resize-capacity"], noNodeStep))
		assert.Equal(t, "7 7 NodeResizePending", fmt.Sprint(pvc.Status.Capacity.Name("a/b", ""), pvc.Status.AllocatedResources.Name("a/b", ""), " ", pvc.Status.AllocatedResourceStatuses["a/b"]))
	}
	expand := func(code drivererr.Code) {
		t.Helper()
		if r.Err = nil; code != drivererr.None {
			r.Err = fixture.StatusError(code)
		}
		require.ErrorIs(t, r.Expand(), r.Err)
	}
	r.Request("2Gi")
	expand(drivererr.Unavailable)
	expect("ControllerResizeInProgress|2Gi|pv=1Gi claim=1Gi Other Resizing||false")
	expand(drivererr.FailedPrecondition)
	expect("ControllerResizeInProgress|2Gi|pv=1Gi claim=1Gi ControllerResizeError Other||false")
	expand(drivererr.OutOfRange)
	expect("ControllerResizeInfeasible|2Gi|pv=1Gi claim=1Gi ControllerResizeError Other||false")
	expand(drivererr.None)
	expect("|2Gi|pv=2Gi claim=2Gi Other||true")

	r.Request("3Gi")
	r.NodeStep = true
	expand(drivererr.None)
	expect("NodeResizePending|3Gi|pv=3Gi claim=2Gi FileSystemResizePending Other Resizing|2Gi|false")
	require.Error(t, r.ExpandOnNode(errors.New("no code")))
	expect("NodeResizeInProgress|3Gi|pv=3Gi claim=2Gi FileSystemResizePending Other Resizing|2Gi|false")
	require.Error(t, r.ExpandOnNode(fixture.StatusError(fixture.Internal)))
	expect("NodeResizeInProgress|3Gi|pv=3Gi claim=2Gi FileSystemResizePending NodeResizeError Other Resizing|2Gi|false")
	require.NoError(t, r.ExpandOnNode(nil))
	expect("|3Gi|pv=3Gi claim=3Gi Other|2Gi|false")
	expand(drivererr.None)
	expect("|3Gi|pv=3Gi claim=3Gi Other||false")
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
	r.Resizer.ExpandVolume, r.Resizer.NodeOnly = nil, true
	r.Request("9Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.ExpandOnNode(fixture.StatusError(drivererr.OutOfRange)))
	r.Request("2Gi")
	require.NoError(t, errors.Join(r.Expand(), r.ExpandOnNode(nil)))
	r.Expect("[node:9Gi node:2Gi]", "pv=2Gi claim=2Gi")
}

func TestARecoveryLowersTheVolumeAfterACrash(t *testing.T) {
	r, _ := rig(t)
	r.NodeOnly()
	r.Request("9Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.ExpandOnNode(fixture.StatusError(drivererr.OutOfRange)))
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
	require.Error(t, r.ExpandOnNode(fixture.StatusError(drivererr.OutOfRange)))
	r.Request("2Gi")
	require.NoError(t, r.Expand())

	assert.True(t, preconditions.IsSuperseded(fixture.ErrorOf(resize.FinishExpansion(t.Context(), r.PVCs, r.PVs, late, late.Size, true))))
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
	r.Expect("[2Gi 2Gi]", "pv=2Gi claim=2Gi")
}

func TestALateNodeAnswerMeetsTheNextExpansion(t *testing.T) {
	for _, old := range []bool{false, true} {
		r := hazards.NewResizeRig(t, cluster(old))
		r.NodeStep = true
		r.Request("2Gi")
		require.NoError(t, r.Expand())
		r.DuringCall = func() { assert.NoError(t, r.ExpandOnNode(nil)); r.Request("3Gi"); assert.NoError(t, r.Expand()) }
		assert.True(t, preconditions.IsSuperseded(r.ExpandOnNode(nil)))
		r.Expect("[2Gi node:2Gi node:2Gi 3Gi]", "pv=3Gi claim=2Gi FileSystemResizePending Resizing")
	}
}

func TestANodeSendsNoResizeStatusToAnOldServer(t *testing.T) {
	r := hazards.NewResizeRig(t, cluster(true))
	r.NodeStep = true
	r.Request("2Gi")
	require.NoError(t, r.Expand())
	require.Error(t, r.ExpandOnNode(fixture.StatusError(drivererr.OutOfRange)))
	require.NoError(t, r.ExpandOnNode(nil))
	for _, action := range r.Admin.(*fake.Clientset).Actions() { // the kubelet's client in the rig
		if patch, ok := action.(clienttesting.PatchAction); ok {
			assert.NotContains(t, string(patch.GetPatch()), "allocatedResource")
		}
	}
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	r, client := rig(t)
	ctx, pvcs, pvs := t.Context(), client.CoreV1().PersistentVolumeClaims(fixture.Namespace), client.CoreV1().PersistentVolumes()
	notBegun := resize.Attempt{Claim: r.PVC(), Volume: r.PV()}
	_, _, nilErr := resize.FailExpansion(ctx, pvcs, notBegun, nil)
	r.RequestClass("gold")
	fixture.Patch(r.Admin.StorageV1().VolumeAttributesClasses(), r.Name+"-gold", `{"driverName":"other"}`)
	for want, err := range map[string]error{
		"the error is nil":             nilErr,
		"either ExpandVolume or":       fixture.ErrorOf(resize.Resizer{}.Expand(ctx, pvcs, pvs, r.PVC(), r.PV())),
		"PersistentVolume is nil":      fixture.ErrorOf(r.Resizer.Expand(ctx, pvcs, pvs, r.PVC(), nil)),
		"PersistentVolumeClaim is nil": fixture.ErrorOf(resize.FinishNodeExpansion(ctx, pvcs, resize.Attempt{})),
		"does not come from":           fixture.ErrorOf(resize.FinishExpansion(ctx, pvcs, pvs, notBegun, resource.MustParse("2Gi"), false)),
		"no node step is owed":         fixture.ErrorOf(resize.BeginNodeExpansion(ctx, pvcs, r.PVC(), r.PV())),
		`the driver "other"`:           r.Modify(),
	} {
		assert.ErrorContains(t, err, want)
	}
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
	check(false, "our errors", func() { _, _ = r.Expand(), r.Modify() })
	r.Err, r.NodeStep = nil, true
	check(false, "handing over to the node", func() { _ = r.Expand() })
	check(true, "the node's finish", func() { _ = r.ExpandOnNode(nil) })
	check(true, "the end of a modification", func() { _ = r.Modify() })
}

func TestVolumeNeedsSync(t *testing.T) {
	r, _ := rig(t)
	before, unbound := r.PV(), r.PV()
	unbound.Spec.ClaimRef = nil
	assert.True(t, resize.VolumeNeedsSync(r.PVC(), unbound, before), "the binding comes after the claim's")
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), nil, before), "a first listing")

	r.NodeStep = true
	r.Request("2Gi")
	require.NoError(t, r.Expand())
	grown := r.PV()
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), before, grown), "our own write")
	require.NoError(t, r.ExpandOnNode(nil))
	assert.True(t, resize.VolumeNeedsSync(r.PVC(), before, grown), "that write comes after the node's finish")
	require.NoError(t, r.Expand())
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), grown, r.PV()), "the record is dropped")

	assert.False(t, resize.VolumeNeedsSync(nil, unbound, grown), "no claim")
	assert.False(t, resize.VolumeNeedsSync(r.PVC(), grown, nil), "a delete")
}

func TestLimitALateAnswerAfterTheClassWentAndCameBack(t *testing.T) {
	r, _ := rig(t)
	modify := func(tier string) { r.RequestClass(tier); require.NoError(t, r.Modify()) }
	modify("bronze")
	r.RequestClass("gold")
	r.DuringCall = func() { modify("gold"); modify("bronze") }
	assert.True(t, preconditions.IsSuperseded(r.Modify()))
	r.Expect("[bronze gold gold bronze]", "pv=1Gi claim=1Gi gold bronze")
}
