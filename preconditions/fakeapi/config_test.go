package fakeapi_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

var (
	widgetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}
	widgets    = widgetKind.GroupVersion().WithResource("widgets")
)

func newWidget(name string) *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(widgetKind)
	widget.SetName(name)
	return widget
}

func withWidget(t *testing.T, name string) *fakeapi.Server {
	api := fakeapi.New()
	require.NoError(t, api.Define(fakeapi.Kind{GroupVersionKind: widgetKind}))
	require.NoError(t, api.Add(newWidget(name)))
	return api
}

func TestDiscoveryMapsEachKind(t *testing.T) {
	client := discovery.NewDiscoveryClientForConfigOrDie(withWidget(t, "w").Config())
	mapper := restmapper.NewDiscoveryRESTMapper(fixture.Must(restmapper.GetAPIGroupResources(client)))

	widget := fixture.Must(mapper.RESTMapping(widgetKind.GroupKind()))
	secret := fixture.Must(mapper.RESTMapping(schema.GroupKind{Kind: "Secret"}))

	assert.Equal(t, widgets, widget.Resource)
	assert.Equal(t, meta.RESTScopeNameRoot, widget.Scope.Name())
	assert.Equal(t, meta.RESTScopeNameNamespace, secret.Scope.Name())
}

func TestAnInformerFollowsACustomResource(t *testing.T) {
	client := dynamic.NewForConfigOrDie(withWidget(t, "before").Config())
	factory := dynamicinformer.NewDynamicSharedInformerFactory(client, 0)
	t.Cleanup(factory.Shutdown)
	events := make(chan string, 3)
	fixture.Must(factory.ForResource(widgets).Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { events <- "added " + obj.(metav1.Object).GetName() },
		DeleteFunc: func(obj any) { events <- "deleted " + obj.(metav1.Object).GetName() },
	}))

	factory.Start(t.Context().Done())
	require.Eventually(t, factory.ForResource(widgets).Informer().HasSynced, 30*time.Second, 10*time.Millisecond)
	assert.Equal(t, "added before", <-events)
	fixture.Must(client.Resource(widgets).Create(t.Context(), newWidget("after"), metav1.CreateOptions{}))
	assert.Equal(t, "added after", <-events)
	require.NoError(t, client.Resource(widgets).Delete(t.Context(), "before", metav1.DeleteOptions{}))
	assert.Equal(t, "deleted before", <-events)
}

func TestTheMetadataClientReads(t *testing.T) {
	client := metadata.NewForConfigOrDie(withWidget(t, "w").Config()).Resource(widgets)

	one := fixture.Must(client.Get(t.Context(), "w", metav1.GetOptions{}))
	all := fixture.Must(client.List(t.Context(), metav1.ListOptions{}))

	require.Len(t, all.Items, 1)
	assert.NotEmpty(t, one.UID)
	assert.Equal(t, one.ObjectMeta, all.Items[0].ObjectMeta)
}

func TestACancelledRequestWritesNothing(t *testing.T) {
	nodes := kubernetes.NewForConfigOrDie(fakeapi.New().Config()).CoreV1().Nodes()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()

	_, err := nodes.Create(ctx, node("node"), metav1.CreateOptions{})

	require.ErrorIs(t, err, context.Canceled)
	assert.Nil(t, fixture.Get(nodes, "node"))
}

func TestWhatIsNotModelledIsRefusedThroughAConfig(t *testing.T) {
	ctx := t.Context()
	named := metav1.ObjectMeta{Namespace: "ns", Name: "x"}
	api := fakeapi.New()
	pod := &corev1.Pod{ObjectMeta: named}
	require.NoError(t, api.Add(pod, &eventsv1.Event{ObjectMeta: named}))
	client := kubernetes.NewForConfigOrDie(api.Config())
	pods := client.CoreV1().Pods("ns")
	patch := func(kind types.PatchType, opts metav1.PatchOptions) error {
		return fixture.ErrorOf(pods.Patch(ctx, "x", kind, []byte(`{"metadata":{"labels":{"a":"b"}}}`), opts))
	}

	for what, err := range map[string]error{
		"server-side apply": patch(types.ApplyPatchType, metav1.PatchOptions{FieldManager: "m"}),
		"dry runs":          patch(types.MergePatchType, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}),
		"strict field validation": patch(types.MergePatchType,
			metav1.PatchOptions{FieldValidation: metav1.FieldValidationStrict}),
		"the subresource eviction":   pods.EvictV1(ctx, &policyv1.Eviction{ObjectMeta: named}),
		"the verb delete-collection": pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		"selecting pods by status.podIP": fixture.ErrorOf(
			pods.List(ctx, metav1.ListOptions{FieldSelector: "status.podIP=x"})),
		"apps/v1/daemonsets until Define": fixture.ErrorOf(
			client.AppsV1().DaemonSets("ns").Get(ctx, "x", metav1.GetOptions{})),
		"reading Events": fixture.ErrorOf(client.CoreV1().Events("ns").List(ctx, metav1.ListOptions{})),
	} {
		assert.ErrorContains(t, err, "fakeapi does not support "+what)
	}
	assert.Equal(t, pod.ResourceVersion, fixture.Get(pods, "x").ResourceVersion)
}

func TestDefineServesAnotherBuiltInKind(t *testing.T) {
	api := fakeapi.New()
	require.NoError(t, api.Define(fakeapi.Kind{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("Namespace")}))
	namespaces := kubernetes.NewForConfigOrDie(api.Config()).CoreV1().Namespaces()

	namespace := &corev1.Namespace{ObjectMeta: fixture.Named("ns")}
	created := fixture.Must(namespaces.Create(t.Context(), namespace, metav1.CreateOptions{}))
	created.Status.Phase = corev1.NamespaceActive
	fixture.Must(namespaces.UpdateStatus(t.Context(), created, metav1.UpdateOptions{}))

	assert.Equal(t, corev1.NamespaceActive, fixture.Get(namespaces, "ns").Status.Phase)
}

func TestAPatchCannotChangeTheKind(t *testing.T) {
	client := dynamic.NewForConfigOrDie(withWidget(t, "w").Config()).Resource(widgets)
	for _, patch := range []string{`{"kind":"Gadget"}`, `{"apiVersion":"example.com/v2"}`} {
		_, err := client.Patch(t.Context(), "w", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		assert.ErrorContains(t, err, "changes apiVersion or kind")
	}
}

func TestDefineRefusesBadInput(t *testing.T) {
	of := func(group, version, kind string) fakeapi.Kind {
		return fakeapi.Kind{GroupVersionKind: schema.GroupVersionKind{Group: group, Version: version, Kind: kind}}
	}
	for _, row := range []struct {
		kind fakeapi.Kind
		want string
	}{
		{fakeapi.Kind{}, "is not valid"},
		{of("example.com", "", "Gadget"), "is not valid"},
		{of("example.com", "v1", "a/b"), "is not valid"},
		{of("example", "v1", "Gadget"), "not a domain"},
		{of("", "v1", "Binding"), "not a kind that a server stores"},
		{of("", "v1", "Pod"), "already served"},
		{of("example.com", "v2", "Widget"), "a kind has one version"},
	} {
		assert.ErrorContains(t, withWidget(t, "w").Define(row.kind), row.want)
	}
}
