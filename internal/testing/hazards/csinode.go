package hazards

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// CSINode plays a driver that shares a CSINode with the kubelet. asNode returns a kubelet's view of the cluster.
func CSINode(t *testing.T, asNode func(name string) Cluster) {
	run := func(name string, play func(*testing.T, nodeRig)) {
		t.Run(name, func(t *testing.T) {
			c := asNode(nameFor(t))
			r := nodeRig{Cluster: c, t: t, name: nameFor(t), csiNodes: c.Subject.StorageV1().CSINodes()}
			fixture.CSINode(c.Admin, fixture.Node(c.Admin, r.name), "m1")
			r.kubeletWrites(entry(39, "rack", "zone"))
			play(t, r)
		})
	}

	run("Register keeps what the caller does not give", func(t *testing.T, r nodeRig) {
		before := r.live().ResourceVersion
		r.register(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m1"})
		r.register(entry(39, "zone", "rack"))
		equal(t, "the resourceVersion", r.live().ResourceVersion, before)

		keys := []string{"zone", "region"}
		r.register(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m1", TopologyKeys: keys})
		r.expect(entry(39, "region", "zone"))
		r.register(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"}) // another node ID keeps nothing
		r.expect(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"})
	})
	run("Register changes only the attach limit", func(_ *testing.T, r nodeRig) {
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m1"})
		r.register(entry(25))
		equal(r.t, "the limit", *r.entry().Allocatable.Count, 25)
		equal(r.t, "the topology keys", r.entry().TopologyKeys, []string{"rack", "zone"})
		equal(r.t, "the drivers", len(r.live().Spec.Drivers), 2)
	})
	deleteCSINode := func(r nodeRig) { fixture.Delete(r.Admin.StorageV1().CSINodes(), r.name) }
	run("KeepRegistered restores the kubelet's entry", func(t *testing.T, r nodeRig) {
		r.keepRegistered(entry(64),
			func(err error) {
				ok(t, err)
				r.expect(entry(39, "rack", "zone"))
				r.kubeletWrites(entry(25, "rack", "zone"))
			},
			func(err error) {
				ok(t, err)
				deleteCSINode(r)
			},
			func(err error) {
				ok(t, err)
				r.expect(entry(25, "rack", "zone"))
				r.kubeletWrites() // the plugin has stopped
			},
			func(err error) { fails(t, err, saying("the kubelet has removed")) },
		)
		equal(t, "the entries", r.live().Spec.Drivers, nil)
	})
	run("KeepRegistered leaves the kubelet's node ID", func(t *testing.T, r nodeRig) {
		r.keepRegistered(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"},
			func(err error) { fails(t, err, saying(`the node ID "m1", not "m2"`)) })
		r.expect(entry(39, "rack", "zone"))
	})
	run("but replaces another program's", func(t *testing.T, r nodeRig) {
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m1"})
		r.keepRegistered(storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"}, func(err error) { ok(t, err) })
		r.expect(entry(39, "rack", "zone"), storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
	})
	run("KeepRegistered leaves out what the kubelet has removed", func(t *testing.T, r nodeRig) {
		r.keepRegistered(entry(39),
			func(err error) {
				ok(t, err)
				r.kubeletWrites()
			},
			func(err error) {
				fails(t, err, saying("the kubelet has removed"))
				deleteCSINode(r)
			},
			func(err error) {
				fails(t, err, saying("the kubelet has removed"))
				equal(t, "the entries", r.live().Spec.Drivers, nil)
				r.kubeletWrites(entry(39))
			},
			func(err error) { ok(t, err) },
		)
	})
	run("another driver's entry has a field that the client does not know", func(t *testing.T, r nodeRig) {
		r.csiNodes = withoutAllocatable{r.csiNodes}
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m1"})
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
		r.expect(entry(39, "rack", "zone"), storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
		ok(t, csinode.Unregister(t.Context(), r.csiNodes, r.name, "ours", "m2"))
		r.expect(entry(39, "rack", "zone"))
	})
	run("a replaced CSINode keeps the list of migrated plugins", func(t *testing.T, r nodeRig) {
		const migrated = "storage.alpha.kubernetes.io/migrated-plugins"
		const annotate = `{"metadata":{"annotations":{"` + migrated + `":"kubernetes.io/aws-ebs","other":"x"}}}`
		fixture.Patch(r.Admin.StorageV1().CSINodes(), r.name, annotate)
		fixture.Delete(r.Admin.CoreV1().Nodes(), r.name)
		fixture.Node(r.Admin, r.name) // the CSINode now belongs to an earlier Node
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
		equal(t, "the annotations", r.live().Annotations, map[string]string{migrated: "kubernetes.io/aws-ebs"})
	})
	run("an entry is written only on the CSINode that was read", func(_ *testing.T, r nodeRig) {
		meanwhile := func() { r.kubeletWrites(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"}) }
		r.csiNodes = beforePatch{RegisterClient: r.csiNodes, hook: &meanwhile}
		ok(r.t, csinode.Unregister(r.t.Context(), r.csiNodes, r.name, fixture.Driver, "m1"))
		r.expect(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"})
	})
}

func entry(limit int32, topologyKeys ...string) storagev1.CSINodeDriver {
	return storagev1.CSINodeDriver{
		Name:         fixture.Driver,
		NodeID:       "m1",
		TopologyKeys: topologyKeys,
		Allocatable:  &storagev1.VolumeNodeResources{Count: ptr.To(limit)},
	}
}

// A nodeRig is a Node and its CSINode, on which the kubelet has registered the driver.
type nodeRig struct {
	Cluster
	t        *testing.T
	name     string
	csiNodes csinode.RegisterClient
}

func (r nodeRig) live() *storagev1.CSINode {
	return fixture.Get(r.Admin.StorageV1().CSINodes(), r.name)
}

func (r nodeRig) entry() storagev1.CSINodeDriver {
	entries := r.live().Spec.Drivers
	return entries[slices.IndexFunc(entries, func(e storagev1.CSINodeDriver) bool { return e.Name == fixture.Driver })]
}

// kubeletWrites replaces every entry, under the kubelet's name as a field manager.
func (r nodeRig) kubeletWrites(entries ...storagev1.CSINodeDriver) {
	csiNodes := r.Admin.StorageV1().CSINodes()
	csiNode := fixture.Patch(csiNodes, r.name, `{"spec":{"drivers":[]}}`)
	csiNode.Spec.Drivers = entries
	if _, isFake := r.Admin.(*fake.Clientset); isFake { // which does not track fields
		csiNode.ManagedFields = nil
		for _, e := range entries {
			fields := fmt.Appendf(nil, `{"f:spec":{"f:drivers":{"k:{\"name\":\"%s\"}":{}}}}`, e.Name)
			csiNode.ManagedFields = append(csiNode.ManagedFields, metav1.ManagedFieldsEntry{
				Manager:    "kubelet",
				Operation:  metav1.ManagedFieldsOperationUpdate,
				FieldsType: "FieldsV1",
				FieldsV1:   &metav1.FieldsV1{Raw: fields},
			})
		}
	}
	fixture.Must(csiNodes.Update(r.t.Context(), csiNode, metav1.UpdateOptions{FieldManager: "kubelet"}))
}

// keepRegistered runs KeepRegistered for one check before each step, which gets that check's error.
func (r nodeRig) keepRegistered(e storagev1.CSINodeDriver, steps ...func(error)) {
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	report := func(_ csinode.Result, err error) {
		steps[0](err)
		steps = steps[1:]
		if len(steps) == 0 {
			cancel()
		}
	}
	err := csinode.KeepRegistered(ctx, r.csiNodes, r.Subject.CoreV1().Nodes(), r.name, e, time.Millisecond, report)
	fails(r.t, err, wrapping(context.Canceled))
}

func (r nodeRig) register(e storagev1.CSINodeDriver) {
	r.t.Helper()
	ok(r.t, fixture.ErrorOf(csinode.Register(r.t.Context(), r.csiNodes, r.Subject.CoreV1().Nodes(), r.name, e)))
}

// expect checks all of the CSINode's entries.
func (r nodeRig) expect(want ...storagev1.CSINodeDriver) {
	r.t.Helper()
	equal(r.t, "the entries", r.live().Spec.Drivers, want)
}

// withoutAllocatable is a client from before that field existed.
type withoutAllocatable struct{ csinode.RegisterClient }

func dropAllocatable(csiNode *storagev1.CSINode, err error) (*storagev1.CSINode, error) {
	if err != nil {
		return nil, err
	}
	for i := range csiNode.Spec.Drivers {
		csiNode.Spec.Drivers[i].Allocatable = nil
	}
	return csiNode, nil
}

func (c withoutAllocatable) Get(ctx context.Context, name string, opts metav1.GetOptions) (*storagev1.CSINode, error) {
	return dropAllocatable(c.RegisterClient.Get(ctx, name, opts))
}

func (c withoutAllocatable) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (*storagev1.CSINode, error) {
	return dropAllocatable(c.RegisterClient.Patch(ctx, name, pt, data, opts, subresources...))
}

// beforePatch runs a hook once, before a patch is sent.
type beforePatch struct {
	csinode.RegisterClient
	hook *func()
}

func (c beforePatch) Patch(ctx context.Context, name string, pt types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (*storagev1.CSINode, error) {
	once(c.hook)
	return c.RegisterClient.Patch(ctx, name, pt, data, opts, subresources...)
}
