package hazards

import (
	"testing"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

// modifications plays the races of changing a VolumeAttributesClass.
func modifications(run runResize) {
	run("a modification runs inside an expansion", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.RequestClass("gold")
		r.DuringCall = func() { ok(t, r.Modify()) }
		ok(t, r.Expand())
		r.Expect(Calls{"2Gi", "gold"}, Sized("2Gi").WithClass("gold"))
	})
	run("an expansion runs inside a modification", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.RequestClass("gold")
		r.NodeStep = true
		r.DuringCall = func() { ok(t, r.Expand()) }
		ok(t, r.Modify())
		r.Expect(Calls{"gold", "2Gi"}, AwaitingNode("1Gi", "2Gi").WithClass("gold"))
	})
	run("the class changes after a timeout", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.Err = final
		fails(t, r.Modify(), ofKind(resize.Final))
		r.Err = timeout
		fails(t, r.Modify(), ofKind(resize.MayBeRunning))
		r.RequestClass("silver")
		r.Err = nil
		ok(t, r.Modify()) // gold may still be running, so it is finished first
		ok(t, r.Modify())
		r.Expect(Calls{"gold", "gold", "gold", "silver"}, Sized("1Gi").WithClass("silver"))
	})
	run("the class changes while a retry is under way", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.Err = final
		fails(t, r.Modify(), ofKind(resize.Final))
		r.DuringCall = func() {
			r.RequestClass("silver")
			r.Err = timeout
			fails(t, r.Modify(), ofKind(resize.MayBeRunning)) // another leader stays with gold
		}
		fails(t, r.Modify(), preconditions.IsSuperseded)
		r.Expect(Calls{"gold", "gold", "gold"},
			Sized("1Gi").WithTarget("gold", "InProgress").WithConditions("ModifyVolumeError", "ModifyingVolume"))
	})
	run("an infeasible class is taken back", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.Err = fixture.StatusError(drivererr.InvalidArgument)
		fails(t, r.Modify(), ofKind(resize.Infeasible))
		equal(t, "the reason", r.PVC().Status.Conditions[1].Reason, "InvalidArgument")
		fixture.Patch(r.PVCs, r.Name, `{"spec":{"volumeAttributesClassName":null}}`)
		ok(t, r.Modify())
		r.Expect(Calls{"gold"}, Sized("1Gi").WithTarget("gold", "Infeasible").WithConditions("ModifyVolumeError"))
	})
	run("the class is created after it is asked for", func(t *testing.T, r *ResizeRig) {
		fixture.Patch(r.PVCs, r.Name, fixture.RequestClass(r.Name+"-gold"))
		ok(t, r.Modify())
		r.Expect(Calls{}, Sized("1Gi").WithTarget("gold", "Pending"))
		r.createClass("gold")
		ok(t, r.Modify())
		r.Expect(Calls{"gold"}, Sized("1Gi").WithClass("gold"))
	})
	run("a late response meets a later class", func(t *testing.T, r *ResizeRig) {
		r.RequestClass("gold")
		r.DuringCall = func() {
			ok(t, r.Modify()) // another leader finishes gold
			r.RequestClass("silver")
			ok(t, r.Modify()) // and then silver
		}
		fails(t, r.Modify(), preconditions.IsSuperseded)
		r.Expect(Calls{"gold", "gold", "silver"}, Sized("1Gi").WithClass("silver"))
	})
}
