package e2e

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/resize"
)

func TestResizeHazards(t *testing.T) {
	p := startPlane(t)
	hazards.Resizer(t, p.cluster(kubernetes.NewForConfigOrDie(p.account("resizer"))))
}

func (p *plane) addClass(name string) {
	class := &storagev1.VolumeAttributesClass{ObjectMeta: fixture.Named(name), DriverName: fixture.Driver, Parameters: map[string]string{"tier": name}}
	fixture.Must(p.admin.StorageV1().VolumeAttributesClasses().Create(p.t.Context(), class, metav1.CreateOptions{}))
}

func TestResizeWithTheSidecar(t *testing.T) {
	p := startPlane(t)
	pvcs, pvs := p.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), p.admin.CoreV1().PersistentVolumes()
	await := func(t *testing.T, name, want string) {
		t.Helper()
		eventually(t, want, func() bool { return hazards.Summary(fixture.Get(pvcs, name), fixture.Get(pvs, name)) == want })
	}
	awaitEvent := func(t *testing.T, name, reason string) {
		t.Helper()
		eventually(t, "the event "+reason, func() bool { return p.events(name, reason) > 0 })
	}
	run := func(name, claim string, driverFlags []string, test func(*testing.T, *site, string)) {
		t.Run(name, func(t *testing.T) {
			s := p.newSite(t)
			fixture.BoundClaim(p.admin, claim)
			s.run("driver", driverFlags...)
			s.run("resizer", append(unlimited, "--leader-election=false", "-v=2")...)
			test(t, s, claim)
		})
	}

	run("without a node step", "plain", nil, func(t *testing.T, s *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2048Mi"))
		await(t, name, "pv=2Gi claim=2Gi")
		assert.EqualValues(t, 2<<30, s.array.Volume(name).Size)
		awaitEvent(t, name, "VolumeResizeSuccessful")
	})
	run("with a node step", "node", []string{"--node-expansion"}, func(t *testing.T, _ *site, name string) {
		p.addNode("a")
		fixture.Pod(p.admin, name, "a", name)
		fixture.Patch(pvcs, name, fixture.RequestSize("2Gi"))
		await(t, name, "pv=2Gi claim=1Gi FileSystemResizePending Resizing")

		kubelet := p.asNode("a").CoreV1()
		pvc := fixture.Get(kubelet.PersistentVolumeClaims(fixture.Namespace), name)
		_, err := resize.ExpandOnNode(t.Context(), kubelet.PersistentVolumeClaims(fixture.Namespace), pvc, fixture.Get(kubelet.PersistentVolumes(), name), time.Minute,
			func(_ context.Context, size resource.Quantity) error {
				assert.Equal(t, "2Gi", size.String())
				fixture.Touch(pvcs, pvc)
				return nil
			})
		require.NoError(t, err)
		await(t, name, "pv=2Gi claim=2Gi")
		eventually(t, "the annotation to go", func() bool { return len(fixture.Get(pvs, name).Annotations) == 0 })
	})
	run("the record of a node step comes after the claim has finished", "late", nil, func(t *testing.T, _ *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2Gi"))
		awaitEvent(t, name, "VolumeResizeSuccessful")
		for range 2 { // the claim's last event may still see to the first
			fixture.Patch(pvs, name, `{"metadata":{"annotations":{"volume.alpha.kubernetes.io/pre-resize-capacity":"1Gi"}}}`)
			eventually(t, "the annotation to go", func() bool { return len(fixture.Get(pvs, name).Annotations) == 0 })
		}
	})
	if p.old { // which neither lets a request be lowered nor serves classes
		return
	}
	t.Run("only a CSI volume can have a class", func(t *testing.T) { // so a migrated one is never modified
		fixture.BoundClaim(p.admin, "in-tree", func(pv *corev1.PersistentVolume) {
			pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: "disk"}}
		})
		_, err := pvs.Patch(t.Context(), "in-tree", types.MergePatchType, []byte(fixture.RequestClass("gold")), metav1.PatchOptions{})
		require.ErrorContains(t, err, "spec.csi")
	})
	run("an impossible request is lowered", "recover", nil, func(t *testing.T, _ *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2Ti"))
		await(t, name, "pv=1Gi claim=1Gi ControllerResizeError")
		awaitEvent(t, name, "VolumeResizeFailed")
		failed := fixture.Get(pvcs, name)
		assert.Equal(t, corev1.PersistentVolumeClaimControllerResizeInfeasible, failed.Status.AllocatedResourceStatuses["storage"])
		assert.Never(t, func() bool { return fixture.Get(pvcs, name).ResourceVersion != failed.ResourceVersion }, 2*time.Second, 500*time.Millisecond, "retried quickly")
		fixture.Patch(pvcs, name, fixture.RequestSize("5Gi"))
		await(t, name, "pv=5Gi claim=5Gi")
	})
	run("the class changes, alone and with the size", "class", nil, func(t *testing.T, s *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestClass("gold"))
		await(t, name, "pv=1Gi claim=1Gi gold:Pending")
		p.addClass("silver")
		p.addClass("gold")
		await(t, name, "pv=1Gi claim=1Gi gold gold")
		awaitEvent(t, name, "VolumeModifySuccessful")

		fixture.Patch(pvcs, name, `{"spec":{"volumeAttributesClassName":"silver","resources":{"requests":{"storage":"3Gi"}}}}`)
		await(t, name, "pv=3Gi claim=3Gi silver silver")
		assert.Equal(t, map[string]string{"tier": "silver"}, s.array.Volume(name).Parameters)
	})
}
