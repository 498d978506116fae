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
		{"the server's own", "application/json", status + `{"kind":"nodes","name":"node"}}`, true},
		{"D5 a proxy's text", "text/plain", "404 page not found", false},
		{"a proxy's JSON", "application/json", `{"message":"no route"}`, false},
		{"a resource that is not served", "application/json", status + `{}}`, false},
		{"another object's", "application/json", status + `{"kind":"secrets","name":"webhook"}}`, false},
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
	pv, pvs := fixture.Volume(client, "pv", "example.com/kept"), client.CoreV1().PersistentVolumes()
	client.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, pv, nil })
	for _, err := range []error{
		fixture.ErrorOf(preconditions.AddFinalizer(t.Context(), pvs, pv, "example.com/new")),
		fixture.ErrorOf(preconditions.RemoveFinalizer(t.Context(), pvs, pv, "example.com/kept")),
	} {
		require.ErrorContains(t, err, "admission webhook")
	}
}
