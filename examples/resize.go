package main

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

// staleResize has a resizer look at a claim twice, from a cache, while it grows from 1Gi to 2Gi.
func staleResize(api *fakeapi.Server, guarded bool) (explore.World, func() string) {
	admin := api.Client().CoreV1().PersistentVolumeClaims(fixture.Namespace)
	fixture.BoundClaim(api.Client(), "data")
	fixture.Patch(admin, "data", fixture.RequestSize("2Gi"))
	finished := func(pvc *corev1.PersistentVolumeClaim) bool {
		return pvc.Status.Capacity.Storage().Equal(*pvc.Spec.Resources.Requests.Storage())
	}
	expandedAgain := false

	resizer := func(ctx context.Context, client kubernetes.Interface) error {
		pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		write := func(old *corev1.PersistentVolumeClaim, conditions []corev1.PersistentVolumeClaimCondition, capacity corev1.ResourceList) (*corev1.PersistentVolumeClaim, error) {
			updated := old.DeepCopy()
			updated.Status.Conditions, updated.Status.Capacity = conditions, capacity
			if guarded {
				return resize.PatchPVCStatusWithRV(ctx, pvcs, old, updated)
			}
			patch := fixture.Must(strategicpatch.CreateTwoWayMergePatch(fixture.Must(json.Marshal(old)), fixture.Must(json.Marshal(updated)), old))
			return pvcs.Patch(ctx, old.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		}

		pvc, err := fixture.Cached(ctx, pvcs)("data")
		if err != nil || pvc.Status.Phase != corev1.ClaimBound || finished(pvc) {
			return err
		}
		resizing := []corev1.PersistentVolumeClaimCondition{{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue}}
		if pvc, err = write(pvc, resizing, pvc.Status.Capacity); err != nil {
			return err
		}
		if err = explore.Step(ctx, "expand the disk", func() error {
			expandedAgain = expandedAgain || finished(fixture.Get(admin, "data"))
			return nil
		}); err == nil {
			_, err = write(pvc, nil, pvc.Spec.Resources.Requests)
		}
		return err
	}

	world := explore.World{
		Actors:     []explore.Actor{{Name: "resizer", Run: resizer, Runs: 2}},
		Invariants: []func() error{func() error { return unless(!expandedAgain, "a finished claim was expanded again") }},
		Goals:      []func() error{func() error { return unless(finished(fixture.Get(admin, "data")), "the claim never grew") }},
		State:      func() string { return fmt.Sprint(expandedAgain) },
	}
	return world, func() string {
		status := fixture.Get(admin, "data").Status
		return fmt.Sprintf("capacity: %v; disk expanded after that: %t", status.Capacity.Storage(), expandedAgain)
	}
}
