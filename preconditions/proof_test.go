package preconditions_test

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestOnlyTheServersOwnNotFoundForTheObjectIsGone(t *testing.T) {
	const status = `{"apiVersion":"v1","kind":"Status","status":"Failure","reason":"NotFound","code":404,"details":`
	node := fixture.Node(fakeapi.New().Client(), "node")
	for _, row := range []struct {
		why, contentType, body string
		gone                   bool
	}{
		{
			why: "the server's own", contentType: "application/json",
			body: status + `{"kind":"nodes","name":"node"}}`, gone: true,
		},
		{why: "a proxy's text", contentType: "text/plain", body: "404 page not found"},
		{why: "a proxy's JSON", contentType: "application/json", body: `{"message":"no route"}`},
		{why: "a resource that is not served", contentType: "application/json", body: status + `{}}`},
		{why: "another object's", contentType: "application/json", body: status + `{"kind":"secrets","name":"hook"}}`},
	} {
		nodes := typedcorev1.NewForConfigOrDie(serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", row.contentType)
			w.WriteHeader(http.StatusNotFound)
			_, _ = io.WriteString(w, row.body)
		})).Nodes()
		for _, err := range []error{
			fixture.ErrorOf(preconditions.Refresh(t.Context(), nodes, node)),
			fixture.ErrorOf(preconditions.Patch(t.Context(), nodes, node, node)),
			preconditions.Delete(t.Context(), nodes, node),
		} {
			require.Error(t, err)
			assert.Equal(t, row.gone, preconditions.IsGone(err), "%s: %v", row.why, err)
		}
	}
}

func TestAFinalizerEditCountsOnlyIfTheReplyShowsIt(t *testing.T) {
	client := fakeapi.New().Client()
	pvs := client.CoreV1().PersistentVolumes()
	pv := fixture.Volume(client, "pv", "example.com/kept")
	client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, pv, nil // as if a webhook had undone the change
	})
	for _, err := range []error{
		fixture.ErrorOf(preconditions.AddFinalizer(t.Context(), pvs, pv, "example.com/new")),
		fixture.ErrorOf(preconditions.RemoveFinalizer(t.Context(), pvs, pv, "example.com/kept")),
	} {
		require.ErrorContains(t, err, "admission webhook")
	}
}
