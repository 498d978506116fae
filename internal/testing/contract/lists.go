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
	ctx := t.Context()
	configMaps := s.Client.CoreV1().ConfigMaps(fixture.Namespace)
	vas := s.Client.StorageV1().VolumeAttachments()
	_, err := vas.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=node"})
	gets(t, "listing VolumeAttachments by node", 400, err)

	create := func(name, set string) {
		cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"set": set}}}
		fixture.Must(configMaps.Create(ctx, cm, metav1.CreateOptions{}))
	}
	list := func(opts metav1.ListOptions) (page *corev1.ConfigMapList, names []string) {
		page = fixture.Must(configMaps.List(ctx, opts))
		for i := range page.Items {
			names = append(names, page.Items[i].Name)
		}
		return page, names
	}
	create("c", "in")
	create("a", "in")
	create("b", "out")
	create("d", "in")
	_, names := list(metav1.ListOptions{FieldSelector: "metadata.name=b"})
	equal(t, "a list by name", names, []string{"b"})
	first, names := list(metav1.ListOptions{LabelSelector: "set=in", Limit: 2})
	equal(t, "the first page", names, []string{"a", "c"})

	// These changes come after the first page, so only a watch from its resourceVersion sees them.
	create("e", "in")
	fixture.Delete(configMaps, "d")
	fixture.Patch(configMaps, "a", `{"metadata":{"labels":{"set":"out"}}}`)
	fixture.Patch(configMaps, "c", `{"data":{"k":"v"}}`)
	second, names := list(metav1.ListOptions{LabelSelector: "set=in", Limit: 2, Continue: first.Continue})
	equal(t, "the second page, from the first one's snapshot", names, []string{"d"})
	equal(t, "the token after the last page", second.Continue, "")

	fromFirstPage := metav1.ListOptions{LabelSelector: "set=in", ResourceVersion: first.ResourceVersion}
	events := fixture.Must(configMaps.Watch(ctx, fromFirstPage))
	defer events.Stop()
	for _, want := range []struct {
		kind watch.EventType
		name string
	}{
		{kind: watch.Added, name: "e"},
		{kind: watch.Deleted, name: "d"},
		{kind: watch.Deleted, name: "a"}, // it no longer matches the selector
		{kind: watch.Modified, name: "c"},
	} {
		event := next(t, events)
		equal(t, "the event for "+want.name, event.Type, want.kind)
		equal(t, "its object", event.Object.(*corev1.ConfigMap).Name, want.name)
	}
}

func (s Server) listOptions(t *testing.T) {
	ctx := t.Context()
	secrets := s.Client.CoreV1().Secrets(fixture.Namespace)
	add := func(name string) {
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"set": "options"}}
		create(t, secrets, &corev1.Secret{ObjectMeta: meta})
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
	atThen := metav1.ListOptions{ResourceVersion: then, ResourceVersionMatch: exact}
	equal(t, "a list at an exact version", count(atThen), 2)
	equal(t, "a list at a version, with a limit", count(metav1.ListOptions{ResourceVersion: then, Limit: 9}), 2)
	lastWrite := fixture.Get(secrets, "c").ResourceVersion
	sinceLastWrite := metav1.ListOptions{ResourceVersion: lastWrite, ResourceVersionMatch: notOlder}
	equal(t, "a list not older than now", count(sinceLastWrite), 3)
	equal(t, "a list from the cache, with a limit of 1", count(metav1.ListOptions{ResourceVersion: "0", Limit: 1}), 3)

	try := func(what string, want int32, opts metav1.ListOptions) {
		t.Helper()
		gets(t, what, want, fixture.ErrorOf(list(opts)))
	}
	try("a match with no version", 422, metav1.ListOptions{ResourceVersionMatch: notOlder})
	try("an unknown match", 422, metav1.ListOptions{ResourceVersion: now, ResourceVersionMatch: "Other"})
	try(`an exact match of "0"`, 422, metav1.ListOptions{ResourceVersion: "0", ResourceVersionMatch: exact})
	try("initial events for a list", 422, metav1.ListOptions{SendInitialEvents: ptr.To(true)})
	try("a version and a token", 400, metav1.ListOptions{ResourceVersion: now, Continue: page.Continue})
	try("a token that is not one", 400, metav1.ListOptions{Continue: "x"})
	for _, version := range []string{"x", "999999999"} { // 1.29 returns 500, and 1.34 returns 400 and 504
		err := fixture.ErrorOf(list(metav1.ListOptions{ResourceVersion: version, ResourceVersionMatch: exact}))
		equal(t, "a list at the version "+version+" fails", err != nil, true)
	}

	forASecond := metav1.ListOptions{LabelSelector: "set=none", TimeoutSeconds: ptr.To[int64](1)}
	events := fixture.Must(secrets.Watch(ctx, forASecond))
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
