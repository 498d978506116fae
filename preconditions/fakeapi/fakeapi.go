package fakeapi

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/internal/apiserver"
)

// Server is one cluster's state. It is safe for concurrent use.
type Server apiserver.Server

// New returns an empty server.
func New() *Server { return &Server{} }

// NewClientset returns the [Server.Client] of a new server that holds the objects. Like [Server.Add],
// it sets their UIDs and resourceVersions, so they can go into an informer's store too.
func NewClientset(t testing.TB, objects ...runtime.Object) *fake.Clientset {
	t.Helper()
	s := New()
	if err := s.Add(objects...); err != nil {
		t.Fatal(err)
	}
	return s.Client()
}

func (s *Server) server() *apiserver.Server { return (*apiserver.Server)(s) }

// Client returns a new kubernetes.Interface on the server. Its Actions are the requests that it
// has made, and its PrependReactor injects failures; its Tracker is not used. It ignores contexts.
// One client serves one request at a time, so give each party in a race its own.
func (s *Server) Client() *fake.Clientset { return apiserver.NewClient(s.server()) }

// Config returns a config that reaches the server in this process, with no socket and no rate limit.
func (s *Server) Config() *rest.Config { return s.server().Config(s.server()) }

// A Kind is what the server needs of a CustomResourceDefinition.
type Kind struct {
	GroupVersionKind schema.GroupVersionKind
	// Plural is the name of the resource. If it is empty, it is guessed from the kind.
	Plural string
	// Namespaced is false for a kind whose scope is the cluster.
	Namespaced bool
	// Status gives the kind a status subresource.
	Status bool
}

// Define adds one version of a custom resource to the server, or a built-in kind that it does not serve
// by default, such as Deployment. For a built-in kind only GroupVersionKind is read.
func (s *Server) Define(k Kind) error {
	if k.Plural == "" {
		guessed, _ := meta.UnsafeGuessKindToResource(k.GroupVersionKind)
		k.Plural = guessed.Resource
	}
	if err := s.server().Define(k.GroupVersionKind, k.Plural, k.Namespaced, k.Status); err != nil {
		return fmt.Errorf("fakeapi: define %q: %w", k.GroupVersionKind.Kind, err)
	}
	return nil
}

// Add stores objects, or the items of lists, as they are: unvalidated, and with their status and
// deletionTimestamp. It sets the resourceVersion of each, and the UID of one that has none. After
// an error it has stored nothing.
func (s *Server) Add(objects ...runtime.Object) error {
	if err := s.server().Add(objects...); err != nil {
		return fmt.Errorf("fakeapi: add: %w", err)
	}
	return nil
}

// CollectGarbage deletes each object whose owners are all gone. It matches owners by UID.
func (s *Server) CollectGarbage() { s.server().CollectGarbage() }

// BetweenDeleteSteps sets f to run in every later delete, after the server has found no finalizer
// and before it removes the object. f must not use the client that is deleting. Nil clears it.
func (s *Server) BetweenDeleteSteps(f func()) { s.server().SetMidDelete(f) }
