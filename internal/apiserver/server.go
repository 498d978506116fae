// Package apiserver is the in-memory API server that fakeapi offers and the explorer steers.
package apiserver

import (
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

// Object is a built-in Kubernetes object. Once stored, it is never changed.
type Object interface {
	metav1.Object
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// Server is one cluster's state. The zero value is an empty cluster.
type Server struct {
	mu       sync.Mutex
	tables   map[schema.GroupVersionResource]*table
	revision uint64
	requests int

	midDelete         func()
	dropsResizeStatus bool
	replays           *Replays // set under the explorer
}

// NewClient returns a clientset whose every request goes to the two functions.
func NewClient(do func(clienttesting.Action) (runtime.Object, error), follow func(clienttesting.Action) (watch.Interface, error)) *fake.Clientset {
	client := fake.NewSimpleClientset() //nolint:staticcheck // NewClientset differs only in the tracker, which is not used
	client.ReactionChain, client.WatchReactionChain = nil, nil
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		obj, err := do(action)
		return true, obj, err
	})
	client.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		w, err := follow(action)
		return true, w, err
	})
	return client
}

// Client returns a new clientset on s.
func (s *Server) Client() *fake.Clientset {
	return NewClient(func(action clienttesting.Action) (runtime.Object, error) {
		s.mu.Lock()
		midDelete := s.midDelete
		s.mu.Unlock()
		return s.Do(action, midDelete)
	}, s.watch)
}

// SetMidDelete sets what the clients from Client call between the two steps of a delete.
func (s *Server) SetMidDelete(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.midDelete = f
}

// Do answers one request. midDelete, if not nil, runs between the two steps of a delete.
func (s *Server) Do(action clienttesting.Action, midDelete func()) (runtime.Object, error) {
	if err := supported(action); err != nil {
		return nil, err
	}
	if a, ok := action.(clienttesting.DeleteActionImpl); ok {
		return nil, s.delete(a, midDelete)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	t := s.table(action.GetResource())
	var obj Object
	var err error
	switch a := action.(type) {
	case clienttesting.ListActionImpl:
		return s.list(t, a, s.revision)
	case clienttesting.GetActionImpl:
		obj, err = t.get(keyOf(a.Namespace, a.Name))
	case clienttesting.CreateActionImpl:
		obj, err = s.create(t, a)
	case clienttesting.UpdateActionImpl:
		obj, err = s.update(t, a)
	case clienttesting.PatchActionImpl:
		obj, err = s.patch(t, a)
	default:
		err = apierrors.NewMethodNotSupported(t.resource.GroupResource(), action.GetVerb())
	}
	if err != nil {
		return nil, err
	}
	return obj.DeepCopyObject(), nil
}

// supported refuses what this server does not model, so that a test never passes on a guess.
func supported(action clienttesting.Action) error {
	var dryRun []string
	var what string
	switch a := action.(type) {
	case clienttesting.CreateActionImpl:
		dryRun = a.CreateOptions.DryRun
	case clienttesting.UpdateActionImpl:
		dryRun = a.UpdateOptions.DryRun
	case clienttesting.PatchActionImpl:
		dryRun = a.PatchOptions.DryRun
	case clienttesting.DeleteActionImpl:
		dryRun = a.DeleteOptions.DryRun
		if p := a.DeleteOptions.PropagationPolicy; p != nil && *p != metav1.DeletePropagationBackground {
			what = "the propagation policy " + string(*p)
		}
	}
	if len(dryRun) > 0 {
		what = "dry runs"
	}
	if !slices.Contains([]string{"", "status"}, action.GetSubresource()) {
		what = "the subresource " + action.GetSubresource()
	}
	if what != "" {
		return apierrors.NewBadRequest(fmt.Sprintf("fakeapi does not support %s", what))
	}
	return nil
}
