// Package contract is the behaviour that the library relies on in an API server. The same suite
// runs against fakeapi and against kube-apiserver.
package contract

import (
	"errors"
	"reflect"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A Server is an empty cluster with a default namespace.
type Server struct {
	Client kubernetes.Interface
	Config *rest.Config
	// Define serves a custom resource that has no schema.
	Define func(fakeapi.Kind) error
	// Collect runs or awaits the garbage collector for a moment.
	Collect func()
	// DropsResizeStatus is true for Kubernetes 1.29.
	DropsResizeStatus bool
}

// Run checks every behaviour.
func Run(t *testing.T, s Server) {
	t.Run("kinds", s.kinds)
	t.Run("preconditions", s.preconditions)
	t.Run("finalizers", s.finalizers)
	t.Run("attachment status", s.attachmentStatus)
	t.Run("claim status", s.claimStatus)
	t.Run("CSINode entries", s.csiNodeEntries)
	t.Run("pod grace period", s.podGrace)
	t.Run("ConfigMap size", s.configMapSize)
	t.Run("PV spec", s.volumeSpec)
	t.Run("PVC spec", s.claimSpec)
	t.Run("data", s.data)
	t.Run("storage kinds", s.storageKinds)
	t.Run("Leases", s.leases)
	t.Run("StatefulSets", s.statefulSets)
	t.Run("custom resources", s.customResources)
	t.Run("lists", s.lists)
	t.Run("list options", s.listOptions)
	t.Run("informer", s.informer)
	t.Run("events.k8s.io", s.newEvents)
	t.Run("garbage collection", s.garbage)
}

// answers checks the HTTP status of a request.
func answers(t *testing.T, what string, want int32, err error) {
	t.Helper()
	got := int32(200)
	var status *apierrors.StatusError
	if errors.As(err, &status) {
		got = status.ErrStatus.Code
	} else if err != nil {
		got = 0
	}
	if got != want {
		t.Errorf("%s: got %d (%v), want %d", what, got, err, want)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// patchAnswers checks the HTTP status of a merge patch.
func patchAnswers[T metav1.Object](t *testing.T, what string, want int32, client preconditions.Patcher[T], name, patch string, subresources ...string) error {
	t.Helper()
	_, err := client.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	answers(t, what, want, err)
	return err
}
