package e2e

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// dial connects to a replica of the driver.
func (s *site) dial(replica int) *grpc.ClientConn {
	target := fmt.Sprint("unix://", s.dir, "/csi", replica)
	conn := fixture.Must(grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials())))
	s.t.Cleanup(func() { require.NoError(s.t, conn.Close()) })
	return conn
}

func probe(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := csi.NewIdentityClient(conn).Probe(ctx, &csi.ProbeRequest{})
	return err
}

// nodePlugin stands in for the node plugin that the example lacks. The controller tests ask it for a
// node ID, and tidy up through it.
type nodePlugin struct{ csi.UnimplementedNodeServer }

func (nodePlugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "a/m1"}, nil
}

func (nodePlugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (nodePlugin) NodeUnpublishVolume(context.Context, *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func TestTheDriverPassesCSISanity(t *testing.T) {
	s := startPlane(t).newSite(t)
	s.array.Nodes = []string{"a/m1"}
	s.runReplica(program(t, "driver"), 0)
	conn := s.dial(0)
	eventually(t, "the driver", func() bool { return probe(t.Context(), conn) == nil })

	node := grpc.NewServer()
	csi.RegisterNodeServer(node, nodePlugin{})
	listener := fixture.Must(net.Listen("unix", s.dir+"/node"))
	background(t, func(context.Context) { _ = node.Serve(listener) }) // it ends with Stop
	t.Cleanup(node.Stop)

	config := sanity.NewTestConfig()
	config.Address, config.ControllerAddress = s.dir+"/node", s.dir+"/csi0"
	config.TargetPath, config.StagingPath = s.dir+"/target", s.dir+"/staging"
	config.TestVolumeMutableParameters = map[string]string{"tier": "gold"}
	defer sanity.GinkgoTest(&config).Finalize()
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.FocusStrings, suite.SkipStrings = []string{"Controller"}, []string{"GroupController"}
	suite.RandomSeed = 1
	reporter.NoColor = true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	assert.NotZero(t, s.array.Calls(backend.Publish))
	for record := range s.claimStore().List(t.Context()) {
		t.Errorf("claims are left: %+v", record)
	}
}
