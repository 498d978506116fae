package resize_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/resize"
)

// bothDue runs a test on a fake clock, with a PVC that asks for another size and another class.
func bothDue(t *testing.T, name string, test func(*testing.T, *hazards.ResizeRig, *fake.Clientset)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r, client := rig(t)
			r.Request("2Gi")
			r.RequestClass("gold")
			test(t, r, client)
		})
	})
}

// prepareWith makes a Resizer run prepare before each of its calls.
func prepareWith(r *resize.Resizer, prepare func() error) {
	r.PrepareExpand = after(prepare, r.PrepareExpand)
	r.PrepareModify = after(prepare, r.PrepareModify)
}

func after[F any](first func() error, next hazards.Prepare[F]) hazards.Prepare[F] {
	return func(ctx context.Context, pvc *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (F, error) {
		return fixture.Must(next(ctx, pvc, pv)), first()
	}
}

func afterEachWrite(client *fake.Clientset, f func()) {
	client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		f()
		return false, nil, nil
	})
}

func TestACallToTheDriver(t *testing.T) {
	begun := hazards.Sized("1Gi").WithTarget("gold", "InProgress").WithConditions("ModifyingVolume", "Resizing")
	missing := apierrors.NewNotFound(corev1.Resource("secrets"), "array")
	notSent := func(t *testing.T, errs ...error) {
		t.Helper()
		for _, err := range errs {
			var failure *resize.Failure
			assert.True(t, preconditions.IsNotSent(err), "%v", err)
			assert.NotErrorAs(t, err, &failure)
			assert.False(t, preconditions.IsGone(err))
		}
	}

	bothDue(t, "is prepared outside its timeout", func(t *testing.T, r *hazards.ResizeRig, _ *fake.Clientset) {
		prepareWith(&r.Resizer, func() error {
			time.Sleep(time.Hour)
			return nil
		})
		require.NoError(t, r.Expand())
		require.NoError(t, r.Modify())
		r.Expect(hazards.Calls{"2Gi", "gold"}, hazards.Sized("2Gi").WithClass("gold"))
	})
	bothDue(t, "writes nothing if Prepare fails", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		prepareWith(&r.Resizer, func() error { return missing })
		notSent(t, r.Expand(), r.Modify())
		assert.Empty(t, fixture.Requests(client))
	})
	bothDue(t, "writes nothing if Prepare omits it", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		r.Resizer.PrepareExpand = hazards.Prepared[resize.ExpandFunc](nil)
		r.Resizer.PrepareModify = hazards.Prepared[resize.ModifyFunc](nil)
		require.ErrorContains(t, r.Expand(), "neither a call nor an error")
		require.ErrorContains(t, r.Modify(), "neither a call nor an error")
		assert.Empty(t, fixture.Requests(client))
	})
	bothDue(t, "is not sent after a freeze", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		afterEachWrite(client, func() { time.Sleep(2 * time.Minute) })
		notSent(t, r.Expand(), r.Modify())
		r.Expect(hazards.Calls{}, begun)
	})
	bothDue(t, "is not sent once the term is over", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		r.Resizer.Term = &preconditions.Term{}
		afterEachWrite(client, func() { time.Sleep(fixture.LeaseDuration) })
		for _, operation := range []func() error{r.Expand, r.Modify} {
			fixture.Lead(r.Resizer.Term, 0)
			notSent(t, operation())
		}
		r.Expect(hazards.Calls{}, begun)
	})
	bothDue(t, "is stopped by a webhook's undo", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		fixture.Webhook(client, func(pvc *corev1.PersistentVolumeClaim) {
			pvc.Status = corev1.PersistentVolumeClaimStatus{}
		})
		require.ErrorContains(t, r.Expand(), "admission webhook")
		require.ErrorContains(t, r.Modify(), "admission webhook")
		assert.Empty(t, r.Calls)
	})
	bothDue(t, "is not sent by a frozen node", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		r.NodeStep = true
		require.NoError(t, r.Expand())
		afterEachWrite(client, func() { time.Sleep(time.Minute) })
		pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		expand := func(context.Context, resource.Quantity) error {
			t.Error("the call was sent")
			return nil
		}
		notSent(t, hazards.ExpandOnNode(t.Context(), pvcs, r.PVC(), r.PV(), expand))
	})
	bothDue(t, "is no failure if it was not sent", func(t *testing.T, r *hazards.ResizeRig, client *fake.Clientset) {
		attempt := fixture.Must(resize.BeginExpansion(t.Context(), r.PVCs, r.PVs, r.PVC(), r.PV(), false))
		pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
		unsent := preconditions.Call{}.Do(t.Context())
		_, _, err := resize.FailExpansion(t.Context(), pvcs, attempt, unsent)
		require.ErrorContains(t, err, "it is not the driver's")
		_, _, err = resize.FailNodeExpansion(t.Context(), pvcs, attempt, unsent)
		require.ErrorContains(t, err, "it is not the driver's")
		_, _, err = resize.FailModification(t.Context(), pvcs, attempt, unsent)
		require.ErrorContains(t, err, "it is not the driver's")
		assert.Empty(t, fixture.Requests(client))
	})
	bothDue(t, "that answers NotFound is not IsGone", func(t *testing.T, r *hazards.ResizeRig, _ *fake.Clientset) {
		r.Err = missing
		for _, err := range []error{r.Expand(), r.Modify()} {
			require.ErrorIs(t, err, missing)
			assert.False(t, preconditions.IsGone(err))
		}
	})
}
