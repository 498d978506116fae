package csistate_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
	"github.com/csistate/csistate/resize"
)

func TestAValueThatCannotBeStoredIsRefusedBeforeAnyWrite(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // an attach that is not refused would wait
	defer cancel()
	client := fakeapi.New().Client()
	vas := client.StorageV1().VolumeAttachments()
	nodes := client.CoreV1().Nodes()
	csiNodes := client.StorageV1().CSINodes()
	pvcs := client.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	node := fixture.Node(client, "node")
	pv := fixture.Volume(client, "pv")
	va := fixture.Attachment(client, "begun", "pv", "node")
	va = fixture.Must(attach.BeginPublish(ctx, vas, va, pv.Spec.CSI, "m1"))
	fresh := fixture.Attachment(client, "fresh", "pv", "node")
	pvc, bound := fixture.BoundPVC(client, "data")
	pvc.Spec.Resources.Requests = fixture.Storage("1000E")
	empty := fakeapi.New().Client()
	tracker, _, err := attach.LoadTracker(ctx, empty.StorageV1().VolumeAttachments(),
		empty.CoreV1().PersistentVolumes(), nodes, fixture.Driver)
	fixture.Check(err)
	store := fixture.Must(claims.NewConfigMapStore(client.CoreV1().ConfigMaps(fixture.Namespace), fixture.Driver))
	badHandle := pv.DeepCopy()
	badHandle.Spec.CSI.VolumeHandle = "\xff"
	badSecret := &corev1.CSIPersistentVolumeSource{VolumeHandle: "pv"}
	badSecret.ControllerPublishSecretRef = &corev1.SecretReference{Name: "\xff"}
	badEntry := storagev1.CSINodeDriver{Name: "a", NodeID: "\xff"}
	badClaim := claims.Claim{Attributes: map[string]string{"a": "\xff"}}
	patch := func(edit func(*corev1.Node)) error {
		updated := node.DeepCopy()
		edit(updated)
		return fixture.ErrorOf(preconditions.Patch(ctx, nodes, node, updated))
	}
	client.ClearActions()

	for what, err := range map[string]error{
		"a CSINode's node ID":  fixture.ErrorOf(csinode.Register(ctx, csiNodes, nodes, "node", badEntry)),
		"a recorded node ID":   fixture.ErrorOf(attach.BeginPublish(ctx, vas, fresh, pv.Spec.CSI, "\xff")),
		"a recorded handle":    fixture.ErrorOf(attach.BeginPublish(ctx, vas, fresh, badHandle.Spec.CSI, "m1")),
		"a recorded Secret":    fixture.ErrorOf(attach.BeginPublish(ctx, vas, fresh, badSecret, "m1")),
		"a publish context":    fixture.ErrorOf(attach.FinishAttach(ctx, vas, va, map[string]string{"device": "\xff"})),
		"a tracked handle":     tracker.Attach(ctx, vas, nodes, badHandle, "node"),
		"a patched string":     patch(func(n *corev1.Node) { n.Spec.ProviderID = "\xff" }),
		"a patched key":        patch(func(n *corev1.Node) { n.Annotations = map[string]string{"\xff": ""} }),
		"a string in a list":   patch(func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "\xff"}} }),
		"a claim's attributes": claims.Acquire(ctx, store, "v", badClaim),
	} {
		assert.ErrorContains(t, err, "not valid UTF-8", what)
	}
	for what, err := range map[string]error{
		"Tracker.Detach":     tracker.Detach(ctx, vas, nodes, attach.Attachment{Handle: "pv", Node: "zone/node"}),
		"Create":             fixture.ErrorOf(attach.Create(ctx, vas, pv, "zone/node")),
		"EnsureCSINodeOwned": fixture.ErrorOf(csinode.EnsureCSINodeOwned(ctx, csiNodes, nodes, "zone/node")),
		"Unregister":         csinode.Unregister(ctx, csiNodes, "zone/node", "a", "m1"),
	} {
		assert.ErrorContains(t, err, `the node name "zone/node"`, what)
	}
	_, err = resize.BeginExpansion(ctx, pvcs, nil, pvc, bound, false)
	assert.ErrorContains(t, err, "more than a volume can have")

	assert.Empty(t, tracker.Attachments())
	for _, request := range fixture.Requests(client) {
		assert.True(t, strings.HasPrefix(request, "get "), request)
	}
}
