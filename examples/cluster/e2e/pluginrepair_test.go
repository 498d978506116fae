package e2e

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// repairAfter runs repair, calls meanwhile once it has asked, and then agrees.
func (c *console) repairAfter(meanwhile func(), args ...string) reply {
	var stdout bytes.Buffer
	cmd := c.command(append([]string{"repair", "--older-than=0"}, args...)...)
	cmd.Stdout = &stdout
	stdin, stderr := fixture.Must(cmd.StdinPipe()), fixture.Must(cmd.StderrPipe())
	require.NoError(c.t, cmd.Start())
	plan, err := bufio.NewReader(stderr).ReadString('?')
	require.NoError(c.t, err, plan)
	meanwhile()
	fixture.Must(io.WriteString(stdin, "yes\n"))
	_ = cmd.Wait() // ProcessState has the outcome
	return reply{code: cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: plan}
}

func TestThePluginRepairsOnlyWhatIsSafe(t *testing.T) {
	t.Parallel()
	p := startPlane(t)
	nodes, csiNodes := p.admin.CoreV1().Nodes(), p.admin.StorageV1().CSINodes()
	vas, pvs := p.admin.StorageV1().VolumeAttachments(), p.admin.CoreV1().PersistentVolumes()
	p.grant("repairer", "get,list,create,delete csinodes", "get,list nodes", "list configmaps",
		"get,list,patch persistentvolumes", "get,list,patch volumeattachments", "patch volumeattachments/status")
	c := p.newConsole(t, p.configAs("repairer"))
	held := func(pv string) bool { return len(fixture.Get(pvs, pv).Finalizers) > 1 } // beside pv-protection

	// These can be repaired.
	p.addNode("recreated")
	fixture.Delete(nodes, "recreated")
	node := fixture.Node(p.admin, "recreated")
	for _, name := range []string{"unused", "edited", "named", "mounted"} {
		fixture.Volume(p.admin, name, fixture.Finalizer)
		fixture.Delete(pvs, name)
	}
	// These must not be: the first works, and the others' disks may be attached.
	p.addNode("ownerless")
	ownerless := fixture.Patch(csiNodes, "ownerless", `{"metadata":{"ownerReferences":null}}`)
	fixture.Patch(nodes, "ownerless", useVolumes("mounted"), "status")
	fixture.Volume(p.admin, "v")
	p.setPhase("v", corev1.VolumeAvailable)
	fixture.Attachment(p.admin, "wanted", "v", "ownerless", fixture.Finalizer)
	fixture.Attachment(p.admin, "stuck", "v", "ownerless", fixture.Finalizer)
	fixture.Delete(vas, "stuck")

	// Without a yes, nothing is written.
	plan := c.run("", "repair", "--dry-run", "--yes")
	assert.Equal(t, 0, plan.code)
	assert.Equal(t, "CSINode recreated: Replace it with one that its Node owns. "+
		"Then restart the node plugin of disk.example.com on that node, to register again.\n"+
		"PersistentVolume edited: Remove the attacher's finalizer, so that its deletion can finish.\n"+
		"PersistentVolume named: Remove the attacher's finalizer, so that its deletion can finish.\n"+
		"PersistentVolume unused: Remove the attacher's finalizer, so that its deletion can finish.\n", plan.stdout)
	assert.Equal(t, plan, c.run("", "repair", "--dry-run=client", "--yes"))
	assert.Equal(t, plan, c.run("", "repair", "--dry-run=server", "--yes"))
	assert.Equal(t, 1, c.run("n\n", "repair").code)
	assert.Equal(t, 1, c.run("", "repair").code)
	assert.Contains(t, c.run("", "repair", "--yes", "--older-than=1h").stdout, "nothing that can be repaired")
	for target, want := range map[string]string{
		"csinode/ownerless": "No Node owns it",
		"pv/mounted":        "Keep the finalizer",
		"pv/v":              "it has no finding",
		"pv/none":           "it does not exist",
		"va/stuck":          "pass --backend-detached",
	} {
		result := c.run("", "repair", "--yes", "pv/unused", target)
		assert.Equal(t, 2, result.code, target)
		assert.Contains(t, result.stderr, want)
	}
	assert.Contains(t, c.run("", "repair", "--yes", "va/wanted", "--backend-detached").stderr, "not being deleted")
	requests := c.taken()
	delete(requests, http.MethodGet)
	assert.Empty(t, requests)

	// What changes while it asks is left alone.
	result := c.repairAfter(func() {
		fixture.Touch(csiNodes, fixture.Get(csiNodes, "recreated"))
		fixture.Touch(pvs, fixture.Get(pvs, "edited"))
		fixture.Attachment(p.admin, "new", "named", "ownerless")
	})
	assert.Equal(t, 1, result.code)
	assert.Equal(t, "CSINode recreated: left alone. It has changed since the plan was made, so check it again.\n"+
		"PersistentVolume edited: left alone. It has changed since the plan was made, so check it again.\n"+
		"PersistentVolume named: left alone. A VolumeAttachment now names it.\n"+
		"PersistentVolume unused: done.\n", result.stdout)
	assert.False(t, csinode.OwnedBy(fixture.Get(csiNodes, "recreated"), node))
	assert.True(t, held("edited"))
	assert.True(t, held("named"))
	assert.False(t, held("unused"))

	// A second run repairs the rest, and still leaves what is not safe.
	assert.Equal(t, 0, c.run("y\n", "repair").code)
	assert.True(t, csinode.OwnedBy(fixture.Get(csiNodes, "recreated"), node))
	assert.False(t, held("edited"))
	assert.True(t, held("mounted"))
	assert.Equal(t, ownerless, fixture.Get(csiNodes, "ownerless"))
	assert.NotNil(t, fixture.Get(vas, "stuck"))

	// The operator's statement is about the object that was shown, not its successor.
	result = c.repairAfter(func() {
		fixture.Remove(vas, "stuck")
		fixture.Attachment(p.admin, "stuck", "v", "ownerless", fixture.Finalizer)
		fixture.Delete(vas, "stuck")
	}, "va/stuck", "--backend-detached")
	assert.Contains(t, result.stderr, `You state that the storage system has detached "v" on "ownerless/m1".`)
	assert.Contains(t, result.stdout, "left alone")
	assert.NotNil(t, fixture.Get(vas, "stuck"))

	result = c.run("", "repair", "va/stuck", "--backend-detached", "--yes", "-o", "yaml")
	assert.Equal(t, 0, result.code, result.stderr)
	assert.Contains(t, result.stdout, "outcome: done")
	assert.Nil(t, fixture.Get(vas, "stuck"))
}
