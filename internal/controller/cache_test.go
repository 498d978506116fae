package controller

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/internal/apiserver"
)

func TestACacheFollowsTheServer(t *testing.T) {
	const count = pageSize + 100 // more than a page, and more than the index has values
	server := &apiserver.Server{}
	for i := range count {
		va := &storagev1.VolumeAttachment{Spec: storagev1.VolumeAttachmentSpec{NodeName: fmt.Sprint("n", i)}}
		va.Name = fmt.Sprint("va", i)
		va.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "other", Operation: "Apply"}}
		require.NoError(t, server.Add(va))
	}
	client := apiserver.NewClient(server).StorageV1().VolumeAttachments()
	vas := NewCache[storagev1.VolumeAttachment](nil, client, 0)
	nodeOf := func(va *storagev1.VolumeAttachment) []string { return []string{va.Spec.NodeName} }
	onNode, err := vas.Index("node", nodeOf)
	require.NoError(t, err)
	changes := make(chan Change[storagev1.VolumeAttachment], 2)
	_, err = vas.OnChange(0, func(c Change[storagev1.VolumeAttachment]) { changes <- c })
	require.NoError(t, err)
	_, stop := Start(t.Context(), nil, vas)
	defer func() { require.NoError(t, stop()) }()
	require.True(t, cache.WaitForCacheSync(t.Context().Done(), vas.HasSynced))

	// Every page of the list is cached, and the index finds each object under its own key only.
	snapshot := vas.Snapshot()
	for i := range count {
		found, err := onNode(fmt.Sprint("n", i))
		require.NoError(t, err)
		require.Len(t, found, 1)
		assert.Equal(t, fmt.Sprint("va", i), found[0].Name)
	}

	// An update comes with both copies, which lack only managedFields. The server keeps those.
	const label = `{"metadata":{"labels":{"team":"a"}}}`
	stored, err := client.Patch(t.Context(), "va0", types.MergePatchType, []byte(label), metav1.PatchOptions{})
	require.NoError(t, err)
	require.NotEmpty(t, stored.ManagedFields)
	update := <-changes
	assert.Empty(t, update.Old.Labels)
	stored.ManagedFields = nil
	assert.Equal(t, stored.ObjectMeta, update.New.ObjectMeta)

	// A delete comes with the last copy. The object leaves the cache and the index, but not the snapshot.
	require.NoError(t, client.Delete(t.Context(), "va0", metav1.DeleteOptions{}))
	deletion := <-changes
	assert.Equal(t, "va0", deletion.Old.Name)
	assert.Nil(t, deletion.New)
	assert.True(t, deletion.Final)
	_, err = vas.Get("va0")
	assert.True(t, apierrors.IsNotFound(err), err)
	found, err := onNode("n0")
	require.NoError(t, err)
	assert.Empty(t, found)
	assert.Len(t, slices.Collect(snapshot), count)
}
