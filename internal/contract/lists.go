package contract

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/csistate/csistate/internal/fixture"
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
