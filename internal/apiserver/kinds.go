package apiserver

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/api/validation/path"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/csistate/csistate/internal/csi"
)

// A kind is what the server knows about one resource.
type kind struct {
	schema.GroupVersionKind
	resource  string
	traits    trait
	validName apivalidation.ValidateNameFunc
}

type trait uint8

const (
	namespaced     trait = 1 << iota
	hasStatus            // it has a status subresource
	needsVersion         // an update must carry a resourceVersion
	hasGeneration        // the server counts the changes to its spec
	createOnUpdate       // an update of a missing object creates it
	anyFinalizer         // a finalizer needs no domain
	custom               // it is stored as an Unstructured
)

func (k *kind) is(t trait) bool { return k.traits&t != 0 }

func (k *kind) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.Group, Resource: k.resource}
}

func (k *kind) groupVersionResource() schema.GroupVersionResource {
	return k.GroupVersion().WithResource(k.resource)
}

func (k *kind) newObject() Object {
	if k.is(custom) {
		return &unstructured.Unstructured{}
	}
	obj, _ := scheme.Scheme.New(k.GroupVersionKind) // a kind that is not custom is in the scheme
	return obj.(Object)
}

func (k *kind) newList() (runtime.Object, error) {
	listKind := k.GroupVersion().WithKind(k.Kind + "List")
	if !k.is(custom) {
		return scheme.Scheme.New(listKind)
	}
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(listKind)
	return list, nil
}

// builtIn is the kinds that the contract suite checks against a real server.
var builtIn = func() []*kind {
	subdomain := apivalidation.NameIsDNSSubdomain
	v1 := func(group, name, resource string, traits trait, validName apivalidation.ValidateNameFunc) *kind {
		return &kind{schema.GroupVersionKind{Group: group, Version: "v1", Kind: name}, resource, traits, validName}
	}
	return []*kind{
		v1("", "ConfigMap", "configmaps", namespaced, subdomain),
		v1("", "Event", "events", namespaced|createOnUpdate|anyFinalizer, path.ValidatePathSegmentName),
		v1("", "Node", "nodes", hasStatus, subdomain),
		v1("", "PersistentVolume", "persistentvolumes", hasStatus, subdomain),
		v1("", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced|hasStatus, subdomain),
		v1("", "Pod", "pods", namespaced|hasStatus, subdomain),
		v1("", "Secret", "secrets", namespaced, subdomain),
		v1("apps", "StatefulSet", "statefulsets", namespaced|hasStatus|hasGeneration, apivalidation.NameIsDNSLabel),
		v1("coordination.k8s.io", "Lease", "leases", namespaced|needsVersion|createOnUpdate|anyFinalizer, subdomain),
		v1("events.k8s.io", "Event", "events", namespaced|createOnUpdate, subdomain),
		v1("storage.k8s.io", "CSIDriver", "csidrivers", needsVersion, validDriverName),
		v1("storage.k8s.io", "CSINode", "csinodes", needsVersion, subdomain),
		v1("storage.k8s.io", "StorageClass", "storageclasses", 0, subdomain),
		v1("storage.k8s.io", "VolumeAttachment", "volumeattachments", hasStatus|needsVersion, subdomain),
	}
}()

func validDriverName(name string, _ bool) []string {
	if err := csi.CheckDriverName(name); err != nil {
		return []string{err.Error()}
	}
	return nil
}

// newKind describes a custom resource, or a built-in kind that gets only the general rules.
func newKind(gvk schema.GroupVersionKind, resource string, isNamespaced, withStatus bool) *kind {
	k := &kind{gvk, resource, anyFinalizer, path.ValidatePathSegmentName}
	if !scheme.Scheme.Recognizes(gvk) {
		k.traits |= custom | needsVersion | hasGeneration
		k.validName = apivalidation.NameIsDNSSubdomain
	}
	if isNamespaced {
		k.traits |= namespaced
	}
	if withStatus {
		k.traits |= hasStatus
	}
	return k
}

// Define adds a kind to those that the server serves. Of a built-in kind, it needs only the name.
func (s *Server) Define(gvk schema.GroupVersionKind, resource string, isNamespaced, withStatus bool) error {
	k := newKind(gvk, resource, isNamespaced, withStatus)
	if !k.is(custom) {
		k = clientsetKind(gvk)
	}
	problems := slices.Concat(
		validation.IsDNS1035Label(gvk.Version),
		validation.IsDNS1035Label(strings.ToLower(gvk.Kind)),
		validation.IsDNS1035Label(resource),
	)
	switch {
	case len(problems) > 0:
		return fmt.Errorf("the version %q, the kind %q or the resource %q is not valid: %s",
			gvk.Version, gvk.Kind, resource, problems[0])
	case k == nil:
		return errors.New("it is not a kind that a server stores")
	case k.is(custom) && (!strings.Contains(gvk.Group, ".") || validation.IsDNS1123Subdomain(gvk.Group) != nil):
		return fmt.Errorf("the group %q is not a domain with at least one dot", gvk.Group)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.served() {
		if other.GroupKind() == k.GroupKind() || other.groupResource() == k.groupResource() {
			return fmt.Errorf("%s/%s is already served, and a kind has one version",
				other.GroupVersion(), other.resource)
		}
	}
	s.defined = append(s.defined, k)
	return nil
}

// served returns the kinds that discovery lists.
func (s *Server) served() []*kind {
	if len(s.defined) == 0 {
		return builtIn
	}
	return slices.Concat(builtIn, s.defined)
}

func (s *Server) servedAt(resource schema.GroupVersionResource) *kind {
	for _, k := range s.served() {
		if k.groupVersionResource() == resource {
			return k
		}
	}
	return nil
}

// groupVersionKindOf returns the kind that an object names, or else that of its Go type.
func groupVersionKindOf(obj runtime.Object) schema.GroupVersionKind {
	if kinds, _, err := scheme.Scheme.ObjectKinds(obj); err == nil {
		return kinds[0]
	}
	gvk := obj.GetObjectKind().GroupVersionKind()
	if gvk.Empty() {
		gvk.Kind = reflect.Indirect(reflect.ValueOf(obj)).Type().Name()
	}
	return gvk
}
