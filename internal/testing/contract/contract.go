// Package contract is the behaviour that the library relies on in an API server. The same suite
// runs against fakeapi and against kube-apiserver.
package contract

import (
	"errors"
	"reflect"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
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
	t.Run("VolumeAttachment status", s.attachmentStatus)
	t.Run("PVC status", s.pvcStatus)
	t.Run("CSINode entries", s.csiNodeEntries)
	t.Run("Pod grace period", s.podGrace)
	t.Run("ConfigMap size", s.configMapSize)
	t.Run("PV spec", s.pvSpec)
	t.Run("PVC spec", s.pvcSpec)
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

// gets checks the HTTP status of a request.
func gets(t *testing.T, what string, want int32, err error) {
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
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// mergePatch sends a merge patch, and returns its error.
func mergePatch[T metav1.Object](t *testing.T, client preconditions.Patcher[T], name, patch string, subresources ...string) error {
	ctx := t.Context()
	_, err := client.Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	return err
}

// patchGets checks the HTTP status of a merge patch.
func patchGets[T metav1.Object](t *testing.T, what string, want int32, client preconditions.Patcher[T], name, patch string, subresources ...string) {
	t.Helper()
	gets(t, what, want, mergePatch(t, client, name, patch, subresources...))
}

func create[T metav1.Object](t *testing.T, client preconditions.Creator[T], obj T) T {
	t.Helper()
	created, err := client.Create(t.Context(), obj, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return created
}

// next waits for a watch event.
func next(t *testing.T, events watch.Interface) watch.Event {
	t.Helper()
	select {
	case event := <-events.ResultChan():
		return event
	case <-time.After(30 * time.Second):
		t.Fatal("no watch event")
		return watch.Event{}
	}
}
