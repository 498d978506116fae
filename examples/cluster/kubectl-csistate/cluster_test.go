package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/diagnose"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

const sample = "testdata/stuck.yaml"

// An outcome is what a run of the plugin shows.
type outcome struct {
	code           int
	stdout, stderr string
}

func plugin(t testing.TB, stdin string, args ...string) outcome {
	var stdout, stderr bytes.Buffer
	streams := genericiooptions.IOStreams{In: strings.NewReader(stdin), Out: &stdout, ErrOut: &stderr}
	code := run(t.Context(), args, streams)
	return outcome{code: code, stdout: stdout.String(), stderr: stderr.String()}
}

var (
	now     = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	longAgo = metav1.NewTime(now.Add(-24 * time.Hour))
	atNow   = "--at=" + now.Format(time.RFC3339)
)

// A cluster has the Pod db on the Node n1, with the PVC data and the PV disk attached, and a spare Node n2.
// Another volume is attached to n1, so that no kind is empty when a test takes an object away.
type cluster struct {
	pod      *corev1.Pod
	pvc      *corev1.PersistentVolumeClaim
	pv       *corev1.PersistentVolume
	va       *storagev1.VolumeAttachment
	n1, n2   *corev1.Node
	csiNode  *storagev1.CSINode // of n1
	csiNode2 *storagev1.CSINode
	objects  []runtime.Object
}

func healthyCluster() *cluster {
	c := &cluster{}
	c.n1, c.csiNode = c.addNode("n1")
	c.n2, c.csiNode2 = c.addNode("n2")
	c.pod, c.pvc, c.pv, c.va = c.addWorkload("db", "data", "disk", c.n1)
	c.addWorkload("healthy-pod", "healthy-pvc", "healthy-pv", c.n1)
	c.add(&corev1.ConfigMap{ObjectMeta: meta(fixture.Namespace, "healthy-settings")})
	c.add(&storagev1.VolumeAttributesClass{ObjectMeta: meta("", "gold")})
	c.add(&storagev1.StorageClass{ObjectMeta: meta("", "fast"), Provisioner: fixture.Driver})
	return c
}

func meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:         namespace,
		Name:              name,
		UID:               types.UID("uid-" + name),
		ResourceVersion:   "7",
		CreationTimestamp: longAgo,
	}
}

func (c *cluster) add(objects ...runtime.Object) { c.objects = append(c.objects, objects...) }

func (c *cluster) remove(objects ...runtime.Object) {
	c.objects = slices.DeleteFunc(c.objects, func(obj runtime.Object) bool { return slices.Contains(objects, obj) })
}

func (c *cluster) removeKind(kind string) {
	c.objects = slices.DeleteFunc(c.objects, func(obj runtime.Object) bool { return typed(obj) == kind })
}

func (c *cluster) addNode(name string) (*corev1.Node, *storagev1.CSINode) {
	node := &corev1.Node{ObjectMeta: meta("", name)}
	node.Status.Conditions = []corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(now)},
	}
	written(node, metav1.NewTime(now))
	csiNode := &storagev1.CSINode{ObjectMeta: meta("", name)}
	csiNode.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: node.UID}}
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{{Name: fixture.Driver, NodeID: "id-" + name}}
	c.add(node, csiNode)
	return node, csiNode
}

func (c *cluster) addPod(name string, node *corev1.Node, pvcs ...string) *corev1.Pod {
	pod := fixture.NewPod(name, node.Name, pvcs...)
	pod.ObjectMeta = meta(fixture.Namespace, name)
	pod.Status.Phase = corev1.PodRunning
	c.add(pod)
	return pod
}

func (c *cluster) addWorkload(podName, pvcName, pvName string, node *corev1.Node) (*corev1.Pod, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume, *storagev1.VolumeAttachment) {
	pod := c.addPod(podName, node, pvcName)
	pvc := &corev1.PersistentVolumeClaim{ObjectMeta: meta(fixture.Namespace, pvcName)}
	pvc.Finalizers = []string{"kubernetes.io/pvc-protection"}
	pvc.Spec.VolumeName = pvName
	pvc.Spec.Resources.Requests = fixture.Storage("1Gi")
	pvc.Status.Phase = corev1.ClaimBound
	pvc.Status.Capacity = fixture.Storage("1Gi")

	pv := &corev1.PersistentVolume{ObjectMeta: meta("", pvName), Spec: fixture.VolumeSpec(pvName)}
	pv.Finalizers = []string{"kubernetes.io/pv-protection", fixture.Finalizer}
	pv.Status.Phase = corev1.VolumeBound
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: pvc.Namespace, Name: pvc.Name, UID: pvc.UID}
	c.add(pvc, pv)
	return pod, pvc, pv, c.attach(pvName, node)
}

// attach attaches and mounts a PV whose handle is its name.
func (c *cluster) attach(pv string, node *corev1.Node) *storagev1.VolumeAttachment {
	va := fixture.NewAttachment("", pv, node.Name)
	va.ObjectMeta = meta("", attach.Name(fixture.Driver, pv, node.Name))
	va.Finalizers = []string{fixture.Finalizer}
	va.Status.Attached = true
	va.Annotations = map[string]string{"csi.alpha.kubernetes.io/node-id": "id-" + node.Name}
	node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: uniqueName(pv)})
	node.Status.VolumesInUse = append(node.Status.VolumesInUse, uniqueName(pv))
	c.add(va)
	return va
}

func uniqueName(handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + fixture.Driver + "^" + handle)
}

// unmount and unlist take disk out of n1's volumesInUse and volumesAttached.
func (c *cluster) unmount() { c.n1.Status.VolumesInUse = c.n1.Status.VolumesInUse[1:] }
func (c *cluster) unlist()  { c.n1.Status.VolumesAttached = c.n1.Status.VolumesAttached[1:] }

// stop does all that comes before the deletion of the VolumeAttachment.
func (c *cluster) stop() {
	c.remove(c.pod)
	c.unmount()
	c.unlist()
}

// release does all that comes before the deletion of the PV.
func (c *cluster) release(at metav1.Time) {
	c.stop()
	c.remove(c.va, c.pvc)
	c.pv.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased, LastPhaseTransitionTime: &at}
}

// unbind leaves data waiting for the provisioner of the StorageClass fast.
func (c *cluster) unbind(at metav1.Time) {
	c.stop()
	c.remove(c.va, c.pv)
	c.pvc.CreationTimestamp = at
	c.pvc.Spec.VolumeName = ""
	c.pvc.Spec.StorageClassName = new("fast")
	c.pvc.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
}

// needNoAttach makes the driver one whose volumes have no VolumeAttachments.
func (c *cluster) needNoAttach() {
	spec := storagev1.CSIDriverSpec{AttachRequired: new(false)}
	c.add(&storagev1.CSIDriver{ObjectMeta: meta("", fixture.Driver), Spec: spec})
	c.removeKind("VolumeAttachment")
	c.add(&storagev1.VolumeAttachmentList{})
	c.n1.Status.VolumesAttached, c.n1.Status.VolumesInUse = nil, nil
}

func die(node *corev1.Node, at metav1.Time) {
	node.Status.Conditions[0] = corev1.NodeCondition{
		Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: at,
	}
}

// event adds an Event about an object.
func (c *cluster) event(about runtime.Object, eventType, reason, message string) *corev1.Event {
	obj := about.(metav1.Object)
	event := &corev1.Event{
		ObjectMeta: meta(cmp.Or(obj.GetNamespace(), "default"), fmt.Sprint("event-", len(c.objects))),
		InvolvedObject: corev1.ObjectReference{
			Kind: typed(about), Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
		},
		Type: eventType, Reason: reason, Message: message, LastTimestamp: metav1.NewTime(now),
	}
	c.add(event)
	return event
}

// claim adds the ConfigMap that the library writes for a claim on disk.
func (c *cluster) claim(t testing.TB, claim claims.Claim) *corev1.ConfigMap {
	configMaps := fakeapi.NewClientset(t).CoreV1().ConfigMaps("storage")
	store := fixture.Must(claims.NewConfigMapStore(configMaps, fixture.Driver))
	claim.Node = "n1"
	claim.NodeID = "id-n1"
	fixture.Must(store.Put(t.Context(), claims.Record{Volume: "disk", Claims: []claims.Claim{claim}}))
	cm := &fixture.Must(configMaps.List(t.Context(), metav1.ListOptions{})).Items[0]
	cm.CreationTimestamp = longAgo
	c.add(cm)
	return cm
}

func (c *cluster) podHolder() claims.Holder {
	return claims.Holder{Kind: "Pod", Namespace: c.pod.Namespace, Name: c.pod.Name, UID: c.pod.UID}
}

// written makes obj show a write, as it does on a server.
func written(obj metav1.Object, at metav1.Time) {
	obj.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "test", Time: &at}})
}

// typed gives obj its apiVersion and kind, and returns the kind.
func typed(obj runtime.Object) string {
	kinds, _, err := scheme.Scheme.ObjectKinds(obj)
	fixture.Check(err)
	obj.GetObjectKind().SetGroupVersionKind(kinds[0])
	return kinds[0].Kind
}

// json returns what kubectl get -o json would print. A typed list is a document of its own.
func (c *cluster) json() string {
	var items []runtime.Object
	var lists []byte
	for _, obj := range c.objects {
		if strings.HasSuffix(typed(obj), "List") {
			lists = append(lists, fixture.Must(json.Marshal(obj))...)
		} else {
			items = append(items, obj)
		}
	}
	return string(fixture.Must(json.MarshalIndent(struct {
		APIVersion string           `json:"apiVersion"`
		Items      []runtime.Object `json:"items"`
		Kind       string           `json:"kind"`
	}{APIVersion: "v1", Items: items, Kind: "List"}, "", "    "))) + string(lists)
}

// text returns what check prints.
func (c *cluster) text(t testing.TB, args ...string) string {
	t.Helper()
	result := plugin(t, c.json(), append([]string{"check", "-f", "-", atNow}, args...)...)
	require.Empty(t, result.stderr)
	return result.stdout
}

func (c *cluster) check(t testing.TB, args ...string) (report diagnose.Report) {
	t.Helper()
	result := plugin(t, c.json(), append([]string{"check", "-f", "-", "-o", "json", atNow}, args...)...)
	require.Empty(t, result.stderr)
	require.NoError(t, json.Unmarshal([]byte(result.stdout), &report))
	require.Equal(t, min(len(report.Findings), 1), result.code)
	return report
}

func idsOf(report diagnose.Report) (ids []diagnose.ID) {
	for _, f := range report.Findings {
		ids = append(ids, f.ID)
	}
	return ids
}
