package operator_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/csistate/csistate/examples/cluster/operator"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// Outside the explorer, fakeapi serves a whole manager, with its informers and its Lease.
func TestAManagerRunsOnFakeAPI(t *testing.T) {
	api := fakeapi.New()
	storage := &backend{}
	require.NoError(t, api.Define(diskKind))
	m, err := manager.New(api.Config(), manager.Options{
		Scheme:         options.Scheme,
		Metrics:        metrics.Options{BindAddress: "0"},
		Controller:     config.Controller{SkipNameValidation: new(true)},
		LeaderElection: true, LeaderElectionNamespace: "default", LeaderElectionID: "operator",
	})
	require.NoError(t, err)
	c, live := m.GetClient(), m.GetAPIReader()
	r := reconcile.AsReconciler(c, operator.Reconciler{Client: c, Backend: storage})
	require.NoError(t, builder.ControllerManagedBy(m).For(&operator.Disk{}).Complete(r))

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, m.Start(ctx)) })
	stop := func() {
		cancel()
		running.Wait()
	}
	defer stop()

	require.NoError(t, c.Create(ctx, newDisk()))
	ready := func() bool {
		disk := newDisk()
		return live.Get(ctx, key, disk) == nil && disk.Status.Ready
	}
	require.Eventually(t, ready, time.Minute, 10*time.Millisecond)

	require.NoError(t, c.Delete(ctx, newDisk()))
	gone := func() bool { return apierrors.IsNotFound(live.Get(ctx, key, newDisk())) }
	require.Eventually(t, gone, time.Minute, 10*time.Millisecond)

	stop()
	assert.False(t, storage.hasDisk)
}
