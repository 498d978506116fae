package e2e

import (
	"context"
	"fmt"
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
)

func TestResizeHazards(t *testing.T) {
	p := startPlane(t)
	hazards.Resizer(t, p.cluster(kubernetes.NewForConfigOrDie(p.account("resizer"))))
}

func (p *plane) addClass(name string) {
	class := &storagev1.VolumeAttributesClass{
		ObjectMeta: fixture.Named(name),
		DriverName: fixture.Driver,
		Parameters: map[string]string{"tier": name},
	}
	fixture.Must(p.admin.StorageV1().VolumeAttributesClasses().Create(p.t.Context(), class, metav1.CreateOptions{}))
}

// expand asks for a size, and waits until the PVC has it.
func (s *site) expand(pvc, size string) {
	s.t.Helper()
	pvcs := s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	fixture.Patch(pvcs, pvc, fixture.RequestSize(size))
	eventually(s.t, pvc+" to be "+size, func() bool {
		return fixture.Get(pvcs, pvc).Status.Capacity.Storage().String() == size
	})
}

func (s *site) resizeState(name string) hazards.ResizeState {
	core := s.admin.CoreV1()
	pvc := fixture.Get(core.PersistentVolumeClaims(fixture.Namespace), name)
	return hazards.ResizeStateOf(pvc, fixture.Get(core.PersistentVolumes(), name))
}

// awaitResizeState waits until a PVC and its PV are in a state.
func (s *site) awaitResizeState(name string, want hazards.ResizeState) {
	s.t.Helper()
	var got hazards.ResizeState
	defer func() { assert.Equal(s.t, want, got) }()
	eventually(s.t, fmt.Sprintf("%s to be %+v", name, want), func() bool {
		got = s.resizeState(name)
		return assert.ObjectsAreEqual(want, got)
	})
}

func TestResizeWithTheSidecar(t *testing.T) {
	p := startPlane(t)
	pvcs, pvs := p.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), p.admin.CoreV1().PersistentVolumes()
	awaitEvent := func(t *testing.T, name, reason string) {
		t.Helper()
		eventually(t, "the event "+reason, func() bool { return p.events(name, reason) > 0 })
	}
	run := func(name, pvc string, driverFlags []string, test func(*testing.T, *site, string)) {
		t.Run(name, func(t *testing.T) {
			s := p.newSite(t)
			fixture.BoundPVC(p.admin, pvc)
			s.run("driver", driverFlags...)
			s.run("resizer", append(unlimited, "--leader-election=false", "-v=2")...)
			test(t, s, pvc)
		})
	}

	run("without NodeExpandVolume", "plain", nil, func(t *testing.T, s *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2048Mi"))
		s.awaitResizeState(name, hazards.Sized("2Gi"))
		assert.EqualValues(t, 2<<30, s.array.Volume(name).Size)
		awaitEvent(t, name, "VolumeResizeSuccessful")
	})
	run("with NodeExpandVolume", "node", []string{"--node-expansion"}, func(t *testing.T, s *site, name string) {
		p.addNode("a")
		fixture.Pod(p.admin, name, "a", name)
		fixture.Patch(pvcs, name, fixture.RequestSize("2Gi"))
		s.awaitResizeState(name, hazards.AwaitingNode("1Gi", "2Gi"))

		kubelet := p.asNode("a").CoreV1()
		kubeletPVCs := kubelet.PersistentVolumeClaims(fixture.Namespace)
		pvc, pv := fixture.Get(kubeletPVCs, name), fixture.Get(kubelet.PersistentVolumes(), name)
		err := hazards.ExpandOnNode(t.Context(), kubeletPVCs, pvc, pv,
			func(_ context.Context, size resource.Quantity) error {
				assert.Equal(t, "2Gi", size.String())
				fixture.Touch(pvcs, pvc)
				return nil
			})
		require.NoError(t, err)
		s.awaitResizeState(name, hazards.Sized("2Gi"))
		eventually(t, "the annotation to go", func() bool { return len(fixture.Get(pvs, name).Annotations) == 0 })
	})
	run("pre-resize-capacity is set after the PVC has finished", "late", nil, func(t *testing.T, _ *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2Gi"))
		awaitEvent(t, name, "VolumeResizeSuccessful")
		const annotation = `{"volume.alpha.kubernetes.io/pre-resize-capacity":"1Gi"}`
		for range 2 { // the first may be removed by the sync for the PVC's last event
			fixture.Patch(pvs, name, `{"metadata":{"annotations":`+annotation+`}}`)
			eventually(t, "the annotation to go", func() bool { return len(fixture.Get(pvs, name).Annotations) == 0 })
		}
	})
	if p.old { // Kubernetes 1.29 cannot lower a request, and has no VolumeAttributesClasses
		return
	}
	t.Run("only a CSI volume can have a class", func(t *testing.T) { // so a migrated one is never modified
		fixture.BoundPVC(p.admin, "in-tree", func(pv *corev1.PersistentVolume) {
			disk := &corev1.GCEPersistentDiskVolumeSource{PDName: "disk"}
			pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{GCEPersistentDisk: disk}
		})
		patch := []byte(fixture.RequestClass("gold"))
		_, err := pvs.Patch(t.Context(), "in-tree", types.MergePatchType, patch, metav1.PatchOptions{})
		require.ErrorContains(t, err, "spec.csi")
	})
	run("an impossible request is lowered", "recover", nil, func(t *testing.T, s *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestSize("2Ti"))
		s.awaitResizeState(name, hazards.Sized("1Gi").WithConditions("ControllerResizeError"))
		awaitEvent(t, name, "VolumeResizeFailed")
		failed := fixture.Get(pvcs, name)
		resizeStatus := failed.Status.AllocatedResourceStatuses["storage"]
		assert.Equal(t, corev1.PersistentVolumeClaimControllerResizeInfeasible, resizeStatus)
		written := func() bool { return fixture.Get(pvcs, name).ResourceVersion != failed.ResourceVersion }
		assert.Never(t, written, 2*time.Second, 500*time.Millisecond, "retried quickly")
		fixture.Patch(pvcs, name, fixture.RequestSize("5Gi"))
		s.awaitResizeState(name, hazards.Sized("5Gi"))
	})
	run("the class changes, alone and with the size", "class", nil, func(t *testing.T, s *site, name string) {
		fixture.Patch(pvcs, name, fixture.RequestClass("gold"))
		s.awaitResizeState(name, hazards.Sized("1Gi").WithTarget("gold", "Pending"))
		p.addClass("silver")
		p.addClass("gold")
		s.awaitResizeState(name, hazards.Sized("1Gi").WithClass("gold"))
		awaitEvent(t, name, "VolumeModifySuccessful")

		const both = `{"spec":{"volumeAttributesClassName":"silver","resources":{"requests":{"storage":"3Gi"}}}}`
		fixture.Patch(pvcs, name, both)
		s.awaitResizeState(name, hazards.Sized("3Gi").WithClass("silver"))
		assert.Equal(t, map[string]string{"tier": "silver"}, s.array.Volume(name).Parameters)
	})
}
