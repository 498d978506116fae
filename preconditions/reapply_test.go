package preconditions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func kindsOf(err error) [4]bool {
	return [4]bool{preconditions.IsStale(err), preconditions.IsGone(err), preconditions.IsReplaced(err), preconditions.IsSuperseded(err)}
}

func TestTheFourEndingsAreToldApart(t *testing.T) {
	client := fakeapi.New().Client()
	ctx, pvs := t.Context(), client.CoreV1().PersistentVolumes()
	pv := fixture.Volume(client, "pv", "a/other")
	add := func() error { return fixture.ErrorOf(preconditions.AddFinalizer(ctx, pvs, pv, "a/ours")) }

	fixture.Delete(pvs, "pv")
	assert.Equal(t, [4]bool{true, false, false, false}, kindsOf(fixture.ErrorOf(preconditions.Patch(ctx, pvs, pv, pv))))
	assert.Equal(t, [4]bool{false, false, false, true}, kindsOf(add()))
	fixture.Remove(pvs, "pv")
	assert.Equal(t, [4]bool{false, true, false, false}, kindsOf(add()))
	fixture.Volume(client, "pv")
	assert.Equal(t, [4]bool{false, false, true, false}, kindsOf(add()))
	assert.ErrorContains(t, add(), `PersistentVolume "pv"`)
	assert.Empty(t, fixture.Get(pvs, "pv").Finalizers)
}

func TestFinalizerEditsTouchOnlyTheirOwnEntry(t *testing.T) {
	client := fakeapi.New().Client()
	ctx, pvs := t.Context(), client.CoreV1().PersistentVolumes()
	stale := fixture.Volume(client, "pv", "a/first")
	untouched := stale.DeepCopy()
	fixture.Patch(pvs, "pv", `{"metadata":{"finalizers":["a/second"]}}`)
	client.ClearActions()

	assert.Equal(t, []string{"a/second", "a/ours"}, fixture.Must(preconditions.AddFinalizer(ctx, pvs, stale, "a/ours")).Finalizers)
	assert.Equal(t, []string{"patch persistentvolumes", "get persistentvolumes", "patch persistentvolumes"}, fixture.Requests(client))
	assert.Equal(t, []string{"a/second", "a/ours"}, fixture.Must(preconditions.AddFinalizer(ctx, pvs, stale, "a/ours")).Finalizers)
	assert.Equal(t, []string{"a/second"}, fixture.Must(preconditions.RemoveFinalizer(ctx, pvs, stale, "a/ours")).Finalizers)
	assert.Equal(t, untouched, stale)
}

func TestReapplyGivesUp(t *testing.T) {
	client := fakeapi.New().Client()
	nodes, attempts := client.CoreV1().Nodes(), 0
	_, err := preconditions.Reapply(t.Context(), nodes, fixture.Node(client, "n"), func(node *corev1.Node) (*corev1.Node, error) {
		attempts++
		fixture.Touch(nodes, node)
		return preconditions.Patch(t.Context(), nodes, node, node)
	})
	require.True(t, preconditions.IsStale(err))
	assert.Equal(t, 10, attempts)
}

func TestWrites(t *testing.T) {
	at := func(version string) *corev1.Pod {
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "u", ResourceVersion: version}}
	}
	var w preconditions.Writes
	assert.False(t, w.Behind(at("9")))
	w.Record(at("10"))
	w.Record(at("8"))
	w.Record((*corev1.Pod)(nil))
	assert.True(t, w.Behind(at("9")), "versions compare as numbers, and the newest write counts")
	assert.False(t, w.Behind(at("10")))
	assert.False(t, w.Behind(at("9")), "the entry went when the cache caught up")
	w.Record(at("11"))
	w.Forget("ns", "p")
	assert.False(t, w.Behind(at("9")))
}
