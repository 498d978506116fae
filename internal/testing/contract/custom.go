package contract

import (
	"context"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// resource gives the dynamic client the signatures of a typed one.
type resource struct{ dynamic.ResourceInterface }

func (r resource) Get(ctx context.Context, name string, opts metav1.GetOptions) (*unstructured.Unstructured, error) {
	return r.ResourceInterface.Get(ctx, name, opts)
}

func (r resource) Create(ctx context.Context, obj *unstructured.Unstructured, opts metav1.CreateOptions) (*unstructured.Unstructured, error) {
	return r.ResourceInterface.Create(ctx, obj, opts)
}

func (r resource) Update(ctx context.Context, obj *unstructured.Unstructured, opts metav1.UpdateOptions) (*unstructured.Unstructured, error) {
	return r.ResourceInterface.Update(ctx, obj, opts)
}

func (r resource) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return r.ResourceInterface.Delete(ctx, name, opts)
}

func (s Server) customResources(t *testing.T) {
	version := schema.GroupVersion{Group: "example.com", Version: "v1"}
	for _, k := range []fakeapi.Kind{
		{GroupVersionKind: version.WithKind("Disk"), Plural: "disks", Namespaced: true, Status: true},
		{GroupVersionKind: version.WithKind("Pool"), Plural: "pools"},
	} {
		t.Run(k.Plural, func(t *testing.T) {
			fixture.Check(s.Define(k))
			namespace := ""
			if k.Namespaced {
				namespace = fixture.Namespace
			}
			gvr := version.WithResource(k.Plural)
			c := resource{dynamic.NewForConfigOrDie(s.Config).Resource(gvr).Namespace(namespace)}
			obj := create(t, c, newCustom(k, "lifecycle"))
			lifecycle(t, c, obj, rules{unversioned: 422, bareFinalizer: 200, oddName: 422})
			customStatus(t, c, k)
			customRequests(t, c, k)
			s.discovered(t, k)

			partial := metadata.NewForConfigOrDie(s.Config).Resource(gvr).Namespace(namespace)
			list := fixture.Must(partial.List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=status"}))
			equal(t, "the items in a list of metadata", len(list.Items), 1)
			equal(t, "the generation in that list", list.Items[0].Generation, fixture.Get(c, "status").GetGeneration())
		})
	}
}

func newCustom(k fakeapi.Kind, name string) *unstructured.Unstructured {
	// The size is 2^53 + 1, which a float64 cannot hold.
	const format = `{
		"apiVersion": %q,
		"kind": %q,
		"metadata": {"name": %q, "unknown": 1},
		"spec": {"size": 9007199254740993},
		"status": {"phase": "sent"}
	}`
	gvk := k.GroupVersionKind
	obj := &unstructured.Unstructured{}
	fixture.Check(obj.UnmarshalJSON(fmt.Appendf(nil, format, gvk.GroupVersion(), gvk.Kind, name)))
	return obj
}

func customStatus(t *testing.T, c resource, k fakeapi.Kind) {
	const name = "status"
	const sentSize = 1<<53 + 1
	type fields struct {
		generation, size int64
		phase, label     string
	}
	fieldsOf := func(obj *unstructured.Unstructured) fields {
		size, _, _ := unstructured.NestedInt64(obj.Object, "spec", "size")
		phase, _, _ := unstructured.NestedString(obj.Object, "status", "phase")
		return fields{generation: obj.GetGeneration(), size: size, phase: phase, label: obj.GetLabels()["a"]}
	}
	created := fieldsOf(create(t, c, newCustom(k, name)))
	labelled := fieldsOf(fixture.Patch(c, name, `{"metadata":{"labels":{"a":"1"},"generation":7}}`))
	resized := fieldsOf(fixture.Patch(c, name, `{"spec":{"size":2}}`))
	throughMain := fieldsOf(fixture.Patch(c, name, `{"status":{"phase":"main"}}`))
	const everything = `{"metadata":{"labels":{"a":"2"}},"spec":{"size":3},"status":{"phase":"sub"}}`

	if !k.Status {
		equal(t, "after the create", created, fields{generation: 1, size: sentSize, phase: "sent"})
		equal(t, "after a status", throughMain, fields{generation: 3, size: 2, phase: "main", label: "1"})
		patchGets(t, "a patch of the subresource", 404, c, name, everything, "status")
		return
	}
	equal(t, "after the create", created, fields{generation: 1, size: sentSize})
	equal(t, "after a label", labelled, fields{generation: 1, size: sentSize, label: "1"})
	equal(t, "after a change of spec", resized, fields{generation: 2, size: 2, label: "1"})
	equal(t, "after a status through the main resource", throughMain, resized)
	throughStatus := fieldsOf(fixture.Patch(c, name, everything, "status"))
	equal(t, "after a status patch", throughStatus, fields{generation: 2, size: 2, phase: "sub", label: "1"})
}

func customRequests(t *testing.T, c resource, k fakeapi.Kind) {
	const name = "requests"
	ctx := t.Context()
	obj := create(t, c, newCustom(k, name))
	_, found, _ := unstructured.NestedFieldNoCopy(obj.Object, "metadata", "unknown")
	equal(t, "an unknown field of the metadata is kept", found, false)

	_, err := c.Patch(ctx, name, types.StrategicMergePatchType, []byte(`{}`), metav1.PatchOptions{})
	gets(t, "a strategic merge patch", 415, err)
	equal(t, "that error has a text", err != nil && err.Error() != "", true)
	const addAField = `[{"op":"add","path":"/spec/a","value":1}]`
	_, err = c.Patch(ctx, name, types.JSONPatchType, []byte(addAField), metav1.PatchOptions{})
	gets(t, "a JSON patch", 200, err)
	_, err = c.List(ctx, metav1.ListOptions{LabelSelector: "a in"})
	gets(t, "a selector that does not parse", 400, err)

	before := fixture.Patch(c, name, `{"metadata":{"finalizers":["example.com/f"]}}`)
	fixture.Delete(c, name)
	equal(t, "the generation after a delete", fixture.Get(c, name).GetGeneration(), before.GetGeneration()+1)
	fixture.Patch(c, name, fixture.NoFinalizers)
	equal(t, "the object after its finalizer", fixture.Get(c, name), nil)
}

func (s Server) discovered(t *testing.T, k fakeapi.Kind) {
	client := discovery.NewDiscoveryClientForConfigOrDie(s.Config)
	served := fixture.Must(client.ServerResourcesForGroupVersion(k.GroupVersionKind.GroupVersion().String()))
	namespaced := map[string]bool{}
	for _, r := range served.APIResources {
		if r.Kind == k.GroupVersionKind.Kind {
			namespaced[r.Name] = r.Namespaced
		}
	}
	want := map[string]bool{k.Plural: k.Namespaced}
	if k.Status {
		want[k.Plural+"/status"] = k.Namespaced
	}
	equal(t, "the resources in discovery", namespaced, want)
}
