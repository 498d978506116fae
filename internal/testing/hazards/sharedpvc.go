package hazards

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/resize"
)

// The status patches of what the upstream resizer and the kubelet leave on a PVC.
const (
	// LeftoverNodeResizePending is an 8Gi PVC whose finished expansion has kept its resize status.
	LeftoverNodeResizePending = `{"status":{"capacity":{"storage":"8Gi"},"allocatedResources":{"storage":"8Gi"},` +
		`"allocatedResourceStatuses":{"storage":"NodeResizePending"}}}`
	// UpstreamRetriesAModification follows an attempt that failed with Internal.
	UpstreamRetriesAModification = `{"status":{"conditions":[` +
		`{"type":"ModifyingVolume","status":"True","message":"ModifyVolume operation in progress."},` +
		`{"type":"ModifyVolumeError","status":"True","reason":"Internal","message":"the array is busy"}]}}`
)

// sharedOnAnyVersion plays the cases of sharing a PVC that need no lowered request and no class.
func sharedOnAnyVersion(run runResize) {
	run("NodeExpandVolume times out", func(t *testing.T, r *ResizeRig) { // R26
		r.NodeStep = true
		r.Request("2Gi")
		ok(t, r.Expand())
		fails(t, r.OnNode(timeout), ofKind(resize.MayBeRunning))
		r.Expect(Calls{"2Gi", "2Gi on the node"}, AwaitingNode("1Gi", "2Gi").WithConditions("NodeResizeError"))
		conditions := r.PVC().Status.Conditions
		failure := slices.IndexFunc(conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return c.Type == corev1.PersistentVolumeClaimNodeResizeError
		})
		equal(t, "the error", conditions[failure].Message, timeout.Error())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"2Gi", "2Gi on the node", "2Gi on the node"}, Sized("2Gi"))
	})
	run("a larger request and a label come during each call", func(t *testing.T, r *ResizeRig) {
		edit := func(size string) func() {
			return func() {
				r.Request(size)
				fixture.Touch(r.PVCs, r.PVC())
			}
		}
		r.Request("2Gi")
		r.NodeStep = true
		r.DuringCall = edit("3Gi")
		ok(t, r.Expand())
		r.DuringCall = edit("4Gi")
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"2Gi", "2Gi on the node"}, Sized("2Gi"))

		r.Err = final
		r.DuringCall = edit("5Gi")
		fails(t, r.Expand(), ofKind(resize.Final))
		r.Expect(Calls{"2Gi", "2Gi on the node", "4Gi"}, Sized("2Gi").WithConditions("ControllerResizeError"))
	})
	run("the driver responds with a size that cannot be stored", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.Reports = "1000E"
		fails(t, r.Expand(), saying("more than a volume can have"))
		r.Expect(Calls{"2Gi"}, Sized("1Gi").WithConditions("ControllerResizeError"))
	})
}

// shared plays the cases in which the kubelet or the upstream resizer writes the same PVC.
func shared(run runResize) {
	run("upstream is retrying a class that failed", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.Err = final
		fails(t, r.Modify(), ofKind(resize.Final))
		fixture.Patch(r.PVCs, r.Name, UpstreamRetriesAModification, "status")
		r.RequestClass("silver")
		r.Err = nil
		ok(t, r.Modify()) // upstream's call may still be running, so gold is finished first
		ok(t, r.Modify())
		r.Expect(Calls{"gold", "gold", "silver"}, Sized("1Gi").WithClass("silver"))
	})
	run("a node-only driver recovers at a lower size", func(t *testing.T, r *ResizeRig) {
		r.NodeOnly()
		r.Request("100Gi")
		ok(t, r.Expand())
		fails(t, r.OnNode(outOfRange), ofKind(resize.Infeasible))
		r.Request("20Gi")
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"100Gi on the node", "20Gi on the node"}, Sized("20Gi"))
	})
	run("NodeExpandVolume fails after the request was lowered", func(t *testing.T, r *ResizeRig) {
		r.NodeOnly()
		r.Request("100Gi")
		ok(t, r.Expand())
		var before *corev1.PersistentVolumeClaim
		r.DuringCall = func() {
			r.Request("20Gi")
			before = r.PVC()
		}
		fails(t, r.OnNode(outOfRange), ofKind(resize.Infeasible))
		equal(t, "queued", resize.NeedsSync(before, r.PVC()), true)
	})
	run("a missing class follows one that failed", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.Err = final
		fails(t, r.Modify(), ofKind(resize.Final))
		fixture.Patch(r.PVCs, r.Name, fixture.RequestClass(r.Name+"-silver"))
		ok(t, r.Modify())
		pending := r.PVC().ResourceVersion
		ok(t, r.Modify())
		r.Expect(Calls{"gold"},
			Sized("1Gi").WithTarget("gold", "Pending").WithConditions("ModifyVolumeError", "ModifyingVolume"))
		equal(t, "the resourceVersion", r.PVC().ResourceVersion, pending)

		r.createClass("silver")
		r.Err = nil
		ok(t, r.Modify())
		r.Expect(Calls{"gold", "silver"}, Sized("1Gi").WithClass("silver"))
	})
	run("a size that is no longer wanted is infeasible", func(t *testing.T, r *ResizeRig) {
		r.Request("10Gi")
		r.Err = fixture.StatusError(drivererr.Aborted)
		fails(t, r.Expand(), ofKind(resize.MayBeRunning))
		r.Request("5Gi")
		before := r.PVC()
		r.Err = outOfRange
		fails(t, r.Expand(), ofKind(resize.Infeasible))
		equal(t, "queued", resize.NeedsSync(before, r.PVC()), true)
	})
	run("a finished expansion has kept its resize status", func(t *testing.T, r *ResizeRig) {
		fixture.Patch(r.PVs, r.Name, `{"spec":{"capacity":{"storage":"8Gi"}}}`)
		fixture.Patch(r.PVCs, r.Name, LeftoverNodeResizePending, "status")
		r.Request("12Gi")
		ok(t, r.Expand())
		r.Expect(Calls{"12Gi"}, Sized("12Gi"))
	})
	run("two nodes mount a ReadWriteMany volume", func(t *testing.T, r *ResizeRig) {
		r.ReadWriteMany()
		ok(t, r.OnNode(nil))
		r.Request("2Gi")
		r.NodeStep = true
		ok(t, r.Expand())
		r.DuringCall = func() { ok(t, r.OnNode(nil)) } // the second node finishes first
		ok(t, r.OnNode(nil))
		finished := r.PVC().ResourceVersion
		ok(t, r.OnNode(nil))
		fails(t, r.OnNode(final), ofKind(resize.Final))
		r.Expect(Calls{"2Gi", "2Gi on the node", "2Gi on the node", "2Gi on the node", "2Gi on the node"}, Sized("2Gi"))
		equal(t, "the resourceVersion", r.PVC().ResourceVersion, finished)

		r.Calls = nil
		r.NodeStep = false
		r.Request("3Gi")
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"3Gi"}, Sized("3Gi"))
	})
	run("NodeExpandVolume keeps failing at a size that is no longer wanted", func(t *testing.T, r *ResizeRig) {
		r.NodeOnly()
		r.Request("100Gi")
		ok(t, r.Expand())
		fails(t, r.OnNode(final), ofKind(resize.Final))
		r.Request("20Gi")
		fails(t, r.OnNode(final), ofKind(resize.Final))
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"100Gi on the node", "100Gi on the node", "20Gi on the node"}, Sized("20Gi"))
	})
	run("or keeps timing out at that size", func(t *testing.T, r *ResizeRig) { // R26
		r.NodeOnly()
		r.Request("100Gi")
		ok(t, r.Expand())
		r.Request("20Gi")
		fails(t, r.OnNode(timeout), ofKind(resize.MayBeRunning))
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"100Gi on the node", "20Gi on the node"}, Sized("20Gi"))
	})
	run("the driver declares that a full pool is final", func(t *testing.T, r *ResizeRig) {
		full := &resize.Failure{Kind: resize.Final, Err: fixture.StatusError(drivererr.ResourceExhausted)}
		r.Request("900Gi")
		r.RequestClass("gold")
		r.Err = full
		fails(t, r.Expand(), ofKind(resize.Final))
		fails(t, r.Modify(), ofKind(resize.Final))
		equal(t, "the message", r.PVC().Status.Conditions[0].Message, "rpc error: ResourceExhausted")
		r.Request("9Gi")
		r.RequestClass("silver")
		r.Err = nil
		ok(t, r.Expand())
		ok(t, r.Modify())
		r.Expect(Calls{"900Gi", "gold", "9Gi", "silver"}, Sized("9Gi").WithClass("silver"))
	})
}
