package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/internal/testing/contract"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestContract(t *testing.T) {
	p := startPlane(t)
	p.startControllers("garbagecollector")
	contract.Run(t, contract.Server{
		Client: p.admin, Config: p.config, Define: p.define,
		Collect: func() { time.Sleep(50 * time.Millisecond) }, DropsResizeStatus: p.old,
	})
}

// define installs a CustomResourceDefinition that keeps every field.
func (p *plane) define(k fakeapi.Kind) error {
	version := apiextensionsv1.CustomResourceDefinitionVersion{
		Name: k.GroupVersionKind.Version, Served: true, Storage: true,
		Schema: &apiextensionsv1.CustomResourceValidation{
			OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
		},
	}
	if k.Status {
		version.Subresources = &apiextensionsv1.CustomResourceSubresources{
			Status: &apiextensionsv1.CustomResourceSubresourceStatus{},
		}
	}
	crd := &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: fixture.Named(k.Plural + "." + k.GroupVersionKind.Group),
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group:    k.GroupVersionKind.Group,
			Names:    apiextensionsv1.CustomResourceDefinitionNames{Kind: k.GroupVersionKind.Kind, Plural: k.Plural},
			Scope:    apiextensionsv1.ClusterScoped,
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{version},
		},
	}
	if k.Namespaced {
		crd.Spec.Scope = apiextensionsv1.NamespaceScoped
	}
	_, err := envtest.InstallCRDs(p.config, envtest.CRDInstallOptions{
		CRDs: []*apiextensionsv1.CustomResourceDefinition{crd}, MaxTime: 2 * time.Minute,
	})
	return err
}

// The chaos test's Nodes have a heartbeat for this reason.
func TestContractAControllerThatStartsDetachesOnlyAfterANodeUpdate(t *testing.T) {
	p := startPlane(t)
	for _, name := range []string{"silent", "beating"} {
		p.addNode(name)
		fixture.Volume(p.admin, name)
		va := fixture.Attachment(p.admin, attach.Name(fixture.Driver, name, name), name, name)
		fixture.Must(attach.FinishAttach(t.Context(), p.admin.StorageV1().VolumeAttachments(), va, nil))
	}
	p.startControllers("attachdetach")
	eventually(t, "the detach", func() bool {
		heartbeat := `{"status":{"conditions":[{"type":"Ready","status":"True","lastHeartbeatTime":%q}]}}`
		now := time.Now().Format(time.RFC3339)
		fixture.Patch(p.admin.CoreV1().Nodes(), "beating", fmt.Sprintf(heartbeat, now), "status")
		return p.attachment("beating", "beating") == nil
	})
	assert.Never(t, func() bool { return p.attachment("silent", "silent") == nil }, time.Second, 100*time.Millisecond)
}

func TestContractAPagedListOutlastsACompaction(t *testing.T) {
	p := startPlane(t, "etcd-compaction-interval=1s", "watch-cache=false")
	configMaps := p.admin.CoreV1().ConfigMaps(fixture.Namespace)
	inParallel(t, object.PageSize+1, func(i int) {
		cm := &corev1.ConfigMap{ObjectMeta: fixture.Named(fmt.Sprint(i))}
		fixture.Must(configMaps.Create(t.Context(), cm, metav1.CreateOptions{}))
	})
	seen := 0
	require.NoError(t, object.EachPage(t.Context(), configMaps.List, "", func(page *corev1.ConfigMapList) bool {
		seen += len(page.Items)
		eventually(t, "the snapshot to expire", func() bool {
			_, err := configMaps.List(t.Context(), metav1.ListOptions{Limit: 1, Continue: page.Continue})
			return page.Continue == "" || apierrors.IsResourceExpired(err)
		})
		return true
	}))
	assert.Equal(t, object.PageSize+1, seen)
}

func TestContractOfGRPCErrors(t *testing.T) {
	mayStillRun := []codes.Code{
		codes.Canceled, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Aborted, codes.Unavailable,
	}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		found := drivererr.CodeOf(fmt.Errorf("publish: %w", status.Error(code, "text")))
		assert.Equal(t, code.String(), found.String())
		assert.Equal(t, found, drivererr.Named(code.String()))
		assert.Equal(t, !slices.Contains(mayStillRun, code), found.Final(), code)
	}
	assert.False(t, drivererr.CodeOf(context.Canceled).Final())
}
