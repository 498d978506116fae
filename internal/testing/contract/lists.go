package contract

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
)

func (s Server) lists(t *testing.T) {
	ctx, configMaps := t.Context(), s.Client.CoreV1().ConfigMaps(fixture.Namespace)
	_, err := s.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=node"})
	answers(t, "listing VolumeAttachments by node", 400, err)

	create := func(name, set string) {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"set": set}}}
		fixture.Must(configMaps.Create(ctx, cm, metav1.CreateOptions{}))
	}
	list := func(opts metav1.ListOptions) (page *corev1.ConfigMapList, names string) {
		page = fixture.Must(configMaps.List(ctx, opts))
		for i := range page.Items {
			names += page.Items[i].Name
		}
		return page, names
	}
	create("c", "in")
	create("a", "in")
	create("b", "out")
	create("d", "in")
	_, names := list(metav1.ListOptions{FieldSelector: "metadata.name=b"})
	equal(t, "a list by name", names, "b")
	first, names := list(metav1.ListOptions{LabelSelector: "set=in", Limit: 2})
	equal(t, "the first page", names, "ac")

	create("e", "in")
	fixture.Delete(configMaps, "d")
	fixture.Patch(configMaps, "a", `{"metadata":{"labels":{"set":"out"}}}`)
	fixture.Patch(configMaps, "c", `{"data":{"k":"v"}}`)
	second, names := list(metav1.ListOptions{LabelSelector: "set=in", Limit: 2, Continue: first.Continue})
	equal(t, "the second page, from the first one's snapshot", names, "d")
	equal(t, "the token after the last page", second.Continue, "")

	events := fixture.Must(configMaps.Watch(ctx, metav1.ListOptions{LabelSelector: "set=in", ResourceVersion: first.ResourceVersion}))
	defer events.Stop()
	for _, want := range []struct {
		kind watch.EventType
		name string
	}{{watch.Added, "e"}, {watch.Deleted, "d"}, {watch.Deleted, "a"}, {watch.Modified, "c"}} {
		event := next(t, events)
		equal(t, "the event for "+want.name, event.Type, want.kind)
		equal(t, "its object", event.Object.(*corev1.ConfigMap).Name, want.name)
	}
}

func (s Server) listOptions(t *testing.T) {
	ctx, secrets := t.Context(), s.Client.CoreV1().Secrets(fixture.Namespace)
	add := func(name string) {
		create(t, secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"set": "options"}}})
	}
	list := func(opts metav1.ListOptions) (*corev1.SecretList, error) {
		opts.LabelSelector = "set=options"
		return secrets.List(ctx, opts)
	}
	count := func(opts metav1.ListOptions) int { return len(fixture.Must(list(opts)).Items) }
	add("a")
	add("b")
	page := fixture.Must(list(metav1.ListOptions{Limit: 1}))
	then := page.ResourceVersion
	add("c")
	now := fixture.Must(list(metav1.ListOptions{})).ResourceVersion

	const exact, notOlder = metav1.ResourceVersionMatchExact, metav1.ResourceVersionMatchNotOlderThan
	equal(t, "a list at an exact version", count(metav1.ListOptions{ResourceVersion: then, ResourceVersionMatch: exact}), 2)
	equal(t, "a list at a version, with a limit", count(metav1.ListOptions{ResourceVersion: then, Limit: 9}), 2)
	equal(t, "a list not older than now", count(metav1.ListOptions{ResourceVersion: fixture.Get(secrets, "c").ResourceVersion, ResourceVersionMatch: notOlder}), 3)
	equal(t, "a list from the cache, with a limit of 1", count(metav1.ListOptions{ResourceVersion: "0", Limit: 1}), 3)
	for what, row := range map[string]struct {
		opts metav1.ListOptions
		want int32
	}{
		"a match with no version":   {metav1.ListOptions{ResourceVersionMatch: notOlder}, 422},
		"an unknown match":          {metav1.ListOptions{ResourceVersion: now, ResourceVersionMatch: "Other"}, 422},
		`an exact match of "0"`:     {metav1.ListOptions{ResourceVersion: "0", ResourceVersionMatch: exact}, 422},
		"initial events for a list": {metav1.ListOptions{SendInitialEvents: ptr.To(true)}, 422},
		"a version and a token":     {metav1.ListOptions{ResourceVersion: now, Continue: page.Continue}, 400},
		"a token that is not one":   {metav1.ListOptions{Continue: "x"}, 400},
	} {
		answers(t, what, row.want, fixture.ErrorOf(list(row.opts)))
	}
	for _, version := range []string{"x", "999999999"} { // 1.29 answers 500, and 1.34 answers 400 and 504
		err := fixture.ErrorOf(list(metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: exact}))
		equal(t, "a list at the version "+version+" fails", err != nil, true)
	}

	events := fixture.Must(secrets.Watch(ctx, metav1.ListOptions{LabelSelector: "set=none", TimeoutSeconds: ptr.To[int64](1)}))
	defer events.Stop()
	equal(t, "the event of a watch that times out", next(t, events).Type, "")
}

// An informer first asks for a streaming list, unless its client says that it has none.
func (s Server) informer(t *testing.T) {
	nodes := s.Client.CoreV1().Nodes()
	fixture.Node(s.Client, "informed")
	informer := cache.NewSharedInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			return nodes.List(ctx, opts)
		},
		WatchFuncWithContext: nodes.Watch,
	}, &corev1.Node{}, 0)

	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	defer running.Wait()
	defer cancel()
	has := func(name string) cache.InformerSynced {
		return func() bool { return slices.Contains(informer.GetStore().ListKeys(), name) }
	}
	equal(t, "it syncs", cache.WaitForCacheSync(ctx.Done(), informer.HasSynced, has("informed")), true)
	fixture.Node(s.Client, "informed-later")
	equal(t, "it follows", cache.WaitForCacheSync(ctx.Done(), has("informed-later")), true)
}
