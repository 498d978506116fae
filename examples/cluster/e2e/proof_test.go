package e2e

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
)

func TestAProxysNotFoundReleasesNothing(t *testing.T) {
	p := startPlane(t)
	kubeconfig := filepath.Join(p.dir, "proxy.kubeconfig")
	newProxy(t, p.config, kubeconfig).setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
		http.NotFound(w, r)
		return true
	})
	proxied := kubernetes.NewForConfigOrDie(fixture.Must(clientcmd.BuildConfigFromFlags("", kubeconfig)))
	pod := fixture.Pod(p.admin, "alive", "node")
	holder := claims.Holder{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	cfg := claims.Config{
		Store:               fixture.Must(claims.NewConfigMapStore(p.admin.CoreV1().ConfigMaps("default"), "proxy")),
		Gone:                claims.PodGone(proxied.CoreV1().Pods),
		InUse:               unmounted,
		ControllerUnpublish: noUnpublish,
	}
	require.NoError(t, claims.Acquire(t.Context(), cfg.Store, "v", claims.Claim{Holder: holder, NodeID: "m1"}))

	report, err := claims.ReapOnStart(t.Context(), cfg)
	require.Error(t, err)
	assert.Empty(t, report.Released)

	// The API server's own NotFound does.
	require.NoError(t, p.removePod(pod.Name))
	cfg.Gone = claims.PodGone(p.admin.CoreV1().Pods)
	assert.Len(t, fixture.Must(claims.ReapOnStart(t.Context(), cfg)).Released, 1)
}

// addWebhook has every such operation on a VolumeAttachment, but for its status, go through review, which
// may return a JSON patch. It waits until the API server calls it.
func (p *plane) addWebhook(operation admissionregistrationv1.OperationType, review func(context.Context) (patch string)) {
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var admission admissionv1.AdmissionReview
		fixture.Check(json.NewDecoder(r.Body).Decode(&admission))
		admission.Response = &admissionv1.AdmissionResponse{UID: admission.Request.UID, Allowed: true}
		called.Store(true)
		if admission.Request.Name != "probe" {
			admission.Response.Patch = []byte(review(r.Context()))
		}
		if len(admission.Response.Patch) > 0 {
			admission.Response.PatchType = ptr.To(admissionv1.PatchTypeJSONPatch)
		}
		_ = json.NewEncoder(w).Encode(admission) // the server may have left
	}))
	p.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	configuration := &admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: fixture.Named("webhook"),
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "webhook.example.com",
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL:      &server.URL,
				CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{operation},
				Rule: admissionregistrationv1.Rule{
					APIGroups:   []string{storagev1.GroupName},
					APIVersions: []string{"v1"},
					Resources:   []string{"volumeattachments"},
				},
			}},
			SideEffects:             ptr.To(admissionregistrationv1.SideEffectClassNone),
			TimeoutSeconds:          ptr.To[int32](30),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}
	webhooks := p.admin.AdmissionregistrationV1().MutatingWebhookConfigurations()
	fixture.Must(webhooks.Create(p.t.Context(), configuration, metav1.CreateOptions{}))
	eventually(p.t, "the webhook", func() bool {
		vas := p.admin.StorageV1().VolumeAttachments()
		fixture.Touch(vas, fixture.Attachment(p.admin, "probe", "pv", "node"))
		fixture.Delete(vas, "probe")
		return called.Load()
	})
}

func TestAWebhookInTheWayOfAPublish(t *testing.T) {
	p := startPlane(t)
	var hangs atomic.Bool
	p.addWebhook(admissionregistrationv1.Update, func(ctx context.Context) string {
		if hangs.Load() {
			<-ctx.Done()
		}
		return `[{"op":"add","path":"/metadata/finalizers","value":[]}]`
	})
	refused := func(t *testing.T, timeout time.Duration, cause string) *storagev1.VolumeAttachment {
		r := hazards.NewAttachRig(t, p.cluster(p.admin))
		a := r.Attacher()
		a.Timeout = timeout
		err := r.Try(a)
		assert.True(t, preconditions.IsNotSent(err))
		require.ErrorContains(t, err, cause)
		r.Expect(hazards.Calls{}, hazards.PublishedTo{})
		return r.VA()
	}

	t.Run("it empties the finalizers", func(t *testing.T) {
		va := refused(t, time.Minute, "lacks the finalizer")
		require.NotNil(t, va.Status.AttachError)
		assert.Regexp(t, "^the driver was not called: .*admission webhook", va.Status.AttachError.Message)
	})
	hangs.Store(true)
	t.Run("it hangs", func(t *testing.T) {
		assert.Nil(t, refused(t, 2*time.Second, "did not respond within 2s").Status.AttachError)
	})
}

func TestTheDriversErrorAndCodeReachTheObject(t *testing.T) {
	var flags []string
	var code *int32 // Kubernetes 1.29 drops it
	if !isOld(t) {
		flags = []string{"feature-gates=MutableCSINodeAllocatableCount=true"}
		code = ptr.To(int32(codes.ResourceExhausted))
	}
	p := startPlane(t, flags...)
	r := hazards.NewAttachRig(t, p.cluster(p.admin))
	r.Err = status.Error(codes.ResourceExhausted, "no free slot")
	require.ErrorIs(t, r.Try(r.Attacher()), r.Err)
	fixture.Delete(r.VAs, r.Name)
	require.ErrorIs(t, r.Try(r.Attacher()), r.Err)
	for _, recorded := range []*storagev1.VolumeError{r.VA().Status.AttachError, r.VA().Status.DetachError} {
		assert.Equal(t, r.Err.Error(), recorded.Message)
		assert.Equal(t, code, recorded.ErrorCode)
	}
}
