package hazards

import (
	"context"
	"fmt"
	"testing"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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
		shows(t, "the resourceVersion", r.live().ResourceVersion, before)

		keys := []string{"zone", "region"}
		r.register(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m1", TopologyKeys: keys})
		r.expect("[disk.example.com m1 [region zone] 39]")
		r.register(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"}) // another node ID keeps nothing
		r.expect("[disk.example.com m2 [] none]")
	})
	run("KeepRegistered restores the kubelet's entry", func(t *testing.T, r nodeRig) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		// One step follows each pass of KeepRegistered.
		steps := []func(){
			func() {
				r.expect("[disk.example.com m1 [rack zone] 39]")
				r.kubeletWrites(entry(25, "rack", "zone"))
			},
			func() { fixture.Delete(r.Admin.StorageV1().CSINodes(), r.name) },
			cancel,
		}
		_ = csinode.KeepRegistered(ctx, r.csiNodes, r.Subject.CoreV1().Nodes(), r.name, entry(64), time.Millisecond,
			func(_ csinode.Result, err error) {
				ok(t, err)
				steps[0]()
				steps = steps[1:]
			})
		r.expect("[disk.example.com m1 [rack zone] 25]")
	})
	run("another driver's entry has a field that the client does not know", func(t *testing.T, r nodeRig) {
		r.csiNodes = withoutAllocatable{r.csiNodes}
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m1"})
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
		r.expect("[disk.example.com m1 [rack zone] 39 ours m2 [] none]")
		ok(t, csinode.Unregister(t.Context(), r.csiNodes, r.name, "ours", "m2"))
		r.expect("[disk.example.com m1 [rack zone] 39]")
	})
	run("a replaced CSINode keeps the list of migrated plugins", func(t *testing.T, r nodeRig) {
		const migrated = "storage.alpha.kubernetes.io/migrated-plugins"
		const annotate = `{"metadata":{"annotations":{"` + migrated + `":"kubernetes.io/aws-ebs","other":"x"}}}`
		fixture.Patch(r.Admin.StorageV1().CSINodes(), r.name, annotate)
		fixture.Delete(r.Admin.CoreV1().Nodes(), r.name)
		fixture.Node(r.Admin, r.name) // the CSINode now belongs to an earlier Node
		r.register(storagev1.CSINodeDriver{Name: "ours", NodeID: "m2"})
		shows(t, "the annotations", r.live().Annotations, "map["+migrated+":kubernetes.io/aws-ebs]")
	})
	run("an entry is written only on the CSINode that was read", func(_ *testing.T, r nodeRig) {
		meanwhile := func() { r.kubeletWrites(storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m2"}) }
		r.csiNodes = beforePatch{RegisterClient: r.csiNodes, hook: &meanwhile}
		ok(r.t, csinode.Unregister(r.t.Context(), r.csiNodes, r.name, fixture.Driver, "m1"))
		r.expect("[disk.example.com m2 [] none]")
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

// kubeletWrites makes e the only entry.
func (r nodeRig) kubeletWrites(e storagev1.CSINodeDriver) {
	csiNodes := r.Admin.StorageV1().CSINodes()
	csiNode := fixture.Patch(csiNodes, r.name, `{"spec":{"drivers":[]}}`)
	csiNode.Spec.Drivers = []storagev1.CSINodeDriver{e}
	fixture.Must(csiNodes.Update(r.t.Context(), csiNode, metav1.UpdateOptions{}))
}

func (r nodeRig) register(e storagev1.CSINodeDriver) {
	r.t.Helper()
	ok(r.t, fixture.ErrorOf(csinode.Register(r.t.Context(), r.csiNodes, r.Subject.CoreV1().Nodes(), r.name, e)))
}

// expect checks the name, node ID, topology keys and volume limit of each entry.
func (r nodeRig) expect(want string) {
	r.t.Helper()
	var entries []string
	for _, e := range r.live().Spec.Drivers {
		limit := "none"
		if e.Allocatable != nil {
			limit = fmt.Sprint(*e.Allocatable.Count)
		}
		entries = append(entries, fmt.Sprintf("%s %s %v %s", e.Name, e.NodeID, e.TopologyKeys, limit))
	}
	shows(r.t, "the entries", entries, want)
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
