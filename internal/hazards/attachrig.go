package hazards

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedstoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/fixture"
)

// An AttachRig is a node with the ID "m1", a volume, its new VolumeAttachment, and a backend.
type AttachRig struct {
	Cluster
	T *testing.T
	// Volume is the name of the node and of the volume, and Name that of the VolumeAttachment.
	Volume, Name string
	VAs          typedstoragev1.VolumeAttachmentInterface
	PVs          typedcorev1.PersistentVolumeInterface

	// Calls is what the driver was asked, and Err what it answers after it has done it.
	Calls []string
	Err   error
	// DuringCall runs once, before the next call takes effect.
	DuringCall func()
	published  map[string]bool
}

// NewAttachRig creates the objects.
func NewAttachRig(t *testing.T, c Cluster) *AttachRig {
	name := nameFor(t)
	r := &AttachRig{
		Cluster: c, T: t, Volume: name, Name: attach.Name(fixture.Driver, name, name), published: map[string]bool{},
		VAs: c.Admin.StorageV1().VolumeAttachments(), PVs: c.Admin.CoreV1().PersistentVolumes(),
	}
	fixture.CSINode(c.Admin, fixture.Node(c.Admin, name), "m1")
	fixture.Volume(c.Admin, name)
	r.create()
	return r
}

// Attacher returns a new process whose caches are up to date.
func (r *AttachRig) Attacher() *attach.Attacher {
	ctx, admin := r.T.Context(), r.Admin.StorageV1()
	call := func(verb, nodeID string) {
		r.Calls = append(r.Calls, verb+" "+nodeID)
		once(&r.DuringCall)
	}
	return &attach.Attacher{
		Driver: fixture.Driver, Timeout: time.Minute,
		Attachments: r.Subject.StorageV1().VolumeAttachments(), Volumes: r.Subject.CoreV1().PersistentVolumes(),
		CachedAttachment: fixture.Live(ctx, r.VAs), CachedVolume: fixture.Live(ctx, r.PVs), CachedCSINode: fixture.Live(ctx, admin.CSINodes()),
		Publish: func(_ context.Context, _ *corev1.PersistentVolumeSpec, nodeID string) (map[string]string, error) {
			call("publish", nodeID)
			r.published[nodeID] = true
			return map[string]string{"device": nodeID}, r.Err
		},
		Unpublish: func(_ context.Context, _ *corev1.CSIPersistentVolumeSource, nodeID string) error {
			call("unpublish", nodeID)
			delete(r.published, nodeID)
			return r.Err
		},
	}
}

// VA returns the live VolumeAttachment, or nil.
func (r *AttachRig) VA() *storagev1.VolumeAttachment { return fixture.Get(r.VAs, r.Name) }

// Sync syncs the VolumeAttachment, which must succeed.
func (r *AttachRig) Sync(a *attach.Attacher) {
	r.T.Helper()
	ok(r.T, a.Sync(r.T.Context(), r.Name))
}

// Expect checks the calls so far and where the backend has the volume.
func (r *AttachRig) Expect(calls, published string) {
	r.T.Helper()
	shows(r.T, "calls", r.Calls, calls)
	shows(r.T, "published to", slices.Sorted(maps.Keys(r.published)), published)
}

func (r *AttachRig) create() { fixture.Attachment(r.Admin, r.Name, r.Volume, r.Volume) }

// terminating attaches the volume, deletes the VolumeAttachment and returns it.
func (r *AttachRig) terminating() *storagev1.VolumeAttachment {
	r.Sync(r.Attacher())
	fixture.Delete(r.VAs, r.Name)
	return r.VA()
}

func (r *AttachRig) replaceMachine() {
	entry := storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"}
	fixture.Must(csinode.Register(r.T.Context(), r.Admin.StorageV1().CSINodes(), r.Admin.CoreV1().Nodes(), r.Volume, entry))
}

// frozenAt returns an attacher whose cache has stopped at va.
func (r *AttachRig) frozenAt(va *storagev1.VolumeAttachment) *attach.Attacher {
	a := r.Attacher()
	a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { return va, nil }
	return a
}
