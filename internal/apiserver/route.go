package apiserver

import (
	"fmt"
	"mime"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

// A route is the parts of a URL's path. root is "api" or "apis" for a resource.
type route struct {
	root string
	schema.GroupVersion
	namespace, resource, name, subresource string
}

func parsePath(path string) (at route) {
	rest := strings.Trim(path, "/")
	next := func() (part string) {
		part, rest, _ = strings.Cut(rest, "/")
		return part
	}
	at.root = next()
	if at.root != "api" && at.root != "apis" {
		return at
	}
	if at.root == "apis" {
		at.Group = next()
	}
	at.Version = next()
	at.resource = next()
	at.name = next()
	if at.resource == "namespaces" && rest != "" && rest != "status" && rest != "finalize" {
		at.namespace = at.name
		at.resource = next()
		at.name = next()
	}
	at.subresource = rest
	return at
}

func (s *Server) kindAt(at route) (*kind, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.servedAt(at.WithResource(at.resource)); k != nil {
		return k, nil
	}
	// Not a 404, which a controller would take for a missing object.
	return nil, unsupported(fmt.Sprintf("%s/%s until Define is called for it", at.GroupVersion, at.resource))
}

// parseAction returns the action that a fake clientset would make of a request.
func (k *kind) parseAction(r *http.Request, at route, body []byte) (clienttesting.Action, error) {
	if at.subresource != "" && at.subresource != "status" {
		return nil, unsupported("the subresource " + at.subresource)
	}
	base := clienttesting.ActionImpl{
		Namespace:   at.namespace,
		Resource:    k.groupVersionResource(),
		Subresource: at.subresource,
	}
	as := func(verb string) clienttesting.ActionImpl {
		base.Verb = verb
		return base
	}
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // one that does not parse is not served
	var err error
	switch named := at.name != ""; {
	case r.Method == http.MethodGet && !named:
		return k.parseList(r, at)
	case r.Method == http.MethodGet && r.URL.Query().Has("watch"):
		return nil, unsupported("a watch with a name in its path")
	case r.Method == http.MethodGet:
		a := clienttesting.GetActionImpl{ActionImpl: as("get"), Name: at.name}
		err = parseQuery(r, &a.GetOptions)
		return a, err
	case r.Method == http.MethodPost && !named:
		a := clienttesting.CreateActionImpl{ActionImpl: as("create")}
		a.Object, err = k.parseBody(mediaType, body, "")
		if err == nil {
			err = parseQuery(r, &a.CreateOptions)
		}
		return a, err
	case r.Method == http.MethodPut && named:
		a := clienttesting.UpdateActionImpl{ActionImpl: as("update")}
		a.Object, err = k.parseBody(mediaType, body, at.name)
		if err == nil {
			err = parseQuery(r, &a.UpdateOptions)
		}
		return a, err
	case r.Method == http.MethodPatch && named:
		a := clienttesting.PatchActionImpl{
			ActionImpl: as("patch"),
			Name:       at.name,
			PatchType:  types.PatchType(mediaType),
			Patch:      body,
		}
		err = parseQuery(r, &a.PatchOptions)
		return a, err
	case r.Method == http.MethodDelete && named:
		a := clienttesting.DeleteActionImpl{ActionImpl: as("delete"), Name: at.name}
		a.DeleteOptions, err = parseDeleteOptions(r, mediaType, body)
		return a, err
	case r.Method == http.MethodDelete:
		return clienttesting.DeleteCollectionActionImpl{ActionImpl: as("delete-collection")}, nil
	}
	return nil, answer(http.StatusMethodNotAllowed)
}

func badRequest(err error) error {
	if err == nil {
		return nil
	}
	return apierrors.NewBadRequest(err.Error())
}

func parseQuery(r *http.Request, into runtime.Object) error {
	err := metainternalscheme.ParameterCodec.DecodeParameters(r.URL.Query(), metav1.SchemeGroupVersion, into)
	return badRequest(err)
}

func (k *kind) parseList(r *http.Request, at route) (clienttesting.Action, error) {
	var opts metav1.ListOptions
	if err := parseQuery(r, &opts); err != nil {
		return nil, err
	}
	// The constructors panic on a selector that does not parse.
	if _, err := labels.Parse(opts.LabelSelector); err != nil {
		return nil, badRequest(err)
	}
	if _, err := fields.ParseSelector(opts.FieldSelector); err != nil {
		return nil, badRequest(err)
	}
	if opts.Watch {
		return clienttesting.NewWatchActionWithOptions(k.groupVersionResource(), at.namespace, opts), nil
	}
	return clienttesting.NewListActionWithOptions(k.groupVersionResource(), k.GroupVersionKind, at.namespace, opts), nil
}

// parseBody decodes the object of a create, or of an update of name.
func (k *kind) parseBody(mediaType string, body []byte, name string) (Object, error) {
	var sent runtime.Unknown
	var obj Object
	var err error
	switch {
	case mediaType == runtime.ContentTypeJSON:
		err = badRequest(utiljson.Unmarshal(body, &sent.TypeMeta))
		if err == nil {
			obj, err = k.decodeJSON(body)
		}
	case mediaType == runtime.ContentTypeProtobuf && !k.is(custom):
		err = badRequest(runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &sent))
		if err == nil {
			obj, err = k.decode(sent.Raw)
		}
	default:
		err = answer(http.StatusUnsupportedMediaType)
	}
	switch gvk := sent.GroupVersionKind(); {
	case err != nil:
		return nil, err
	case gvk != k.GroupVersionKind && (k.is(custom) || !gvk.Empty()):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object is a %q of %q, not a %q of %q",
			sent.Kind, sent.APIVersion, k.Kind, k.GroupVersion()))
	case name != "" && obj.GetName() != name:
		return nil, wrongName(obj.GetName(), name)
	}
	return obj, nil
}

func parseDeleteOptions(r *http.Request, mediaType string, body []byte) (opts metav1.DeleteOptions, err error) {
	switch {
	case len(body) == 0:
		err = parseQuery(r, &opts)
	case mediaType == runtime.ContentTypeProtobuf:
		err = badRequest(runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &opts))
	default:
		err = badRequest(utiljson.Unmarshal(body, &opts))
	}
	return opts, err
}
