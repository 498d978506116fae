package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	translation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

func TestTheSidecarsSendUpstreamsRequests(t *testing.T) {
	t.Parallel()
	p := startPlane(t)
	p.addNode("a")
	p.addSecret()
	p.allowSecrets("attacher")
	p.allowSecrets("resizer")
	if !p.old {
		p.addClass("gold")
	}
	run := func(name string, test func(*testing.T, *site)) {
		t.Run(name, func(t *testing.T) { test(t, p.newSite(t)) })
	}
	run("for a file system", sendsEveryField)
	run("for a block device, to a driver with few capabilities", sendsOnlyWhatTheDriverKnows)
	run("for in-tree volumes", translatesInTreeVolumes)
	run("or none, to a driver that has no such call", sendsNoCall)
	run("only once no Pod uses an offline volume", holdsBackAnOfflineVolume)
	run("and show no Secret", hidesSecrets)
}

func withSecret(name string) func(*corev1.PersistentVolume) {
	return func(pv *corev1.PersistentVolume) {
		pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: fixture.Namespace, Name: name}
		pv.Spec.CSI.ControllerExpandSecretRef = pv.Spec.CSI.ControllerPublishSecretRef
	}
}

func mounted(mode csi.VolumeCapability_AccessMode_Mode, fsType string, flags ...string) *csi.VolumeCapability {
	mount := &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: flags}
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: mount},
	}
}

// modify asks for the class "gold", and waits until the PVC has it.
func (s *site) modify(name string) {
	pvcs := s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	fixture.Patch(pvcs, name, fixture.RequestClass("gold"))
	eventually(s.t, "the class", func() bool {
		return fixture.Get(pvcs, name).Status.CurrentVolumeAttributesClassName != nil
	})
}

func sendsEveryField(t *testing.T, s *site) {
	d := s.serveDriver(&mockDriver{can: capabilities{canPublish, canReadOnly, canMultiWriter, canExpand, canModify}})
	s.runSidecar("attacher", "--default-fstype=ext4")
	s.runSidecar("resizer", "--extra-modify-metadata", "--resize-timeout=5m", "--modify-timeout=30m")
	fixture.BoundPVC(s.admin, "full", withSecret("array"), func(pv *corev1.PersistentVolume) {
		pv.Spec.MountOptions = []string{"noatime"}
		pv.Spec.CSI.FSType = "xfs"
		pv.Spec.CSI.ReadOnly = true
		pv.Spec.CSI.VolumeAttributes = map[string]string{"pool": "fast"}
	})
	secrets := map[string]string{"key": "value"}
	capability := mounted(csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER, "xfs", "noatime")

	s.attach("full", "a")
	expectRequest(t, d, &csi.ControllerPublishVolumeRequest{
		VolumeId:         "full",
		NodeId:           "a/m1",
		VolumeCapability: capability,
		Readonly:         true,
		Secrets:          secrets,
		VolumeContext:    map[string]string{"pool": "fast"},
	})
	s.detach("full", "a")
	expectRequest(t, d, &csi.ControllerUnpublishVolumeRequest{VolumeId: "full", NodeId: "a/m1", Secrets: secrets})
	s.expand("full", "2Gi")
	expectRequest(t, d, &csi.ControllerExpandVolumeRequest{
		VolumeId:         "full",
		CapacityRange:    &csi.CapacityRange{RequiredBytes: 2 << 30},
		VolumeCapability: capability,
		Secrets:          secrets,
	})
	expectTimeout(t, 5*time.Minute, callsOf[*csi.ControllerExpandVolumeRequest](d)[0])
	if s.old { // Kubernetes 1.29 has no VolumeAttributesClasses
		return
	}
	s.modify("full")
	expectRequest(t, d, &csi.ControllerModifyVolumeRequest{
		VolumeId: "full",
		Secrets:  secrets,
		MutableParameters: map[string]string{
			"tier":                             "gold",
			"csi.storage.k8s.io/pvc/name":      "full",
			"csi.storage.k8s.io/pvc/namespace": fixture.Namespace,
			"csi.storage.k8s.io/pv/name":       "full",
		},
	})
	expectTimeout(t, 30*time.Minute, callsOf[*csi.ControllerModifyVolumeRequest](d)[0])
}

func sendsOnlyWhatTheDriverKnows(t *testing.T, s *site) {
	d := s.serveDriver(&mockDriver{can: capabilities{canPublish, canListNodes}})
	s.runSidecar("attacher", "--default-fstype=ext4", "--reconcile-sync=1ms")
	pv := &corev1.PersistentVolume{ObjectMeta: fixture.Named("block"), Spec: fixture.VolumeSpec("block")}
	pv.Spec.VolumeMode = ptr.To(corev1.PersistentVolumeBlock)
	pv.Spec.CSI.ReadOnly = true
	fixture.Must(s.admin.CoreV1().PersistentVolumes().Create(t.Context(), pv, metav1.CreateOptions{}))

	s.attach("block", "a")
	expectRequest(t, d, &csi.ControllerPublishVolumeRequest{
		VolumeId: "block",
		NodeId:   "a/m1",
		VolumeCapability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		},
	})
	s.detach("block", "a")
	assert.Empty(t, callsOf[*csi.ListVolumesRequest](d), "it lacks LIST_VOLUMES")
}

func translatesInTreeVolumes(t *testing.T, s *site) {
	const (
		driver = "pd.csi.storage.gke.io"
		nodeID = "projects/shop/zones/west-a/instances/gce"
		// Only a node ID has the project and the zone.
		translated, repaired = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/", "projects/shop/zones/west-a/disks/"
	)
	d := s.serveDriver(&mockDriver{
		name:   driver,
		can:    capabilities{canPublish, canList, canListNodes, canExpand},
		listed: map[string][]string{repaired + "stored": {nodeID}, repaired + "inline": {nodeID}},
	})
	csiNode := &storagev1.CSINode{ObjectMeta: fixture.Named("gce")}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: driver, NodeID: nodeID}}
	fixture.Must(s.admin.StorageV1().CSINodes().Create(t.Context(), csiNode, metav1.CreateOptions{}))
	disk := func(name string) *corev1.GCEPersistentDiskVolumeSource {
		return &corev1.GCEPersistentDiskVolumeSource{PDName: name, FSType: "ext4"}
	}
	fixture.BoundPVC(s.admin, "stored", func(pv *corev1.PersistentVolume) {
		pv.Annotations = map[string]string{"pv.kubernetes.io/migrated-to": driver}
		pv.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{GCEPersistentDisk: disk("stored")}
	})
	// The attach/detach controller translates a Pod's inline volume.
	inPod := &corev1.Volume{VolumeSource: corev1.VolumeSource{GCEPersistentDisk: disk("inline")}}
	inline := fixture.Must(translation.New().TranslateInTreeInlineVolumeToCSI(klog.Background(), inPod, ""))

	attacher := s.runSidecar("attacher", httpEndpoint, "--reconcile-sync=100ms")
	resizer := s.runSidecar("resizer", httpEndpoint)
	vas := s.admin.StorageV1().VolumeAttachments()
	sources := map[string]storagev1.VolumeAttachmentSource{
		"stored": {PersistentVolumeName: ptr.To("stored")},
		"inline": {InlineVolumeSpec: &inline.Spec},
	}
	capability := mounted(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, "ext4")
	for volume, source := range sources {
		va := &storagev1.VolumeAttachment{ObjectMeta: fixture.Named(attach.Name(driver, translated+volume, "gce"))}
		va.Spec = storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: "gce", Source: source}
		fixture.Must(vas.Create(t.Context(), va, metav1.CreateOptions{}))
		eventually(t, "the attach", func() bool { return fixture.Get(vas, va.Name).Status.Attached })
		expectRequest(t, d, &csi.ControllerPublishVolumeRequest{
			VolumeId:         translated + volume,
			NodeId:           nodeID,
			VolumeCapability: capability,
			VolumeContext:    map[string]string{"partition": ""},
		})
	}
	lists := len(callsOf[*csi.ListVolumesRequest](d))
	eventually(t, "more lists", func() bool { return len(callsOf[*csi.ListVolumesRequest](d)) > lists+5 })
	assert.Len(t, callsOf[*csi.ControllerPublishVolumeRequest](d), 2, "the lists agree once the handles are repaired")

	s.expand("stored", "2Gi")
	expectRequest(t, d, &csi.ControllerExpandVolumeRequest{
		VolumeId:         translated + "stored",
		CapacityRange:    &csi.CapacityRange{RequiredBytes: 2 << 30},
		VolumeCapability: capability,
	})
	for volume := range sources {
		name := attach.Name(driver, translated+volume, "gce")
		fixture.Delete(vas, name)
		eventually(t, "the detach", func() bool { return fixture.Get(vas, name) == nil })
		expectRequest(t, d, &csi.ControllerUnpublishVolumeRequest{VolumeId: translated + volume, NodeId: nodeID})
	}

	const sample = `csi_sidecar_operations_seconds_count{driver_name="` + driver + `",grpc_status_code="OK",` +
		`method_name="/csi.v1.Controller/%s",migrated="true"} 1`
	attacher.awaitMetric(t, fmt.Sprintf(sample, "ControllerPublishVolume"))
	attacher.awaitMetric(t, fmt.Sprintf(sample, "ControllerUnpublishVolume"))
	resizer.awaitMetric(t, fmt.Sprintf(sample, "ControllerExpandVolume"))
}

// R23: only NodeGetCapabilities says whether the node expands.
func sendsNoCall(t *testing.T, s *site) {
	d := s.serveDriver(&mockDriver{nodeExpands: true})
	s.runSidecar("attacher")
	s.runSidecar("resizer")
	fixture.BoundPVC(s.admin, "trivial")
	s.attach("trivial", "a")
	s.detach("trivial", "a")
	fixture.Patch(s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), "trivial", fixture.RequestSize("2Gi"))
	s.awaitResizeState("trivial", hazards.AwaitingNode("1Gi", "2Gi"))
	assert.Empty(t, callsOf[proto.Message](d))

	other := s.newSite(t)
	other.serveDriver(&mockDriver{can: capabilities{canModify}, expansion: csi.PluginCapability_VolumeExpansion_ONLINE})
	resizer := other.run("resizer", "--feature-gates=VolumeAttributesClass=false")
	eventually(t, "the resizer to exit", func() bool { return !resizer.running() })
	assert.Len(t, resizer.logged("can neither expand nor modify"), 1)
}

// R23
func holdsBackAnOfflineVolume(t *testing.T, s *site) {
	d := s.serveDriver(&mockDriver{
		can:       capabilities{canExpand},
		expansion: csi.PluginCapability_VolumeExpansion_OFFLINE,
	})
	fixture.BoundPVC(s.admin, "offline")
	fixture.Pod(s.admin, "user", "a", "offline")
	fixture.Patch(s.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace), "offline", fixture.RequestSize("2Gi"))
	s.runSidecar("resizer")
	eventually(t, "an Event", func() bool {
		return s.events("offline", "VolumeResizeFailed") > 0 || len(callsOf[proto.Message](d)) > 0
	})
	require.Empty(t, callsOf[proto.Message](d))

	require.NoError(t, s.removePod("user"))
	s.awaitResizeState("offline", hazards.Sized("2Gi"))
}

// The driver fails each call once, with an error that quotes the Secret.
func hidesSecrets(t *testing.T, s *site) {
	value := strings.Repeat("Q", 32) // a hex dump has 16 bytes to a line
	secret := &corev1.Secret{ObjectMeta: fixture.Named("hidden"), StringData: map[string]string{"key": value + "\n"}}
	fixture.Must(s.admin.CoreV1().Secrets(fixture.Namespace).Create(t.Context(), secret, metav1.CreateOptions{}))
	var failed sync.Map
	s.serveDriver(&mockDriver{
		can: capabilities{canPublish, canExpand, canModify},
		answer: func(_ context.Context, request proto.Message) error {
			if _, again := failed.LoadOrStore(proto.MessageName(request), true); again {
				return nil
			}
			return status.Errorf(codes.Internal, "array --key=%s: exit status 1", value)
		},
	})

	for _, format := range []string{"text", "json"} {
		failed.Clear()
		flags := append(quick, "-v=100", "--logging-format="+format, httpEndpoint,
			"--feature-gates=ContextualLogging=false")
		sidecars := []*process{s.runSidecar("attacher", flags...), s.runSidecar("resizer", flags...)}
		fixture.BoundPVC(s.admin, format, withSecret("hidden"))
		s.attach(format, "a")
		s.detach(format, "a")
		s.expand(format, "2Gi")
		if !s.old {
			s.modify(format)
		}
		eventually(t, "the Event", func() bool { return s.events(format, "VolumeResizeFailed") > 0 })

		shown := fmt.Sprint(fixture.Must(s.admin.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})))
		for _, sidecar := range sidecars {
			assert.NotEmpty(t, sidecar.logged("Response Body"), "the log is not at its most verbose")
			assert.NotEmpty(t, sidecar.logged("code = Internal", "array --key=***stripped***: exit status 1"))
			shown += sidecar.get(t, "/metrics")
			sidecar.stop(t)
			shown += strings.Join(sidecar.logged(), "")
		}
		for _, form := range []string{value[:12], base64.StdEncoding.EncodeToString([]byte(value[:12]))} {
			assert.False(t, strings.Contains(shown, form), "%s is shown under --logging-format=%s", form, format)
		}
	}
}
