package e2e

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// A tenant is one PVC, mounted by a Pod on a node of the same name, with its own driver and resizer. Their
// slow retry and resync are an hour away, so whatever happens was queued by an event or a quick retry.
type tenant struct {
	*site
	t    *testing.T
	name string
	pvcs typedcorev1.PersistentVolumeClaimInterface

	mu    sync.Mutex
	calls []string
}

func (p *plane) newTenant(t *testing.T, name string, driverFlags ...string) *tenant {
	r := &tenant{site: p.newSite(t), t: t, name: name, pvcs: p.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)}
	fixture.BoundPVC(p.admin, name)
	p.addNode(name)
	fixture.Pod(p.admin, name, name, name)
	t.Cleanup(func() { fixture.Remove(r.pvcs, name) }) // so that the next resizer does not serve it
	r.answer(func(string) error { return nil })
	r.run("driver", driverFlags...)
	return r
}

func (r *tenant) startResizer() *process {
	return r.run("resizer", append(quick, "--retry-interval-max=1h", "--resync=1h", "--timeout=1m")...)
}

// answer sets the backend's answer to a size or class.
func (r *tenant) answer(to func(target string) error) {
	r.array.SetHook(func(call backend.Call, apply func()) error {
		target := call.Parameters["tier"]
		if call.Op == backend.Expand {
			target = resource.NewQuantity(call.Size, resource.BinarySI).String()
		}
		r.mu.Lock()
		r.calls = append(r.calls, target)
		r.mu.Unlock()
		err := to(target)
		if err == nil {
			apply()
		}
		return err
	})
}

func (r *tenant) called() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

func (r *tenant) edit(patch string, subresource ...string) {
	fixture.Patch(r.pvcs, r.name, patch, subresource...)
}

func (r *tenant) await(want hazards.ResizeState) {
	r.t.Helper()
	r.awaitResizeState(r.name, want)
}

// kubelet runs ReconcileOnNode with a kubelet's rights, once the PVC is NodeResizePending at this size.
func (r *tenant) kubelet(size string, nodeExpandVolume func() error) error {
	r.t.Helper()
	core := r.asNode(r.name).CoreV1()
	pvcs := core.PersistentVolumeClaims(fixture.Namespace)
	var pvc *corev1.PersistentVolumeClaim
	eventually(r.t, "NodeResizePending at "+size, func() bool {
		pvc = fixture.Get(r.pvcs, r.name)
		return pvc.Status.AllocatedResourceStatuses["storage"] == corev1.PersistentVolumeClaimNodeResizePending &&
			pvc.Status.AllocatedResources.Storage().String() == size
	})
	pv := fixture.Get(core.PersistentVolumes(), r.name)
	return hazards.ExpandOnNode(r.t.Context(), pvcs, pvc, pv,
		func(context.Context, resource.Quantity) error { return nodeExpandVolume() })
}

func TestTheResizerProcessAgreesWithTheKubeletAndUpstream(t *testing.T) {
	t.Parallel()
	p := startPlane(t)
	succeed := func() error { return nil }
	tooLarge := status.Error(codes.OutOfRange, "too large")

	t.Run("an offline expansion waits for the Pod", func(t *testing.T) {
		r := p.newTenant(t, "offline")
		r.answer(func(string) error { return status.Error(codes.FailedPrecondition, "in use") })
		resizer := r.startResizer()
		r.edit(fixture.RequestSize("2Gi"))
		eventually(t, "the resizer to wait for the Pod", func() bool {
			return len(resizer.logged("a Pod uses this one")) > 0
		})
		r.answer(func(string) error { return nil })
		require.NoError(t, p.removePod(r.name))
		r.await(hazards.Sized("2Gi"))
		assert.Equal(t, []string{"2Gi", "2Gi"}, r.called())
	})
	// Kubernetes 1.29 cannot lower a request, and has no resize status and no VolumeAttributesClasses.
	if p.old {
		return
	}
	p.addClass("gold")
	p.addClass("silver")

	t.Run("upstream is retrying a class that failed", func(t *testing.T) {
		r := p.newTenant(t, "r12")
		r.edit(fixture.RequestClass("silver"))
		const modifyingToGold = `{"status":"InProgress","targetVolumeAttributesClassName":"gold"}`
		r.edit(`{"status":{"modifyVolumeStatus":`+modifyingToGold+`}}`, "status")
		r.edit(hazards.UpstreamRetriesAModification, "status")
		r.startResizer()
		r.await(hazards.Sized("1Gi").WithClass("silver"))
		assert.Equal(t, []string{"gold", "silver"}, r.called())
	})
	t.Run("a node-only driver recovers at a lower size", func(t *testing.T) {
		r := p.newTenant(t, "r13", "--node-only-expansion")
		r.startResizer()
		r.edit(fixture.RequestSize("100Gi"))
		require.ErrorIs(t, r.kubelet("100Gi", func() error { return tooLarge }), tooLarge)
		r.edit(fixture.RequestSize("20Gi"))
		require.NoError(t, r.kubelet("20Gi", succeed))
		r.await(hazards.Sized("20Gi"))
	})
	t.Run("the node fails after the request was lowered", func(t *testing.T) {
		r := p.newTenant(t, "r14", "--node-only-expansion")
		resizer := r.run("resizer", append(unlimited, "--resync=1h", "-v=4")...)
		r.edit(fixture.RequestSize("100Gi"))
		require.ErrorIs(t, r.kubelet("100Gi", func() error {
			const waits = "the node has yet to expand"
			before := len(resizer.logged(waits))
			r.edit(fixture.RequestSize("20Gi"))
			eventually(t, "the resizer to see the request", func() bool { return len(resizer.logged(waits)) > before })
			return tooLarge
		}), tooLarge)
		require.NoError(t, r.kubelet("20Gi", succeed))
		r.await(hazards.Sized("20Gi"))
	})
	t.Run("a missing class follows one that failed", func(t *testing.T) {
		r := p.newTenant(t, "r15")
		r.answer(func(string) error { return status.Error(codes.Internal, "half done") })
		r.startResizer()
		r.edit(fixture.RequestClass("gold"))
		failed := hazards.Sized("1Gi").WithConditions("ModifyVolumeError", "ModifyingVolume")
		r.await(failed.WithTarget("gold", "InProgress"))
		r.edit(fixture.RequestClass("bronze"))
		r.await(failed.WithTarget("gold", "Pending"))
		r.answer(func(string) error { return nil })
		p.addClass("bronze")
		r.await(hazards.Sized("1Gi").WithClass("bronze"))
	})
	t.Run("a size that is no longer wanted is infeasible", func(t *testing.T) {
		r := p.newTenant(t, "r16")
		r.answer(func(string) error {
			switch len(r.called()) {
			case 1:
				r.edit(fixture.RequestSize("5Gi"))
				return status.Error(codes.Aborted, "busy")
			case 2:
				return tooLarge
			}
			return nil
		})
		r.startResizer()
		r.edit(fixture.RequestSize("10Gi"))
		r.await(hazards.Sized("5Gi"))
		assert.Equal(t, []string{"10Gi", "10Gi", "5Gi"}, r.called())
	})
	t.Run("a finished expansion has kept its resize status", func(t *testing.T) {
		r := p.newTenant(t, "r17")
		fixture.Patch(p.admin.CoreV1().PersistentVolumes(), r.name, `{"spec":{"capacity":{"storage":"8Gi"}}}`)
		r.edit(hazards.LeftoverNodeResizePending, "status")
		r.startResizer()
		r.edit(fixture.RequestSize("12Gi"))
		r.await(hazards.Sized("12Gi"))
	})
}
