package e2e

import (
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// What kubectl csistate says of the faults that only a real kubelet shows, and whether its advice works.

// failOnNode has each call of the node plugin for the volume fail. repair waits for the first, and ends that.
func (a *app) failOnNode(code codes.Code) (repair func()) {
	var failed, repaired atomic.Bool
	a.answer(func(call backend.Call) error {
		if call.Op == backend.Get && !repaired.Load() {
			failed.Store(true)
			return status.Error(code, "injected")
		}
		return nil
	})
	return func() {
		eventually(a.t, "a call of the node plugin", failed.Load)
		repaired.Store(true)
	}
}

// K15.
func nodeExpansionNeedsARestart(t *testing.T, f *fleet) {
	app, console := f.newApp("mounted-expansion"), f.newConsole(t, f.config)
	app.runOn(f.b)
	repair := app.failOnNode(codes.FailedPrecondition)
	fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	repair()
	cause := "FailedPrecondition"
	if f.old { // whose kubelet has that only in its log
		cause = "still waits for NodeExpandVolume"
	}
	found := console.awaitFinding("expansion-", app.name, cause)

	console.shell(found.Command)
	assert.Equal(t, "1Gi", f.resizeState(app.name).PVCSize, "the kubelet has not retried while the Pod ran")
	app.runOn(f.b) // as its controller would
	console.awaitEnd(found)
	assert.Equal(t, "2Gi", app.fileSystemSize(f.b))
}

// K15.
func nodeExpansionIsInfeasible(t *testing.T, f *fleet) {
	app, console := f.newApp("refused-expansion"), f.newConsole(t, f.config)
	app.runOn(f.b)
	repair := app.failOnNode(codes.OutOfRange)
	fixture.Patch(app.pvcs, app.name, fixture.RequestSize("2Gi"))
	// It is infeasible between the resizer's quick retries. Kubernetes 1.29 has the error only in an Event.
	found := console.awaitFinding("expansion-", app.name, "injected")

	repair()
	app.await(hazards.Sized("2Gi"))
	console.awaitEnd(found)
}

// K9.
func mountFails(t *testing.T, f *fleet) {
	app, console := f.newApp("unmountable"), f.newConsole(t, f.config)
	f.attach(app.name, "a") // which calls Get too
	repair := app.failOnNode(codes.Internal)
	app.schedule(f.a)
	found := console.awaitFinding("pod-waiting", app.name, "injected")
	assert.Contains(t, found.Cause, "FailedMount")
	repair()
	app.awaitRunning(f.a)
	console.awaitEnd(found)

	// A file in the staging folder keeps the kubelet from removing that.
	staged := app.linksOn(f.a)[0] + "-in-the-way"
	require.NoError(t, os.WriteFile(staged, nil, 0o644))
	app.stop()
	console.awaitFinding("volume-not-unmounted", "a", "PersistentVolume "+app.name)
	require.NoError(t, os.Remove(staged))
	eventually(t, "the detach", func() bool { return f.attachment(app.name, "a") == nil })
}
