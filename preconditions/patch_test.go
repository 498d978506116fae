package preconditions_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func TestEveryRequestCarriesTheUIDAndVersion(t *testing.T) {
	old := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "7"}}
	old.Labels = map[string]string{"a": "1"}
	patch := fixture.Must(preconditions.PatchBytes(old, old))
	assert.JSONEq(t, `{"metadata":{"resourceVersion":"7","uid":"u"}}`, string(patch))

	// The updated copy's resourceVersion and kind are ignored.
	updated := old.DeepCopy()
	updated.Labels = nil
	updated.ResourceVersion = ""
	updated.Kind = "Node"
	patch = fixture.Must(preconditions.PatchBytes(old, updated))
	assert.JSONEq(t, `{"metadata":{"labels":{"a":null},"resourceVersion":"7","uid":"u"}}`, string(patch))

	options := fixture.Must(preconditions.DeleteOptions(old))
	assert.Equal(t, &metav1.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion}, options.Preconditions)
}

func TestAnUnguardableObjectIsRefusedBeforeAnyRequest(t *testing.T) {
	ctx := t.Context()
	client := fakeapi.New().Client()
	nodes := client.CoreV1().Nodes()
	for want, node := range map[string]*corev1.Node{
		"is nil":              nil,
		"no name":             {},
		"no UID":              {ObjectMeta: metav1.ObjectMeta{Name: "n", ResourceVersion: "1"}},
		`resourceVersion ""`:  {ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u"}},
		`resourceVersion "0"`: {ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "0"}},
	} {
		for _, err := range []error{
			fixture.ErrorOf(preconditions.Patch(ctx, nodes, node, node)),
			fixture.ErrorOf(preconditions.PatchStatus(ctx, nodes, node, node)),
			fixture.ErrorOf(preconditions.AddFinalizer(ctx, nodes, node, "a/b")),
			fixture.ErrorOf(preconditions.RemoveFinalizer(ctx, nodes, node, "a/b")),
			fixture.ErrorOf(preconditions.Refresh(ctx, nodes, node)),
			preconditions.Delete(ctx, nodes, node),
		} {
			assert.ErrorContains(t, err, want)
		}
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "1"}}
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, fixture.ErrorOf(preconditions.AddFinalizer(cancelled, nodes, node, "a/b")), context.Canceled)
	assert.ErrorIs(t, preconditions.Delete(cancelled, nodes, node), context.Canceled)
	assert.ErrorContains(t, fixture.ErrorOf(preconditions.AddFinalizer(ctx, nil, node, "a/b")), "client is nil")
	assert.ErrorContains(t, fixture.ErrorOf(preconditions.AddFinalizer(ctx, nodes, node, "")), "finalizer")
	assert.ErrorContains(t, fixture.ErrorOf(preconditions.Patch(ctx, nodes, node, nil)), "nil")
	assert.Empty(t, fixture.Requests(client))
}

func TestAChangeThatTheServerWouldDropIsRefused(t *testing.T) {
	client := fakeapi.New().Client()
	vas := client.StorageV1().VolumeAttachments()
	va := fixture.Attachment(client, "va", "pv", "node")
	client.ClearActions()
	edited := func(edit func(*storagev1.VolumeAttachment)) *storagev1.VolumeAttachment {
		updated := va.DeepCopy()
		edit(updated)
		return updated
	}
	for want, edit := range map[string]func(*storagev1.VolumeAttachment){
		"status":        func(va *storagev1.VolumeAttachment) { va.Status.Attached = true },
		"metadata.name": func(va *storagev1.VolumeAttachment) { va.Name = "other" },
		"metadata.uid":  func(va *storagev1.VolumeAttachment) { va.UID = "other" },
	} {
		_, err := preconditions.Patch(t.Context(), vas, va, edited(edit))
		assert.ErrorContains(t, err, "cannot change "+want)
	}
	for want, edit := range map[string]func(*storagev1.VolumeAttachment){
		"spec":                 func(va *storagev1.VolumeAttachment) { va.Spec.NodeName = "other" },
		"metadata.finalizers":  func(va *storagev1.VolumeAttachment) { va.Finalizers = []string{"a/b"} },
		"metadata.annotations": func(va *storagev1.VolumeAttachment) { va.Annotations = map[string]string{"a": "b"} },
	} {
		_, err := preconditions.PatchStatus(t.Context(), vas, va, edited(edit))
		assert.ErrorContains(t, err, "cannot change "+want)
	}
	assert.Empty(t, fixture.Requests(client))
}

// The server takes a patch of 3 MiB, and a ConfigMap holds 1 MiB.
func TestAPatchFullOfQuotesStaysSmall(t *testing.T) {
	old := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "7"}}
	updated := old.DeepCopy()
	updated.Data = map[string]string{"json": strings.Repeat(`"\`, 1<<19)}
	assert.Less(t, len(fixture.Must(preconditions.PatchBytes(old, updated))), 3<<20)
}

// A widget is a custom resource. examples/cluster/controllerruntime has a property test for such types.
type widget struct {
	metav1.ObjectMeta `json:"metadata"`
	Raw               runtime.RawExtension `json:"raw"`
	Count             int                  `json:"count,string"`
	Names             []string             `json:"names"`
	Text              text                 `json:"text"`
}

type text struct{ value string }

func (t text) MarshalText() ([]byte, error) { return []byte(t.value), nil }

func TestAPatchOfACustomResource(t *testing.T) {
	meta := metav1.ObjectMeta{Name: "n", UID: "u", ResourceVersion: "7", Labels: map[string]string{"a": "1"}}
	old := &widget{ObjectMeta: meta, Raw: runtime.RawExtension{Raw: []byte(`{"a":1,"b":2}`)}, Names: []string{"\xff"}}
	updated := &widget{ObjectMeta: meta, Raw: runtime.RawExtension{Raw: []byte(`{"a":1}`)}, Count: 1, Names: old.Names}
	updated.Labels = nil
	want := `{"count":"1","raw":{"b":null},"metadata":{"labels":{"a":null},"resourceVersion":"7","uid":"u"}}`
	patch := fixture.Must(preconditions.PatchBytes(old, updated))
	assert.JSONEq(t, want, string(patch), "text that was bad before is no obstacle")

	for _, bad := range []*widget{
		{ObjectMeta: meta, Names: []string{"\xfe"}},
		{ObjectMeta: meta, Text: text{"\xfe"}},
		{ObjectMeta: meta, Raw: runtime.RawExtension{Raw: []byte("\"\xfe\"")}},
	} {
		assert.ErrorContains(t, fixture.ErrorOf(preconditions.PatchBytes(old, bad)), "not valid UTF-8")
	}
}

// merge applies a JSON merge patch as RFC 7386 defines it.
func merge(target, patch any) any {
	members, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	result, ok := target.(map[string]any)
	if !ok {
		result = map[string]any{}
	}
	for name, value := range members {
		result[name] = merge(result[name], value)
		if value == nil {
			delete(result, name)
		}
	}
	return result
}

func recode[T any](t *testing.T, from any) (to T) {
	require.NoError(t, json.Unmarshal(fixture.Must(json.Marshal(from)), &to))
	return to
}

func checkPatches[T preconditions.Object](t *testing.T, empty T) {
	for seed := range uint64(100) {
		random := source{rand.New(rand.NewPCG(seed, 1))}
		fill := fuzzer.FuzzerFor(metafuzzer.Funcs, random, scheme.Codecs).NilChance(0.3).NumElements(0, 2)
		old, updated := empty.DeepCopyObject().(T), empty.DeepCopyObject().(T)
		fill.Fill(old)
		fill.Fill(updated)
		old.SetName("name")
		old.SetUID("uid")
		old.SetResourceVersion("1")
		// Keep the old metadata but for what a client owns, and every other time the old spec too.
		before, after := recode[map[string]any](t, old), recode[map[string]any](t, updated)
		after["metadata"] = before["metadata"]
		if seed%2 == 0 {
			after["spec"] = before["spec"]
		}
		want := recode[T](t, after)
		want.SetLabels(updated.GetLabels())
		want.SetAnnotations(updated.GetAnnotations())
		want.SetFinalizers(updated.GetFinalizers())
		old = recode[T](t, old)

		applied := func(data []byte) T {
			var patch any
			require.NoError(t, json.Unmarshal(data, &patch))
			return recode[T](t, merge(recode[any](t, old), patch))
		}
		got := applied(fixture.Must(preconditions.PatchBytes(old, want)))
		require.Empty(t, cmp.Diff(want, got, cmpopts.EquateEmpty()), "seed %d", seed)

		loose := func(obj T) *unstructured.Unstructured {
			content := fixture.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(obj))
			return &unstructured.Unstructured{Object: content}
		}
		got = applied(fixture.Must(preconditions.PatchBytes(loose(old), loose(want))))
		// A merge patch cannot set a member to null.
		nulls := cmpopts.IgnoreMapEntries(func(_ string, v []byte) bool { return len(v) == 0 })
		require.Empty(t, cmp.Diff(want, got, cmpopts.EquateEmpty(), nulls), "unstructured, seed %d", seed)
	}
}

type source struct{ *rand.Rand }

func (s source) Int63() int64 { return s.Int64() }
func (source) Seed(int64)     {}

func TestAPatchTurnsTheOldObjectIntoTheNew(t *testing.T) {
	checkPatches(t, &corev1.PersistentVolumeClaim{})
	checkPatches(t, &corev1.PersistentVolume{})
	checkPatches(t, &corev1.Node{})
	checkPatches(t, &corev1.ConfigMap{})
	checkPatches(t, &storagev1.VolumeAttachment{})
	checkPatches(t, &storagev1.CSINode{})
}
