// Package fakeapi is an in-memory API server that enforces what a real one does.
//
// client-go's fake clientset assigns no UIDs or resourceVersions, and ignores preconditions and
// finalizers, so a test of a race passes on it whether or not the race is there. This server has:
//
//   - UIDs, resourceVersions, preconditions, finalizers and status subresources;
//   - get, list (paged, by label and by name), watch, create, update, delete, and JSON, merge and
//     strategic merge patches;
//   - the real server's validation of metadata, of a VolumeAttachment's status, of a CSINode's
//     entries, of a claim's resize status and of a ConfigMap's size;
//   - the real server's delete in two steps ([Server.BetweenDeleteSteps]), and a Pod's grace period;
//   - garbage collection, when the test asks for it ([Server.CollectGarbage]).
//
// One suite of tests runs against both this server and kube-apiserver. It covers Node, CSINode,
// VolumeAttachment, PersistentVolume, PersistentVolumeClaim, Pod, ConfigMap and Lease. Other
// built-in kinds get the general rules.
//
// # Limits
//
// There is no defaulting, admission, RBAC or controller, a namespace need not exist, and most of
// a spec is not validated. Server-side apply, dry runs, deleting a collection, and orphan and
// foreground deletion are refused. Like Kubernetes 1.34, it drops attachError.errorCode. As with
// any fake clientset, a request ignores its context.
package fakeapi

import (
	"k8s.io/client-go/kubernetes/fake"

	"github.com/csistate/csistate/internal/apiserver"
)

// Server is one cluster's state. It is safe for concurrent use.
type Server apiserver.Server

// New returns an empty server.
func New() *Server { return &Server{} }

// Client returns a new kubernetes.Interface on the server. Its Actions are the requests that it
// has made, and its PrependReactor injects failures; its Tracker is not used. One client serves
// one request at a time, so give each party in a race its own.
func (s *Server) Client() *fake.Clientset { return (*apiserver.Server)(s).Client() }

// CollectGarbage deletes each object whose owners are all gone. It matches owners by UID.
func (s *Server) CollectGarbage() { (*apiserver.Server)(s).CollectGarbage() }

// BetweenDeleteSteps has f called in every later delete, after the server has found no finalizer
// and before it removes the object. f must not use the client that is deleting. Nil clears it.
func (s *Server) BetweenDeleteSteps(f func()) { (*apiserver.Server)(s).SetMidDelete(f) }
