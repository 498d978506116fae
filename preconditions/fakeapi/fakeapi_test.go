package fakeapi_test

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/apiserver"
	"github.com/csistate/csistate/internal/testing/contract"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestContract(t *testing.T) {
	overHTTP := func(contentType string) func(*fakeapi.Server) kubernetes.Interface {
		return func(api *fakeapi.Server) kubernetes.Interface {
			config := api.Config()
			config.ContentType = contentType
			return kubernetes.NewForConfigOrDie(config)
		}
	}
	clientset := func(api *fakeapi.Server) kubernetes.Interface { return api.Client() }
	for name, row := range map[string]struct {
		client func(*fakeapi.Server) kubernetes.Interface
		old    bool
	}{
		"1.34":     {client: clientset},
		"1.29":     {client: clientset, old: true},
		"JSON":     {client: overHTTP(runtime.ContentTypeJSON)},
		"protobuf": {client: overHTTP(runtime.ContentTypeProtobuf)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := fakeapi.New()
			if row.old {
				(*apiserver.Server)(api).DropResizeStatus()
			}
			contract.Run(t, contract.Server{
				Client: row.client(api), Config: api.Config(), Define: api.Define,
				Collect: api.CollectGarbage, DropsResizeStatus: row.old,
			})
		})
	}
}

func TestOnlyTheVersionStopsADeleteThatRacesAFinalizer(t *testing.T) {
	for _, guard := range []string{"none", "uid", "version"} {
		api := fakeapi.New()
		vas := api.Client().StorageV1().VolumeAttachments()
		va := fixture.Attachment(api.Client(), "va", "pv", "node")
		api.BetweenDeleteSteps(func() { fixture.Patch(vas, "va", `{"metadata":{"finalizers":["example.com/f"]}}`) })
		opts := map[string]metav1.DeleteOptions{
			"uid":     *metav1.NewPreconditionDeleteOptions(string(va.UID)),
			"version": *metav1.NewRVDeletionPrecondition(va.ResourceVersion),
		}[guard]

		err := api.Client().StorageV1().VolumeAttachments().Delete(t.Context(), "va", opts)

		assert.Equal(t, guard == "version", apierrors.IsConflict(err), guard)
		assert.Equal(t, guard == "version", fixture.Get(vas, "va") != nil, guard)
	}
}

func TestWhatIsNotModelledIsRefused(t *testing.T) {
	client := fakeapi.New().Client()
	nodes := client.CoreV1().Nodes()
	fixture.Node(client, "node")
	_, applyErr := nodes.Patch(t.Context(), "node", types.ApplyPatchType, []byte(`{}`), metav1.PatchOptions{})
	for _, err := range []error{
		applyErr,
		nodes.Delete(t.Context(), "node", metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}),
		nodes.Delete(t.Context(), "node", metav1.DeleteOptions{
			PropagationPolicy: ptr.To(metav1.DeletePropagationOrphan),
		}),
		nodes.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}),
	} {
		assert.ErrorContains(t, err, "support")
	}
	assert.NotNil(t, fixture.Get(nodes, "node"))
}

func TestTheClientsetListsEveryKind(t *testing.T) {
	client := reflect.ValueOf(fakeapi.New().Client())
	listed := 0
	groups := reflect.TypeFor[kubernetes.Interface]()
	for i := range groups.NumMethod() {
		if groups.Method(i).Name == "Discovery" {
			continue
		}
		group := client.MethodByName(groups.Method(i).Name).Call(nil)[0]
		for j := range group.NumMethod() {
			getter := group.Method(j)
			if _, ok := getter.Type().Out(0).MethodByName("List"); !ok {
				continue
			}
			namespace := []reflect.Value{reflect.ValueOf("ns")}[:getter.Type().NumIn()]
			list := getter.Call(namespace)[0].MethodByName("List")

			results := list.Call([]reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(metav1.ListOptions{})})

			assert.Nil(t, results[1].Interface(), "%v", getter.Type().Out(0))
			listed++
		}
	}
	assert.Greater(t, listed, 100)
}

func TestAResourceThatNoServerStoresIsRefused(t *testing.T) {
	reviews := fakeapi.New().Client().AuthenticationV1().TokenReviews()
	_, err := reviews.Create(t.Context(), &authenticationv1.TokenReview{}, metav1.CreateOptions{})
	assert.ErrorContains(t, err, "fakeapi does not support the resource tokenreviews")
}

func TestCallersShareNoMemoryWithTheServer(t *testing.T) {
	client := fakeapi.New().Client()
	clear(fixture.Node(client, "node").Annotations)
	clear(fixture.Get(client.CoreV1().Nodes(), "node").Annotations)
	assert.NotEmpty(t, fixture.Get(client.CoreV1().Nodes(), "node").Annotations)
}

func TestInformersFollowTheServer(t *testing.T) {
	client := fakeapi.New().Client()
	fixture.Node(client, "before")
	factory := informers.NewSharedInformerFactory(client, 0)
	t.Cleanup(factory.Shutdown)
	added := make(chan string, 2)
	_, err := factory.Core().V1().Nodes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(obj any) { added <- obj.(metav1.Object).GetName() },
	})
	require.NoError(t, err)
	factory.Start(t.Context().Done())
	assert.Equal(t, "before", <-added)
	fixture.Node(client, "after")
	assert.Equal(t, "after", <-added)
}
