package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

const firstRelease = "b93727a"

// firstDriver builds the first release's driver and library from the git history. It takes today's
// versions of other modules, which are compiled already.
func firstDriver(t *testing.T) string {
	dir := t.TempDir()
	for _, command := range [][]string{
		{"git", "-C", "../../..", "archive", "--output", dir + "/source.tar", firstRelease},
		{"tar", "-x", "-C", dir, "-f", dir + "/source.tar"},
	} {
		output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "this test needs the git history: %s", output)
	}
	module := filepath.Join(dir, "examples", "cluster")
	for _, name := range []string{"go.mod", "go.sum"} {
		require.NoError(t, os.WriteFile(filepath.Join(module, name), fixture.Must(os.ReadFile("../"+name)), 0o600))
	}
	require.NoError(t, buildIn(module, dir+"/driver", "driver"))
	return dir + "/driver"
}

func TestARollingUpgradeAndARollback(t *testing.T) {
	t.Parallel()
	first, s := firstDriver(t), startPlane(t).withVolumes(5)
	vas := s.admin.StorageV1().VolumeAttachments()
	s.grant(s.account("driver").Impersonate.UserName, "list,watch volumeattachments") // as the first release did
	var attacher *process
	serveFrom := func(replica int) {
		attacher = s.run("attacher", append(quick, s.socket(replica), "--follow-ups=")...)
	}
	republish := func(volume string) {
		fixture.Patch(vas, s.attachment(volume, "a").Name, `{"status":{"attached":false}}`, "status")
		eventually(t, "the publish", func() bool {
			return attach.StateOf(s.attachment(volume, "a")) == attach.Attached
		})
	}
	// stopHalfWay makes a volume's release fail, and then has its VolumeAttachment vanish.
	stopHalfWay := func(volume string, driver *process) {
		s.array.SetHook(func(call backend.Call, apply func()) error {
			if call.Op == backend.Unpublish {
				return status.Error(codes.Unavailable, "down")
			}
			apply()
			return nil
		})
		name := s.attachment(volume, "a").Name
		fixture.Delete(vas, name)
		eventually(t, "the checkpoint", func() bool { return s.claimsOn(volume)[0].Checkpoint == claims.NodeDetached })
		attacher.kill()
		driver.kill()
		fixture.Remove(vas, name)
		s.array.SetHook(nil)
	}
	awaitRelease := func(volume string) {
		eventually(t, "the release of "+volume, func() bool { return len(s.claimsOn(volume)) == 0 })
		require.Empty(t, s.array.Volume(volume).NodeIDs)
	}

	// The first release attaches three volumes.
	old := s.runReplica(first, 0)
	serveFrom(0)
	for _, volume := range []string{"v0", "v1", "v2"} {
		s.attach(volume, "a")
	}
	eventually(t, "the old leader", func() bool { return s.leads(old, "claims") })

	// A new replica serves while the old one leads, and each reads what the other writes.
	upgraded := s.runReplica(program(t, "driver"), 1, "--timeout=3s")
	attacher.kill()
	serveFrom(1)
	republish("v0")
	s.attach("v3", "a")
	s.attach("v4", "a")
	s.detach("v1", "a")
	awaitRelease("v1")

	// The old replica goes in the middle of a release, which the new one finishes.
	attacher.kill()
	serveFrom(0)
	stopHalfWay("v2", old)
	awaitRelease("v2")

	// The rollback comes in the middle of a release too.
	serveFrom(1)
	stopHalfWay("v4", upgraded)
	restored := s.runReplica(first, 0)
	serveFrom(0)
	awaitRelease("v4")
	for _, volume := range []string{"v0", "v3"} {
		s.awaitPublished(volume, "a/m1")
		republish(volume)
		s.detach(volume, "a")
		awaitRelease(volume)
	}
	for _, proc := range []*process{old, upgraded, restored} {
		assert.Empty(t, proc.logged("cannot be read"))
	}
}
