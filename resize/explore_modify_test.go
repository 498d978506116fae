package resize_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

// twoClasses has a PVC ask for the class gold, and then for silver. One resizer reads the PVC, the PV and the
// classes from caches.
func twoClasses(api *fakeapi.Server) (explore.World, error) {
	admin := api.Client()
	pvcs := admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	for _, name := range []string{"gold", "silver"} {
		fixture.Check(api.Add(&storagev1.VolumeAttributesClass{
			ObjectMeta: metav1.ObjectMeta{Name: name}, DriverName: fixture.Driver,
		}))
	}
	fixture.BoundPVC(admin, "data")
	fixture.Patch(pvcs, "data", fixture.RequestClass("gold"))
	onDisk := ""

	modify := func(ctx context.Context, a resize.Attempt, _ map[string]string) error {
		return explore.Step(ctx, "apply "+a.Class, func() error {
			onDisk = a.Class
			return nil
		})
	}
	reconcile := func(
		ctx context.Context, c kubernetes.Interface, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume,
	) error {
		r := resize.Resizer{
			Driver: fixture.Driver, Timeout: time.Hour, PrepareModify: hazards.Prepared(modify),
			CachedClass: fixture.Cached(ctx, c.StorageV1().VolumeAttributesClasses()),
		}
		pvcs := c.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		return fixture.ErrorOf(r.ReconcileModification(ctx, pvcs, c.CoreV1().PersistentVolumes(), pvc, pv))
	}
	user := func(_ context.Context, c kubernetes.Interface) error {
		fixture.Patch(c.CoreV1().PersistentVolumeClaims(fixture.Namespace), "data", fixture.RequestClass("silver"))
		return nil
	}

	truthful := func() error {
		status := fixture.Get(pvcs, "data").Status
		if status.ModifyVolumeStatus == nil && ptr.Deref(status.CurrentVolumeAttributesClassName, "") != onDisk {
			return errors.New("a PVC at rest shows a class that its disk does not have")
		}
		return nil
	}
	silver := func() error {
		pv := fixture.Get(admin.CoreV1().PersistentVolumes(), "data")
		status := fixture.Get(pvcs, "data").Status
		onPV := ptr.Deref(pv.Spec.VolumeAttributesClassName, "")
		if onDisk != "silver" || onPV != "silver" || status.ModifyVolumeStatus != nil || len(status.Conditions) > 0 {
			return fmt.Errorf("ended with %q on the disk, %q on the PV, and %v", onDisk, onPV, status)
		}
		return nil
	}
	return explore.World{
		Actors: []explore.Actor{
			{Name: "resizer", Runs: 2, Run: pass("0", reconcile)},
			{Name: "user", Once: true, Reliable: true, Run: user},
		},
		Invariants: []func() error{truthful},
		Goals:      []func() error{silver},
		State:      func() string { return onDisk },
	}, nil
}

func TestExploreAModificationWithLaggingCaches(t *testing.T) {
	t.Parallel()
	explore.Check(t, explore.Scenario{Setup: twoClasses, Faults: fixture.Faults(1), Kinds: lag})
}
