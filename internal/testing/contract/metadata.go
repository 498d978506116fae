package contract

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
)

func (s Server) kinds(t *testing.T) {
	const name = "kinds"
	c, core, storage := s.Client, s.Client.CoreV1(), s.Client.StorageV1()
	node := fixture.Node(c, name)
	pvc, pv := fixture.BoundClaim(c, name)
	leases, configMaps := c.CoordinationV1().Leases(fixture.Namespace), core.ConfigMaps(fixture.Namespace)
	secrets, sets := core.Secrets(fixture.Namespace), c.AppsV1().StatefulSets(fixture.Namespace)
	classes, drivers, events := storage.StorageClasses(), storage.CSIDrivers(), core.Events(fixture.Namespace)
	named := fixture.Named(name)
	about := corev1.ObjectReference{Kind: "Pod", Namespace: fixture.Namespace, Name: name}

	strict := rules{unversioned: 422, bareFinalizer: 422, oddName: 422}
	lifecycle(t, storage.CSINodes(), fixture.CSINode(c, node, "id"), strict)
	lifecycle(t, storage.VolumeAttachments(), fixture.Attachment(c, name, name, name), strict)
	lifecycle(t, drivers, create(t, drivers, &storagev1.CSIDriver{ObjectMeta: named}), strict)

	lease := create(t, leases, &coordinationv1.Lease{ObjectMeta: named})
	lifecycle(t, leases, lease, rules{unversioned: 422, bareFinalizer: 200, oddName: 422})

	usual := rules{unversioned: 200, bareFinalizer: 422, oddName: 422}
	lifecycle(t, core.Nodes(), node, usual)
	lifecycle(t, core.PersistentVolumeClaims(fixture.Namespace), pvc, usual)
	lifecycle(t, core.PersistentVolumes(), pv, usual)
	lifecycle(t, core.Pods(fixture.Namespace), fixture.Pod(c, name, ""), usual)
	lifecycle(t, configMaps, create(t, configMaps, &corev1.ConfigMap{ObjectMeta: named}), usual)
	lifecycle(t, secrets, create(t, secrets, &corev1.Secret{ObjectMeta: named}), usual)
	lifecycle(t, classes, create(t, classes, &storagev1.StorageClass{ObjectMeta: named, Provisioner: fixture.Driver}), usual)
	lifecycle(t, sets, create(t, sets, newStatefulSet(name)), usual)

	lax := rules{unversioned: 200, bareFinalizer: 200, oddName: 200}
	lifecycle(t, events, create(t, events, &corev1.Event{ObjectMeta: named, InvolvedObject: about}), lax)
}

// newEvents checks the Events of events.k8s.io. Nothing may read an Event after it, since fakeapi
// does not convert between the two APIs.
func (s Server) newEvents(t *testing.T) {
	events := s.Client.EventsV1().Events(fixture.Namespace)
	event := create(t, events, &eventsv1.Event{
		ObjectMeta: fixture.Named("recorded"),
		Regarding:  corev1.ObjectReference{Kind: "Pod", Namespace: fixture.Namespace, Name: "recorded"},
		EventTime:  metav1.NowMicro(),
		Type:       corev1.EventTypeNormal, Reason: "Attached", Action: "Attach",
		ReportingController: fixture.Driver, ReportingInstance: "a",
	})
	_ = patchAnswers(t, "a series", 200, events, event.Name, `{"series":{"count":2,"lastObservedTime":"2026-01-01T00:00:00.000000Z"}}`)
	_ = patchAnswers(t, "a stale patch", 409, events, event.Name, version(event.ResourceVersion))
	event.ResourceVersion = ""
	answers(t, "a second create", 409, fixture.ErrorOf(events.Create(t.Context(), event, metav1.CreateOptions{})))
	answers(t, "a delete", 200, events.Delete(t.Context(), event.Name, metav1.DeleteOptions{}))
}

// rules are the answers in which kinds differ.
type rules struct {
	unversioned   int32 // to a patch with no real resourceVersion
	bareFinalizer int32 // to a finalizer with no domain
	oddName       int32 // to the name "Vol_1"
}

type client[T metav1.Object] interface {
	preconditions.GetPatcher[T]
	preconditions.Creator[T]
	preconditions.Deleter
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func version(v string) string { return fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, v) }

// lifecycle checks what all kinds share.
func lifecycle[T metav1.Object](t *testing.T, c client[T], old T, want rules) {
	t.Run(fmt.Sprintf("%T", old), func(t *testing.T) {
		ctx, name := t.Context(), old.GetName()
		events := fixture.Must(c.Watch(ctx, metav1.ListOptions{ResourceVersion: old.GetResourceVersion(), FieldSelector: "metadata.name=" + name}))
		defer events.Stop()
		current := fixture.Touch(c, old)
		equal(t, "the event after a patch", next(t, events).Object.(T).GetResourceVersion(), current.GetResourceVersion())

		_ = patchAnswers(t, "an empty patch with a stale version", 409, c, name, version(old.GetResourceVersion()))
		equal(t, "the version after an empty patch", fixture.Patch(c, name, version(current.GetResourceVersion())).GetResourceVersion(), current.GetResourceVersion())
		_ = patchAnswers(t, `a patch with version ""`, want.unversioned, c, name, version(""))
		_ = patchAnswers(t, `a patch with version "0"`, want.unversioned, c, name, version("0"))
		_, err := c.Update(ctx, old, metav1.UpdateOptions{})
		answers(t, "a stale update", 409, err)
		_ = patchAnswers(t, "a finalizer with no domain", want.bareFinalizer, c, name, `{"metadata":{"finalizers":["bare"]}}`)

		old.SetResourceVersion("")
		_, err = c.Create(ctx, old, metav1.CreateOptions{})
		answers(t, "a second create", 409, err)
		fixture.Remove(c, name)
		_, err = c.Get(ctx, name, metav1.GetOptions{})
		answers(t, "a get after the delete", 404, err)
		if again := fixture.Must(c.Create(ctx, old, metav1.CreateOptions{})); again.GetUID() == "" || again.GetUID() == current.GetUID() {
			t.Errorf("created again with the UID %q", again.GetUID())
		}

		old.SetName("with-finalizer")
		old.SetFinalizers([]string{"bare"})
		_, err = c.Create(ctx, old, metav1.CreateOptions{})
		answers(t, "a create with a finalizer with no domain", want.bareFinalizer, err)

		old.SetName("Vol_1")
		old.SetFinalizers(nil)
		_, err = c.Create(ctx, old, metav1.CreateOptions{})
		answers(t, "a name that is no DNS subdomain", want.oddName, err)
	})
}

func next(t *testing.T, events watch.Interface) watch.Event {
	t.Helper()
	select {
	case event := <-events.ResultChan():
		return event
	case <-time.After(30 * time.Second):
		t.Fatal("no watch event")
		return watch.Event{}
	}
}

func (s Server) preconditions(t *testing.T) {
	const name = "preconditions"
	ctx, vas := t.Context(), s.Client.StorageV1().VolumeAttachments()
	old := fixture.Attachment(s.Client, name, "pv", "node")
	current := fixture.Touch(vas, old)

	err := patchAnswers(t, "a patch with another UID", 422, vas, name, `{"metadata":{"uid":"other"}}`)
	equal(t, "that error names metadata.uid", strings.Contains(fmt.Sprint(err), "metadata.uid"), true)
	_ = patchAnswers(t, "a patch with another UID and a stale version", 409, vas, name,
		fmt.Sprintf(`{"metadata":{"uid":"other","resourceVersion":%q}}`, old.ResourceVersion))
	_, err = vas.Patch(ctx, name, types.JSONPatchType, []byte(`[{"op":"test","path":"/metadata/uid","value":"other"}]`), metav1.PatchOptions{})
	answers(t, "a JSON patch whose test fails", 422, err)
	equal(t, "that error names the field", strings.Contains(fmt.Sprint(err), "uid"), false)

	answers(t, "a delete with a stale version", 409, vas.Delete(ctx, name, *metav1.NewRVDeletionPrecondition(old.ResourceVersion)))
	answers(t, "a delete with another UID", 409, vas.Delete(ctx, name, *metav1.NewPreconditionDeleteOptions("other")))
	answers(t, "a current delete", 200, preconditions.Delete(ctx, vas, current))
	answers(t, "a delete of nothing", 404, preconditions.Delete(ctx, vas, current))
}

func (s Server) finalizers(t *testing.T) {
	const name = "finalizers"
	ctx, vas := t.Context(), s.Client.StorageV1().VolumeAttachments()
	va := fixture.Attachment(s.Client, name, "pv", "node", fixture.Finalizer)
	answers(t, "a delete under a finalizer", 200, preconditions.Delete(ctx, vas, va))
	answers(t, "the same delete again", 409, preconditions.Delete(ctx, vas, va))
	_ = patchAnswers(t, "a new finalizer while terminating", 422, vas, name, `{"metadata":{"finalizers":["`+fixture.Finalizer+`","example.com/late"]}}`)

	terminating := fixture.Get(vas, name)
	events := fixture.Must(vas.Watch(ctx, metav1.ListOptions{ResourceVersion: terminating.ResourceVersion, FieldSelector: "metadata.name=" + name}))
	defer events.Stop()
	reply := fixture.Patch(vas, name, `{"metadata":{"finalizers":null}}`)
	equal(t, "the version after the last finalizer goes", reply.ResourceVersion, terminating.ResourceVersion)
	equal(t, "the finalizers in that reply", len(reply.Finalizers), 0)
	equal(t, "the object after that", fixture.Get(vas, name), nil)
	event := next(t, events)
	last := event.Object.(*storagev1.VolumeAttachment)
	equal(t, "the event", event.Type, watch.Deleted)
	equal(t, "its finalizers", last.Finalizers, []string{fixture.Finalizer})
	equal(t, "it is terminating", last.DeletionTimestamp != nil, true)
}

func (s Server) podGrace(t *testing.T) {
	pods := s.Client.CoreV1().Pods(fixture.Namespace)
	fixture.Pod(s.Client, "grace", "node")
	fixture.Delete(pods, "grace")
	equal(t, "a scheduled Pod is terminating", fixture.Get(pods, "grace").DeletionTimestamp != nil, true)
	fixture.Check(pods.Delete(t.Context(), "grace", metav1.DeleteOptions{GracePeriodSeconds: ptr.To[int64](0)}))
	equal(t, "the Pod after a delete with no grace", fixture.Get(pods, "grace"), nil)
}

func (s Server) garbage(t *testing.T) {
	csiNodes := s.Client.StorageV1().CSINodes()
	fixture.CSINode(s.Client, fixture.Node(s.Client, "kept"), "id")
	fixture.CSINode(s.Client, fixture.Node(s.Client, "collected"), "id")
	fixture.Delete(s.Client.CoreV1().Nodes(), "collected")
	fixture.Node(s.Client, "collected")
	for deadline := time.Now().Add(time.Minute); fixture.Get(csiNodes, "collected") != nil; s.Collect() {
		if time.Now().After(deadline) {
			t.Fatal("the CSINode of an earlier Node was not collected")
		}
	}
	equal(t, "the CSINode of a live Node stays", fixture.Get(csiNodes, "kept") != nil, true)
}
