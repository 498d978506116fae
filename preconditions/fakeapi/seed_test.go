package fakeapi_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"
	fakediscovery "k8s.io/client-go/discovery/fake"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: fixture.Named(name)} }

func TestNewClientsetGivesItsArgumentsWhatAGuardedWriteNeeds(t *testing.T) {
	first, second := node("first"), node("second")
	second.UID = "chosen"

	client := fakeapi.NewClientset(t, first, second)

	assert.Empty(t, client.Actions())
	assert.NotEmpty(t, first.UID)
	assert.Equal(t, types.UID("chosen"), second.UID)
	assert.Equal(t, first, fixture.Get(client.CoreV1().Nodes(), "first"))
	_, err := preconditions.AddFinalizer(t.Context(), client.CoreV1().Nodes(), first, "example.com/f")
	require.NoError(t, err)
}

// Existing tests are full of objects that no server would have accepted.
func TestAddStoresAnObjectAsItIs(t *testing.T) {
	va := &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name:              "Not_Valid",
			Finalizers:        []string{"bare"},
			DeletionTimestamp: ptr.To(metav1.Now()),
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	}
	vas := fakeapi.NewClientset(t, va).StorageV1().VolumeAttachments()
	patch := func(text string) error {
		_, err := vas.Patch(t.Context(), va.Name, types.MergePatchType, []byte(text), metav1.PatchOptions{})
		return err
	}

	assert.True(t, fixture.Get(vas, va.Name).Status.Attached)
	require.NoError(t, patch(`{"metadata":{"labels":{"a":"b"}}}`), "its old faults stop no write")
	assert.True(t, apierrors.IsInvalid(patch(`{"metadata":{"labels":{"a":"not valid"}}}`)), "a new fault does")
	require.NoError(t, patch(`{"metadata":{"finalizers":null}}`))
	assert.Nil(t, fixture.Get(vas, va.Name), "it was being deleted")
}

func TestNewClientsetTakesWhatTheUsualFakeTakes(t *testing.T) {
	list := &corev1.NodeList{Items: []corev1.Node{*node("listed")}}
	client := fakeapi.NewClientset(t, list)
	client.Discovery().(*fakediscovery.FakeDiscovery).FakedServerVersion = &version.Info{Minor: "31"}

	assert.Equal(t, &list.Items[0], fixture.Get(client.CoreV1().Nodes(), "listed"))
	assert.Equal(t, "31", fixture.Must(client.Discovery().ServerVersion()).Minor)
}

func TestAddTakesAnyBuiltInKind(t *testing.T) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "plugin"}}
	client := fakeapi.NewClientset(t, set)
	assert.Equal(t, set.UID, fixture.Get(client.AppsV1().DaemonSets("ns"), "plugin").UID)
}

func TestAddStoresNothingAfterAnError(t *testing.T) {
	for _, row := range []struct {
		bad  runtime.Object
		want string
	}{
		{nil, "it is nil"},
		{(*corev1.Node)(nil), "it is nil"},
		{&metav1.Status{}, "has no metadata"},
		{&appsv1.Deployment{ObjectMeta: fixture.Named("web")}, "needs a namespace"},
		{node(""), "needs a name"},
		{node("a/b"), "no slash"},
		{node("good"), "already exists"},
		{&corev1.Pod{ObjectMeta: fixture.Named("pod")}, "needs a namespace"},
		{&corev1.Node{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "node"}}, "must have no namespace"},
		{newWidget("widget"), "call Define first"},
	} {
		api, good := fakeapi.New(), node("good")

		err := api.Add(good, row.bad)

		require.ErrorContains(t, err, row.want)
		assert.Nil(t, fixture.Get(api.Client().CoreV1().Nodes(), "good"), row.want)
		assert.Equal(t, node("good"), good, row.want)
	}
}
