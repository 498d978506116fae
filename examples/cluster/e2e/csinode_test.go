package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

func TestCSINodeHazards(t *testing.T) {
	t.Parallel()
	var flags []string
	if !isOld(t) {
		flags = []string{"feature-gates=MutableCSINodeAllocatableCount=true"}
	}
	p := startPlane(t, flags...)
	hazards.CSINode(t, func(name string) hazards.Cluster { return p.cluster(p.asNode(name)) })

	t.Run("N8: only the attach limit changes", func(t *testing.T) {
		fixture.Node(p.admin, "n8")
		kubelet := p.asNode("n8")
		register := func(limit int32) {
			entry := storagev1.CSINodeDriver{Name: fixture.Driver, NodeID: "m1", TopologyKeys: []string{"zone"}}
			entry.Allocatable = &storagev1.VolumeNodeResources{Count: &limit}
			csiNodes, nodes := kubelet.StorageV1().CSINodes(), kubelet.CoreV1().Nodes()
			fixture.Must(csinode.Register(t.Context(), csiNodes, nodes, "n8", entry))
		}
		register(39)
		events := follow(t, p.admin.StorageV1().CSINodes())
		defer events.Stop()
		register(25)
		if p.old { // which lets no entry change
			assert.Empty(t, nextEntries(events))
		}
		entries := nextEntries(events)
		require.Len(t, entries, 1)
		assert.Equal(t, ptr.To[int32](25), entries[0].Allocatable.Count)
	})
}

func nextEntries(events watch.Interface) []storagev1.CSINodeDriver {
	return (<-events.ResultChan()).Object.(*storagev1.CSINode).Spec.Drivers
}

// N9, which registrationRace has with a real kubelet. Here the test registers a driver when a new socket appears.
func TestTheManualsNodePlugin(t *testing.T) {
	t.Parallel()
	path := fromTheManual(t, manual("driver"), "## On the node", "Offer:", "Interval: 200e6, Offer:")
	p := startPlane(t)
	csiNodes := p.admin.StorageV1().CSINodes()
	p.grant("plugin", "get,create,delete csinodes", "get nodes")
	kubeconfig, socket := filepath.Join(p.dir, "plugin.kubeconfig"), filepath.Join(p.dir, "reg.sock")
	newProxy(t, p.configAs("plugin"), kubeconfig)

	var known os.FileInfo
	addEntry := func(driver string) error {
		patch := []byte(`{"spec":{"drivers":[{"name":"` + driver + `","nodeID":"m1"}]}}`)
		_, err := csiNodes.Patch(t.Context(), "a", types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	registerNewSocket := func() {
		info, err := os.Stat(socket)
		if err != nil || known != nil && info.ModTime().Equal(known.ModTime()) {
			return
		}
		conn := fixture.Must(grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
		defer func() { require.NoError(t, conn.Close()) }()
		plugin, err := registration.NewRegistrationClient(conn).GetInfo(t.Context(), &registration.InfoRequest{})
		if err == nil && plugin.GetType() == registration.CSIPlugin && addEntry(plugin.GetName()) == nil {
			known = info
		}
	}
	registered := func() bool {
		registerNewSocket()
		csiNode, node := fixture.Get(csiNodes, "a"), fixture.Get(p.admin.CoreV1().Nodes(), "a")
		return csinode.OwnedBy(csiNode, node) && len(csiNode.Spec.Drivers) == 1
	}

	fixture.Node(p.admin, "a")
	plugin := p.start(t, "env", "KUBECONFIG="+kubeconfig, "NODE_NAME=a", "REGISTRATION_SOCKET="+socket, path)
	eventually(t, "the first registration", registered)

	// The Node is deleted and its kubelet restarts, while the garbage collector is behind.
	require.NoError(t, addEntry("other.example.com"))
	fixture.Delete(p.admin.CoreV1().Nodes(), "a")
	fixture.Node(p.admin, "a")
	eventually(t, "a registration on a CSINode of the new Node", registered)
	assert.NotEmpty(t, plugin.logged("must register again", "other.example.com"))

	// The garbage collector gets there first.
	fixture.Delete(csiNodes, "a")
	eventually(t, "a registration on a new CSINode", registered)
}
