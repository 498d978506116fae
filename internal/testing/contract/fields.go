package contract

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/testing/fixture"
)

func (s Server) attachmentStatus(t *testing.T) {
	const name = "status"
	vas := s.Client.StorageV1().VolumeAttachments()
	fixture.Attachment(s.Client, name, "pv", "node")

	va := fixture.Patch(vas, name, `{"status":{"attached":true}}`)
	equal(t, "status set through the main resource", va.Status.Attached, false)
	const both = `{"metadata":{"finalizers":["example.com/f"],"annotations":{"a":"b"}},"status":{"attached":true}}`
	va = fixture.Patch(vas, name, both, "status")
	equal(t, "status set through the subresource", va.Status.Attached, true)
	equal(t, "metadata set through the subresource", len(va.Finalizers)+len(va.Annotations), 0)
	patchGets(t, "a change to the spec", 422, vas, name, `{"spec":{"nodeName":"other"}}`)

	fixture.Patch(vas, name, `{"status":{"attachmentMetadata":{"a":"1","b":"2"}}}`, "status")
	va = fixture.Patch(vas, name, `{"status":{"attachmentMetadata":{"b":null,"c":"3"}}}`, "status")
	equal(t, "merged attachment metadata", va.Status.AttachmentMetadata, map[string]string{"a": "1", "c": "3"})
	metadata := func(size int) string {
		return fmt.Sprintf(`{"status":{"attachmentMetadata":{"c":null,"a":%q}}}`, strings.Repeat("x", size-1))
	}
	patchGets(t, "256 KiB of metadata", 200, vas, name, metadata(256<<10), "status")
	patchGets(t, "one byte more", 422, vas, name, metadata(256<<10+1), "status")

	for _, field := range []string{"attachError", "detachError"} {
		message := func(size int) string {
			return fmt.Sprintf(`{"status":{%q:{"message":%q}}}`, field, strings.Repeat("x", size))
		}
		patchGets(t, field+" of 1,024 bytes", 200, vas, name, message(1024), "status")
		err := mergePatch(t, vas, name, message(1025), "status")
		gets(t, field+" of 1,025 bytes", 422, err)
		equal(t, "that error names the wrong limit", strings.Contains(fmt.Sprint(err), "262144"), true)
	}
	va = fixture.Patch(vas, name, `{"status":{"attachError":{"errorCode":8}}}`, "status")
	equal(t, "the error code", va.Status.AttachError.ErrorCode, nil)
}

func (s Server) pvcStatus(t *testing.T) {
	const name = "status"
	pvcs := s.Client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	fixture.BoundPVC(s.Client, name)

	pvc := fixture.Patch(pvcs, name, `{"metadata":{"annotations":{"a":"b"},"labels":{"c":"d"}},`+
		`"spec":{"resources":{"requests":{"storage":"9Gi"}}},"status":{"capacity":{"storage":"1Mi"}}}`, "status")
	equal(t, "an annotation set through the subresource", pvc.Annotations["a"], "b")
	equal(t, "a label set through the subresource", pvc.Labels["c"], "d")
	equal(t, "the spec after a status patch", pvc.Spec.Resources.Requests.Storage().String(), "1Gi")
	equal(t, "a lowered capacity", pvc.Status.Capacity.Storage().String(), "1Mi")

	resizeStatus := func(value string) string {
		const format = `{"status":{"allocatedResources":{"storage":"2Gi"},"allocatedResourceStatuses":{"storage":%q}}}`
		return fmt.Sprintf(format, value)
	}
	for _, value := range []string{
		"ControllerResizeInProgress", "ControllerResizeInfeasible",
		"NodeResizePending", "NodeResizeInProgress", "NodeResizeInfeasible",
	} {
		status := fixture.Patch(pvcs, name, resizeStatus(value), "status").Status
		stored := string(status.AllocatedResourceStatuses[corev1.ResourceStorage])
		equal(t, value+" is dropped", stored != value, s.DropsResizeStatus)
		equal(t, "allocatedResources is dropped", len(status.AllocatedResources) == 0, s.DropsResizeStatus)
	}
	if !s.DropsResizeStatus {
		patchGets(t, "an unknown resize status", 422, pvcs, name, resizeStatus("Other"), "status")
	}
}

func (s Server) csiNodeEntries(t *testing.T) {
	const name = "entries"
	csiNodes := s.Client.StorageV1().CSINodes()
	fixture.CSINode(s.Client, fixture.Node(s.Client, name), "id")
	try := func(what string, want int32, driver, nodeID, more string) {
		t.Helper()
		patch := fmt.Sprintf(`{"spec":{"drivers":[{"name":%q,"nodeID":%q%s}]}}`, driver, nodeID, more)
		patchGets(t, what, want, csiNodes, name, patch)
	}

	// An entry cannot be changed in place.
	try("a new node ID", 422, fixture.Driver, "other", "")
	try("new topology keys", 422, fixture.Driver, "id", `,"topologyKeys":["zone"]`)
	try("a new count", 422, fixture.Driver, "id", `,"allocatable":{"count":3}`)
	patchGets(t, "removing the entry", 200, csiNodes, name, `{"spec":{"drivers":null}}`)

	// A new entry is validated.
	try("a topology key that is no label key", 422, "a", "id", `,"topologyKeys":["not a key"]`)
	try("a topology key twice", 422, "a", "id", `,"topologyKeys":["zone","zone"]`)
	try("a negative count", 422, "a", "id", `,"allocatable":{"count":-1}`)
	try("a node ID of 257 bytes", 422, "a", strings.Repeat("x", 257), "")
	try("a node ID of 256 bytes", 200, "a", strings.Repeat("x", 256), "")
	try("a driver name of 64 bytes", 422, strings.Repeat("x", 64), "id", "")
	try("a driver name of 63 bytes", 200, strings.Repeat("x", 63), "id", "")
	try("upper case in a driver name", 200, "Disk.Example.COM", "id", "")
}

func (s Server) configMapSize(t *testing.T) {
	for size, want := range map[int]int32{1 << 20: 200, 1<<20 + 1: 422} {
		cm := &corev1.ConfigMap{ObjectMeta: fixture.Named(fmt.Sprint("size-", size))}
		cm.Data = map[string]string{"key": strings.Repeat("x", size)}
		_, err := s.Client.CoreV1().ConfigMaps(fixture.Namespace).Create(t.Context(), cm, metav1.CreateOptions{})
		gets(t, cm.Name, want, err)
	}
}
