package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// fromTheManual builds the first program under a heading of a page. edits are pairs of old and new text.
func fromTheManual(t testing.TB, page []byte, heading string, edits ...string) (path string) {
	_, section, _ := strings.Cut(string(page), heading)
	_, block, _ := strings.Cut(section, "```go\n")
	source, _, _ := strings.Cut(block, "```")
	source = strings.NewReplacer(append(edits, "try.example.com", fixture.Driver)...).Replace(source)
	path = filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.WriteFile(path+".go", []byte(source), 0o600))
	output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, path+".go").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

func manual(page string) []byte { return fixture.Must(os.ReadFile("../../../docs/" + page + ".md")) }

func lastRelease() string {
	releases := strings.Fields(string(fixture.Must(os.ReadFile("../../../.ci/releases"))))
	return releases[len(releases)-1]
}

func TestTheManualsAttacher(t *testing.T) {
	t.Parallel()
	path := fromTheManual(t, manual("attacher"), "# Run")
	s := startPlane(t).withVolumes(1)
	s.run("driver")
	kubeconfig := filepath.Join(s.dir, "manual.kubeconfig")
	newProxy(t, s.account("attacher"), kubeconfig)
	attacher := s.start(t, "env", "KUBECONFIG="+kubeconfig, "CSI_SOCKET="+s.dir+"/csi", "POD_NAMESPACE=default", path)
	s.attach("v0", "a")
	assert.Equal(t, []string{"a/m1"}, s.array.Volume("v0").NodeIDs)
	assert.True(t, s.leads(attacher, "external-attacher-leader"))
	s.detach("v0", "a")
	assert.Empty(t, s.array.Volume("v0").NodeIDs)

	attacher.signal(syscall.SIGTERM)
	<-attacher.exited
	assert.Zero(t, attacher.ProcessState.ExitCode())
}

// The role is that of an external-resizer from before VolumeAttributesClasses.
func TestTheManualsResizer(t *testing.T) {
	t.Parallel()
	path := fromTheManual(t, manual("resizer"), "# Run")
	s := startPlane(t).newSite(t)
	fixture.BoundPVC(s.admin, "v0")
	s.run("driver")
	s.grant("old-resizer", "get,list,watch persistentvolumeclaims", "patch persistentvolumeclaims/status",
		"get,list,watch,patch persistentvolumes", "list,watch pods", "create,patch events", "get,create,update leases")
	kubeconfig := filepath.Join(s.dir, "manual.kubeconfig")
	newProxy(t, s.configAs("old-resizer"), kubeconfig)
	resizer := s.start(t, "env", "KUBECONFIG="+kubeconfig, "CSI_SOCKET="+s.dir+"/csi", "POD_NAMESPACE=default", path)
	s.expand("v0", "2Gi")
	assert.EqualValues(t, 2<<30, s.array.Volume("v0").Size)
	assert.True(t, s.leads(resizer, "external-resizer"))
	assert.Len(t, resizer.logged("Volume modification is off", "may not list"), 1)

	resizer.signal(syscall.SIGTERM)
	<-resizer.exited
	assert.Zero(t, resizer.ProcessState.ExitCode())
}

// A manualDriver is a process of the manual's controller plugin, whose backend only logs.
type manualDriver struct {
	*process
	t      *testing.T
	client csi.ControllerClient
}

func (s *site) runManualDriver(t *testing.T, path string, replica int) manualDriver {
	kubeconfig := filepath.Join(s.dir, fmt.Sprint("manual", replica, ".kubeconfig"))
	newProxy(t, s.account("driver"), kubeconfig)
	socket := fmt.Sprint("CSI_SOCKET=", s.dir, "/csi", replica)
	proc := s.start(t, "env", "KUBECONFIG="+kubeconfig, socket, "NAMESPACE=default", path)
	conn := s.dial(replica)
	eventually(t, "the driver", func() bool { return status.Code(probe(t.Context(), conn)) == codes.Unimplemented })
	return manualDriver{process: proc, t: t, client: csi.NewControllerClient(conn)}
}

func (d manualDriver) publish(volume, nodeID string) codes.Code {
	_, err := d.client.ControllerPublishVolume(d.t.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: volume,
		NodeId:   nodeID,
		VolumeCapability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		},
	})
	return status.Code(err)
}

func (d manualDriver) unpublish(volume, nodeID string) codes.Code {
	request := &csi.ControllerUnpublishVolumeRequest{VolumeId: volume, NodeId: nodeID}
	return status.Code(fixture.ErrorOf(d.client.ControllerUnpublishVolume(d.t.Context(), request)))
}

func TestTheManualsDriver(t *testing.T) {
	t.Parallel()
	s := startPlane(t).withVolumes(0)
	s.addNode("b")
	d := s.runManualDriver(t, fromTheManual(t, manual("ledger"), "# Serve"), 0)
	vas := s.admin.StorageV1().VolumeAttachments()
	attached := func(volume string) (name string) {
		name = s.ask(volume, "a")
		require.Equal(t, codes.OK, d.publish(volume, "a/m1"))
		fixture.Patch(vas, name, `{"status":{"attached":true}}`, "status")
		s.ask(volume, "b")
		return name
	}

	// An unpublish has waited in the socket of a frozen driver, and the volume is wanted again.
	attached("wanted")
	assert.Equal(t, codes.Aborted, d.unpublish("wanted", "a/m1"))
	assert.Empty(t, d.logged("detach wanted"))

	// C26: an operator removes the VolumeAttachment.
	name := attached("by-hand")
	assert.Equal(t, codes.FailedPrecondition, d.publish("by-hand", "b/m1"))
	fixture.Remove(vas, name)
	eventually(t, "the next node", func() bool { return d.publish("by-hand", "b/m1") == codes.OK })
	assert.Len(t, d.logged("detach by-hand from a/m1"), 1)

	// C24: someone deletes the record.
	attached("lost")
	eventually(t, "the driver's cache", func() bool { // until it shows the VolumeAttachment as attached
		record := fixture.Must(s.claimStore().Get(t.Context(), "lost"))
		_, err := s.claimStore().Put(t.Context(), claims.Record{Volume: "lost", Version: record.Version})
		return err == nil && d.publish("lost", "b/m1") == codes.FailedPrecondition
	})
	assert.Equal(t, codes.OK, d.publish("lost", "a/m1"))

	// C30: the Node is made again, and does not list its volumes yet.
	name = attached("mounted")
	fixture.Delete(s.admin.CoreV1().Nodes(), "a")
	fixture.Remove(vas, name)
	assert.Equal(t, codes.FailedPrecondition, d.publish("mounted", "b/m1"))
	fixture.Node(s.admin, "a")
	assert.Equal(t, codes.FailedPrecondition, d.publish("mounted", "b/m1"))
	assert.Empty(t, d.logged("detach mounted"))
	s.ageNode("a")
	eventually(t, "the next node", func() bool { return d.publish("mounted", "b/m1") == codes.OK })

	// C27: the node ID is renamed between the publish and the unpublish.
	name = attached("renamed")
	s.register("a", "a/m1@zone")
	fixture.Patch(vas, name, fmt.Sprintf(`{"metadata":{"finalizers":[%q]}}`, fixture.Finalizer))
	fixture.Delete(vas, name)
	eventually(t, "the unpublish", func() bool {
		return d.unpublish("renamed", "a/m1@zone") == codes.OK && len(s.claimsOn("renamed")) == 0
	})
	fixture.Remove(vas, name)
	assert.Equal(t, codes.OK, d.publish("renamed", "b/m1"))
}

// The released manual's driver, built on today's library, shares a store with today's.
func TestTheReleasedManualsDriver(t *testing.T) {
	t.Parallel()
	s := startPlane(t).withVolumes(0)
	s.addNode("b")
	released := fixture.Must(exec.Command("git", "show", lastRelease()+":docs/using.md").Output())
	old := s.runManualDriver(t, fromTheManual(t, released, "## In the controller plugin"), 0)
	name := s.ask("v", "a")
	require.Equal(t, codes.OK, old.publish("v", "a/m1"))
	old.kill()

	d := s.runManualDriver(t, fromTheManual(t, manual("ledger"), "# Serve"), 1)
	eventually(t, "the claim's holder", func() bool { return s.claimsOn("v")[0].Holder.Name == name })
	fixture.Remove(s.admin.StorageV1().VolumeAttachments(), name)
	s.ask("v", "b")
	eventually(t, "the next node", func() bool { return d.publish("v", "b/m1") == codes.OK })
}
