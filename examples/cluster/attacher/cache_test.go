package main

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func start[T any, P pointerTo[T]](t *testing.T, c compactCache[T, P]) compactCache[T, P] {
	go c.RunWithContext(t.Context())
	require.True(t, cache.WaitForCacheSync(t.Context().Done(), c.HasSynced))
	return c
}

// othersMetadata returns metadata that other controllers have written.
func othersMetadata(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            name,
		Labels:          map[string]string{"team": "a"},
		Annotations:     map[string]string{"example.com/note": "keep"},
		Finalizers:      []string{"example.com/keep"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "a", UID: "1"}},
		ManagedFields:   []metav1.ManagedFieldsEntry{{Manager: "other", Operation: metav1.ManagedFieldsOperationApply}},
	}
}

func TestAnAttachFromTheCacheLosesNoField(t *testing.T) {
	pv := &corev1.PersistentVolume{ObjectMeta: othersMetadata("v"), Spec: fixture.VolumeSpec("v")}
	pv.Spec.MountOptions = []string{"noatime"}
	pv.Spec.VolumeMode = ptr.To(corev1.PersistentVolumeBlock)
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "apps", Name: "data"}
	pv.Spec.CSI.VolumeAttributes = map[string]string{"pool": "fast"}
	pv.Spec.CSI.ControllerPublishSecretRef = &corev1.SecretReference{Namespace: "apps", Name: "array"}
	pv.Status.Phase = corev1.VolumeBound
	va := fixture.NewAttachment("va", "v", "a")
	va.ObjectMeta = othersMetadata("va")
	va.Status.AttachmentMetadata = map[string]string{"old": "1"}
	va.Status.AttachError = &storagev1.VolumeError{Message: "an earlier failure"}
	server := fakeapi.New()
	require.NoError(t, server.Add(pv, va))
	client := kubernetes.NewForConfigOrDie(server.Config())
	fixture.CSINode(client, fixture.Node(client, "a"), "a/m1")
	vas := client.StorageV1().VolumeAttachments()
	pvs := client.CoreV1().PersistentVolumes()
	vaBefore := fixture.Get(vas, "va")
	pvBefore := fixture.Get(pvs, "v")
	require.NotEmpty(t, vaBefore.ManagedFields)
	require.NotEmpty(t, pvBefore.ManagedFields)

	// The callbacks get every field but managedFields.
	prepare := func(
		_ context.Context, got *storagev1.VolumeAttachment, volume *corev1.PersistentVolumeSpec, nodeID string,
	) (attach.PublishFunc, error) {
		want := vaBefore.DeepCopy()
		want.ManagedFields = nil
		assert.Equal(t, want, got)
		assert.Equal(t, &pvBefore.Spec, volume)
		assert.Equal(t, "a/m1", nodeID)
		return func(context.Context) (map[string]string, error) { return map[string]string{"new": "2"}, nil }, nil
	}
	attacher := &attach.Attacher{
		Driver:           fixture.Driver,
		Attachments:      vas,
		Volumes:          pvs,
		Timeout:          time.Minute,
		CachedAttachment: start(t, newCache[storagev1.VolumeAttachment](vas, 0)).get,
		CachedVolume:     start(t, newCache[corev1.PersistentVolume](pvs, 0)).get,
		CachedCSINode:    start(t, newCache[storagev1.CSINode](client.StorageV1().CSINodes(), 0)).get,
		Translate: func(got *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
			want := pvBefore.DeepCopy()
			want.ManagedFields = nil
			assert.Equal(t, want, got)
			return got, nil
		},
		PreparePublish: prepare,
		Unpublish:      func(context.Context, *corev1.CSIPersistentVolumeSource, string) error { return nil },
	}
	_, err := attacher.Reconcile(t.Context(), "va")
	require.NoError(t, err)

	// The PV has gained the finalizer, and nothing else has changed: not its managedFields either.
	pvAfter := fixture.Get(pvs, "v")
	wantPV := pvBefore.DeepCopy()
	wantPV.ResourceVersion = pvAfter.ResourceVersion
	wantPV.Finalizers = append(wantPV.Finalizers, fixture.Finalizer)
	assert.Equal(t, wantPV, pvAfter)

	// The VolumeAttachment has kept what others wrote, and has lost the old attachment metadata and error.
	vaAfter := fixture.Get(vas, "va")
	assert.Subset(t, vaAfter.Annotations, vaBefore.Annotations)
	wantVA := vaBefore.DeepCopy()
	wantVA.ResourceVersion = vaAfter.ResourceVersion
	wantVA.Annotations = vaAfter.Annotations
	wantVA.Finalizers = append(wantVA.Finalizers, fixture.Finalizer)
	wantVA.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"new": "2"}}
	assert.Equal(t, wantVA, vaAfter)
}

func TestTheCacheFollowsTheServer(t *testing.T) {
	const count = pageSize + 100 // more than a page, and more than the index has values
	server := fakeapi.New()
	for i := range count {
		require.NoError(t, server.Add(fixture.NewAttachment(fmt.Sprint("va", i), fmt.Sprint("v", i), "a")))
	}
	client := kubernetes.NewForConfigOrDie(server.Config()).StorageV1().VolumeAttachments()
	vas := newCache[storagev1.VolumeAttachment](client, 0)
	attachmentsOf := fixture.Must(vas.index(volumeName))
	type event struct{ old, updated *storagev1.VolumeAttachment }
	events := make(chan event, 2)
	require.NoError(t, vas.onChange(func(old, updated *storagev1.VolumeAttachment) {
		if old != nil {
			events <- event{old: old, updated: updated}
		}
	}))
	start(t, vas)

	// Every page of the list is cached, and the index finds each object under its own key only.
	snapshot := vas.snapshot()
	for i := range count {
		found := fixture.Must(attachmentsOf(fmt.Sprint("v", i)))
		require.Len(t, found, 1)
		assert.Equal(t, fmt.Sprint("va", i), found[0].Name)
	}

	// An update comes with both copies.
	fixture.Patch(client, "va0", `{"metadata":{"labels":{"team":"a"}}}`)
	update := <-events
	assert.Empty(t, update.old.Labels)
	assert.Equal(t, map[string]string{"team": "a"}, update.updated.Labels)

	// A delete comes with the last copy. The object leaves the cache and the index, but not the snapshot.
	fixture.Delete(client, "va0")
	deletion := <-events
	assert.Equal(t, "va0", deletion.old.Name)
	assert.Nil(t, deletion.updated)
	_, err := vas.get("va0")
	assert.True(t, apierrors.IsNotFound(err), err)
	assert.Empty(t, fixture.Must(attachmentsOf("v0")))
	assert.Len(t, slices.Collect(snapshot), count)

	// The informer lists when the server cannot stream, and then every page is there too.
	all := fixture.Must(listEncoded(t.Context(), client))
	assert.Len(t, all.Items, count-1)
	assert.NotEmpty(t, all.ResourceVersion)
}
