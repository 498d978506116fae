package hazards

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedstoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// An AttachRig is a node with the ID "m1", a volume, its new VolumeAttachment, and a backend.
type AttachRig struct {
	Cluster
	T *testing.T
	// Volume is the name of the node and of the volume, and Name that of the VolumeAttachment.
	Volume, Name string
	VAs          typedstoragev1.VolumeAttachmentInterface
	PVs          typedcorev1.PersistentVolumeInterface

	// Calls is what the driver was asked, and Err what it returns after it has done it.
	Calls []string
	Err   error
	// Refuse holds the errors of calls, such as "unpublish m1", that take no effect.
	Refuse map[string]error
	// Exclusive makes the driver refuse a publish while the volume is on another node ID.
	Exclusive bool
	// DuringCall runs once, before the next call takes effect.
	DuringCall func()
	published  map[string]bool
}

// NewAttachRig creates the objects.
func NewAttachRig(t *testing.T, c Cluster) *AttachRig {
	name := nameFor(t)
	r := &AttachRig{
		Cluster:   c,
		T:         t,
		Volume:    name,
		Name:      attach.Name(fixture.Driver, name, name),
		VAs:       c.Admin.StorageV1().VolumeAttachments(),
		PVs:       c.Admin.CoreV1().PersistentVolumes(),
		Refuse:    map[string]error{},
		published: map[string]bool{},
	}
	fixture.CSINode(c.Admin, fixture.Node(c.Admin, name), "m1")
	fixture.Volume(c.Admin, name)
	r.Create()
	return r
}

// attachRunner returns the function that plays a race as a subtest, on a rig of its own.
func attachRunner(t *testing.T, c Cluster) func(name string, play func(*testing.T, *AttachRig)) {
	return func(name string, play func(*testing.T, *AttachRig)) {
		t.Run(name, func(t *testing.T) { play(t, NewAttachRig(t, c)) })
	}
}

// Attacher returns a new process whose caches are up to date.
func (r *AttachRig) Attacher() *attach.Attacher {
	ctx := r.T.Context()
	call := func(verb, nodeID string) error {
		r.Calls = append(r.Calls, verb+" "+nodeID)
		once(&r.DuringCall)
		if verb == "publish" && r.Exclusive && len(r.published) > 0 && !r.published[nodeID] {
			return fixture.StatusError(drivererr.FailedPrecondition)
		}
		return r.Refuse[verb+" "+nodeID]
	}
	return &attach.Attacher{
		Driver:           fixture.Driver,
		Timeout:          time.Minute,
		Attachments:      r.Subject.StorageV1().VolumeAttachments(),
		Volumes:          r.Subject.CoreV1().PersistentVolumes(),
		CachedAttachment: fixture.Live(ctx, r.VAs),
		CachedVolume:     fixture.Live(ctx, r.PVs),
		CachedCSINode:    fixture.Live(ctx, r.Admin.StorageV1().CSINodes()),
		PreparePublish: Publisher(func(_ context.Context, _, nodeID string) (map[string]string, error) {
			if err := call("publish", nodeID); err != nil {
				return nil, err
			}
			r.published[nodeID] = true
			return map[string]string{"device": nodeID}, r.Err
		}),
		PrepareUnpublish: Unpublisher(func(_ context.Context, _, nodeID string) error {
			if err := call("unpublish", nodeID); err != nil {
				return err
			}
			delete(r.published, nodeID)
			return r.Err
		}),
	}
}

// Source returns the volume as a publish records it.
func (r *AttachRig) Source() *corev1.CSIPersistentVolumeSource {
	return fixture.VolumeSpec(r.Volume).CSI
}

// Try syncs the VolumeAttachment.
func (r *AttachRig) Try(a *attach.Attacher) error {
	return fixture.ErrorOf(a.Reconcile(r.T.Context(), r.Name))
}

// Force forces a publish.
func (r *AttachRig) Force(a *attach.Attacher) error {
	return fixture.ErrorOf(a.ForcePublish(r.T.Context(), r.Name))
}

// RemoveByHand removes the finalizers and the VolumeAttachment, and returns the watch's delete event.
func (r *AttachRig) RemoveByHand() *storagev1.VolumeAttachment {
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + r.Name, ResourceVersion: r.VA().ResourceVersion}
	events := fixture.Must(r.VAs.Watch(r.T.Context(), options))
	defer events.Stop()
	fixture.Remove(r.VAs, r.Name)
	for event := range events.ResultChan() {
		if event.Type == watch.Deleted {
			return event.Object.(*storagev1.VolumeAttachment)
		}
	}
	r.T.Fatal("the watch ended before the delete event")
	return nil
}

// RemoveInARace is RemoveByHand with the event that a delete leaves when it has raced the finalizer.
func (r *AttachRig) RemoveInARace() *storagev1.VolumeAttachment {
	event := r.RemoveByHand()
	event.Finalizers = []string{fixture.Finalizer}
	return event
}

// VA returns the live VolumeAttachment, or nil.
func (r *AttachRig) VA() *storagev1.VolumeAttachment { return fixture.Get(r.VAs, r.Name) }

// Sync syncs the VolumeAttachment, which must succeed.
func (r *AttachRig) Sync(a *attach.Attacher) {
	r.T.Helper()
	ok(r.T, r.Try(a))
}

// PublishedTo is the node IDs that the backend has a volume on, sorted.
type PublishedTo []string

// Expect checks the calls so far and where the backend has the volume.
func (r *AttachRig) Expect(calls Calls, nodeIDs PublishedTo) {
	r.T.Helper()
	equal(r.T, "calls", r.Calls, calls)
	equal(r.T, "published to", slices.Sorted(maps.Keys(r.published)), nodeIDs)
}

// Create creates the VolumeAttachment again.
func (r *AttachRig) Create() { fixture.Attachment(r.Admin, r.Name, r.Volume, r.Volume) }

// terminating attaches the volume, deletes the VolumeAttachment and returns it.
func (r *AttachRig) terminating() *storagev1.VolumeAttachment {
	r.Sync(r.Attacher())
	fixture.Delete(r.VAs, r.Name)
	return r.VA()
}

// Backend sets whether the volume is on a node ID, as a call that lands late does.
func (r *AttachRig) Backend(nodeID string, published bool) {
	delete(r.published, nodeID)
	if published {
		r.published[nodeID] = true
	}
}

// Register gives the node another ID.
func (r *AttachRig) Register(nodeID string) {
	entry := storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: nodeID}
	csiNodes := r.Admin.StorageV1().CSINodes()
	fixture.Must(csinode.Register(r.T.Context(), csiNodes, r.Admin.CoreV1().Nodes(), r.Volume, entry))
}

// frozenAt returns an attacher whose cache has stopped at va.
func (r *AttachRig) frozenAt(va *storagev1.VolumeAttachment) *attach.Attacher {
	a := r.Attacher()
	a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { return va, nil }
	return a
}

// earlierIDs returns the other node IDs that the VolumeAttachment records a publish to.
func (r *AttachRig) earlierIDs() []string {
	_, earlier := attach.RecordedPublish(r.VA())
	return earlier
}
