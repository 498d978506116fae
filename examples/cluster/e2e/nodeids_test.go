package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

func TestTheLedgerKnowsAMachineUnderANewNodeID(t *testing.T) {
	t.Parallel()
	s := startPlane(t).withVolumes(1)
	driver := s.runReplica(program(t, "driver"), 0, "--resync=1s")
	attacher := s.run("attacher", append(quick, s.socket(0), "--reconcile-sync=200ms")...)
	name := s.attach("v0", "a")
	fixture.Patch(s.admin.CoreV1().Nodes(), "a", useVolumes("v0"), "status")

	// The node plugin is upgraded. ListVolumes lacks its new ID, so the attacher publishes to that.
	s.register("a", "a/m1@zone")
	eventually(t, "a publish to the new ID", func() bool {
		va := s.attachment("v0", "a")
		return attach.StateOf(va) == attach.Attached && attach.RecordedNodeID(va) == "a/m1@zone"
	})

	// The VolumeAttachment vanishes. The Node still speaks for the claim's machine.
	attacher.kill()
	fixture.Remove(s.admin.StorageV1().VolumeAttachments(), name)
	eventually(t, "the check", func() bool { return len(driver.logged("in use on its node")) > 0 })
	assert.Zero(t, s.array.Calls(backend.Unpublish))
}

func TestAPodOnANewMachineDoesNotKeepTheClaimOfTheOldOne(t *testing.T) {
	t.Parallel()
	s := startPlane(t).withVolumes(1)
	s.runReplica(program(t, "driver"), 0, "--resync=1s")
	attacher := s.run("attacher", append(quick, s.socket(0))...)
	name := s.attach("v0", "a")

	// The kubelet lists the volume throughout: first as mounted, and then for a Pod that waits.
	fixture.Patch(s.admin.CoreV1().Nodes(), "a", useVolumes("v0"), "status")

	// An operator removes the VolumeAttachment, and another machine takes the Node's name.
	attacher.kill()
	fixture.Remove(s.admin.StorageV1().VolumeAttachments(), name)
	s.register("a", "a/m2")

	s.run("attacher", append(quick, s.socket(0))...)
	s.attach("v0", "a")
	assert.Equal(t, []string{"a/m2"}, s.array.Volume("v0").NodeIDs)
}
