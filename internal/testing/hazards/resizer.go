package hazards

import (
	"errors"
	"testing"

	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

const (
	timeout    = fixture.StatusError(drivererr.DeadlineExceeded)
	outOfRange = fixture.StatusError(drivererr.OutOfRange)
	final      = fixture.StatusError(fixture.Internal)
)

func ofKind(kind resize.FailureKind) func(error) bool {
	return func(err error) bool {
		var failure *resize.Failure
		return errors.As(err, &failure) && failure.Kind == kind
	}
}

// Resizer plays the races of expansion and modification.
func Resizer(t *testing.T, c Cluster) {
	run := func(name string, play func(*testing.T, *ResizeRig)) {
		t.Run(name, func(t *testing.T) { play(t, NewResizeRig(t, c)) })
	}
	expansions(run)
	sharedOnAnyVersion(run)
	if !c.Old {
		recoveries(run)
		shared(run)
		modifications(run)
	}
}

type runResize func(name string, play func(*testing.T, *ResizeRig))

func expansions(run runResize) {
	run("a resync brings back a PVC that the kubelet has finished", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		stalePVC, stalePV := r.PVC(), r.PV()
		r.NodeStep = true
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		fails(t, r.expand(stalePVC, stalePV), preconditions.IsStale)
		r.Expect(Calls{"2Gi", "2Gi on the node"}, Sized("2Gi"))
	})
	run("a late response meets a larger PV", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.DuringCall = func() {
			ok(t, r.Expand()) // another leader finishes 2Gi
			r.Request("3Gi")
			ok(t, r.Expand()) // and then 3Gi
		}
		fails(t, r.Expand(), preconditions.IsSuperseded)
		r.Expect(Calls{"2Gi", "2Gi", "3Gi"}, Sized("3Gi"))
	})
	run("a late infeasible response meets a finished PVC", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.Err = outOfRange
		r.DuringCall = func() {
			r.Err = nil
			ok(t, r.Expand()) // another leader succeeds
		}
		fails(t, r.Expand(), preconditions.IsSuperseded)
		r.Expect(Calls{"2Gi", "2Gi"}, Sized("2Gi"))
	})
	run("a late final response meets a newer attempt", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.Err = final
		r.DuringCall = func() {
			r.Err = timeout
			fails(t, r.Expand(), ofKind(resize.MayBeRunning)) // another leader tries
		}
		fails(t, r.Expand(), preconditions.IsSuperseded)
		r.Expect(Calls{"2Gi", "2Gi"}, Sized("1Gi").WithConditions("Resizing"))
	})
	run("both writes after the call conflict", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.NodeStep = true
		r.DuringCall = func() {
			r.NodeStep = false // only the first response has node_expansion_required
			fixture.Touch(r.PVCs, r.PVC())
			fixture.Touch(r.PVs, r.PV())
		}
		ok(t, r.Expand())
		ok(t, r.Expand())
		r.Expect(Calls{"2Gi"}, AwaitingNode("1Gi", "2Gi"))
		equal(t, "the PV's annotations", r.PV().Annotations,
			map[string]string{"volume.alpha.kubernetes.io/pre-resize-capacity": "1Gi"})
	})
	run("the driver drops node_expansion_required after NodeExpandVolume failed", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.NodeStep = true
		ok(t, r.Expand())
		fails(t, r.OnNode(outOfRange), ofKind(resize.Infeasible))
		r.NodeStep = false
		ok(t, r.Expand())
		equal(t, "the PVC's capacity", r.State().PVCSize, "1Gi")
		ok(t, r.OnNode(nil))
		ok(t, r.Expand())
		equal(t, "the end", r.State(), Sized("2Gi"))
		equal(t, "the PV's annotations", r.PV().Annotations, nil)
	})
	run("a stale PV comes with a PVC that waits for NodeExpandVolume", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		stale := r.PV()
		r.NodeStep = true
		ok(t, r.Expand())
		ok(t, r.expand(r.PVC(), stale))
		r.Expect(Calls{"2Gi"}, AwaitingNode("1Gi", "2Gi"))
	})
	run("the request is raised before NodeExpandVolume", func(t *testing.T, r *ResizeRig) {
		r.Request("2Gi")
		r.NodeStep = true
		ok(t, r.Expand())
		r.Request("3Gi")
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"2Gi", "2Gi on the node"}, Sized("2Gi"))
		ok(t, r.Expand())
		ok(t, r.OnNode(nil))
		r.Expect(Calls{"2Gi", "2Gi on the node", "3Gi", "3Gi on the node"}, Sized("3Gi"))
	})
	run("the driver reports less than it was asked for", func(t *testing.T, r *ResizeRig) {
		r.Request("3Gi")
		r.Reports = "2Gi"
		fails(t, r.Expand(), ofKind(resize.Final))
		r.Expect(Calls{"3Gi"}, Sized("1Gi").WithConditions("ControllerResizeError"))
	})
	run("the driver rounds up past the next request", func(t *testing.T, r *ResizeRig) {
		r.NodeStep = true
		r.Reports = "8Gi"
		for _, size := range []string{"2Gi", "3Gi"} {
			r.Request(size)
			ok(t, r.Expand())
			ok(t, r.OnNode(nil))
			ok(t, r.Expand())
		}
		r.Expect(Calls{"2Gi", "2Gi on the node", "3Gi", "3Gi on the node"}, ResizeState{PVSize: "8Gi", PVCSize: "3Gi"})
	})
}

// recoveries plays the races in which a user lowers the request.
func recoveries(run runResize) {
	run("the request is lowered after a final error and a restart", func(t *testing.T, r *ResizeRig) {
		r.Request("10Gi")
		r.Err = final
		fails(t, r.Expand(), ofKind(resize.Final))
		r.Request("5Gi")
		r.Err = nil
		ok(t, r.Expand())
		r.Expect(Calls{"10Gi", "5Gi"}, Sized("5Gi"))
	})
	run("the request is lowered after a retry has timed out", func(t *testing.T, r *ResizeRig) {
		r.Request("10Gi")
		r.Err = outOfRange
		fails(t, r.Expand(), ofKind(resize.Infeasible))
		r.Err = timeout
		fails(t, r.Expand(), ofKind(resize.MayBeRunning))
		r.Request("5Gi")
		r.Err = outOfRange
		fails(t, r.Expand(), ofKind(resize.Infeasible)) // 10Gi may still be running, so it is sent again
		r.Err = nil
		ok(t, r.Expand())
		r.Expect(Calls{"10Gi", "10Gi", "10Gi", "5Gi"}, Sized("5Gi"))
	})
}
