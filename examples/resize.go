package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

// staleResize has a resizer read a PVC twice, from a cache, while it grows from 1Gi to 2Gi.
func staleResize(api *fakeapi.Server, guarded bool) (world, error) {
	observer := api.Client().CoreV1().PersistentVolumeClaims(namespace)
	if err := requestExpansion(context.Background(), observer); err != nil {
		return world{}, err
	}
	expandedAgain := false

	resizer := func(ctx context.Context, client kubernetes.Interface) error {
		pvcs := client.CoreV1().PersistentVolumeClaims(namespace)
		write := func(old, updated *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
			if guarded {
				return resize.PatchPVCStatusWithRV(ctx, pvcs, old, updated)
			}
			patch, err := patchWithoutRV(old, updated)
			if err != nil {
				return nil, err
			}
			return pvcs.Patch(ctx, old.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		}

		pvc, err := getCached(ctx, pvcs, "data")
		if err != nil || pvc.Status.Phase != corev1.ClaimBound || finished(pvc) {
			return err
		}
		resizing := pvc.DeepCopy()
		resizing.Status.Conditions = []corev1.PersistentVolumeClaimCondition{
			{Type: corev1.PersistentVolumeClaimResizing, Status: corev1.ConditionTrue},
		}
		pvc, err = write(pvc, resizing)
		if err != nil {
			return err
		}
		err = explore.Step(ctx, "expand the disk", func() error {
			live, err := lookUp(observer, "data")
			expandedAgain = expandedAgain || finished(live)
			return err
		})
		if err != nil {
			return err
		}
		resized := pvc.DeepCopy()
		resized.Status.Conditions = nil
		resized.Status.Capacity = pvc.Spec.Resources.Requests
		_, err = write(pvc, resized)
		return err
	}

	grown := func() error {
		pvc, err := lookUp(observer, "data")
		return cmp.Or(err, unless(finished(pvc), "the PVC never grew"))
	}
	return world{
		World: explore.World{
			Actors:     []explore.Actor{{Name: "resizer", Run: resizer, Runs: 2}},
			Invariants: []func() error{func() error { return unless(!expandedAgain, expandedTwice) }},
			Goals:      []func() error{grown},
			State:      func() string { return fmt.Sprint(expandedAgain) },
		},
		describe: func() (string, error) {
			pvc, err := observer.Get(context.Background(), "data", metav1.GetOptions{})
			if err != nil {
				return "", err
			}
			const format = "capacity: %v; disk expanded after that: %t"
			return fmt.Sprintf(format, pvc.Status.Capacity.Storage(), expandedAgain), nil
		},
	}, nil
}

// requestExpansion creates a PVC, binds it at 1Gi and asks for 2Gi. A stale read may return any of the three.
func requestExpansion(ctx context.Context, pvcs typedcorev1.PersistentVolumeClaimInterface) error {
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "data"}}
	pvc.Spec.VolumeName = "pv"
	pvc.Spec.Resources.Requests = gibibytes(1)
	pvc, err := pvcs.Create(ctx, pvc, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	pvc.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound, Capacity: gibibytes(1)}
	pvc, err = pvcs.UpdateStatus(ctx, pvc, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	pvc.Spec.Resources.Requests = gibibytes(2)
	_, err = pvcs.Update(ctx, pvc, metav1.UpdateOptions{})
	return err
}

func gibibytes(n int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(n<<30, resource.BinarySI)}
}

func finished(pvc *corev1.PersistentVolumeClaim) bool {
	return pvc != nil && pvc.Status.Capacity.Storage().Equal(*pvc.Spec.Resources.Requests.Storage())
}

// patchWithoutRV is the hand-written patch. It has no resourceVersion, so the server accepts it from a stale copy.
func patchWithoutRV(old, updated *corev1.PersistentVolumeClaim) ([]byte, error) {
	before, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(updated)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(before, after, old)
}
