package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/csistate/csistate/internal/testing/fixture"
)

// A console runs kubectl csistate as one user, behind a proxy.
type console struct {
	*proxy
	t          testing.TB
	kubeconfig string
}

func (p *plane) newConsole(t testing.TB, config *rest.Config) *console {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	return &console{proxy: newProxy(t, config, kubeconfig), t: t, kubeconfig: kubeconfig}
}

// A reply is what a run of the plugin shows.
type reply struct {
	code           int
	stdout, stderr string
}

func (c *console) command(args ...string) *exec.Cmd {
	return exec.Command(program(c.t, "kubectl-csistate"), append(args, "--kubeconfig="+c.kubeconfig)...)
}

// run counts no fault as work in progress, unless args do.
func (c *console) run(stdin string, args ...string) reply {
	var stdout, stderr bytes.Buffer
	cmd := c.command(append([]string{"--older-than=0"}, args...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	_ = cmd.Run() // ProcessState has the outcome
	return reply{code: cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String()}
}

type objectName struct{ Kind, Name string }

// A finding is what a script would read of check's JSON.
type finding struct {
	ID, Cause, Command, Undo string
	Object                   objectName
}

func (c *console) findings(args ...string) []finding {
	c.t.Helper()
	findings, _ := c.check(args...)
	return findings
}

func (c *console) check(args ...string) (findings, causes []finding) {
	c.t.Helper()
	result := c.run("", append([]string{"check", "-o", "json"}, args...)...)
	var report struct{ Findings, Causes []finding }
	require.NoError(c.t, json.Unmarshal([]byte(result.stdout), &report), result.stderr)
	require.Equal(c.t, min(len(report.Findings), 1), result.code)
	return report.Findings, report.Causes
}

// ids returns the ID of each cause, sorted.
func (c *console) ids(args ...string) (ids []string) {
	c.t.Helper()
	_, causes := c.check(args...)
	for _, f := range causes {
		ids = append(ids, f.ID)
	}
	slices.Sort(ids)
	return ids
}

// await waits until check has exactly these causes.
func (c *console) await(want ...string) {
	c.t.Helper()
	var got []string
	defer func() { assert.Equal(c.t, want, got) }()
	eventually(c.t, fmt.Sprint("the findings ", want), func() bool {
		got = c.ids()
		return slices.Equal(got, want)
	})
}

func TestThePluginOnlyListsAndGoesByPages(t *testing.T) {
	t.Parallel()
	p := startPlane(t)
	inParallel(t, 501, func(i int) {
		p.setPhase(fixture.Volume(p.admin, fmt.Sprintf("v%03d", i), fixture.Finalizer).Name, corev1.VolumeAvailable)
	})
	fixture.Delete(p.admin.CoreV1().PersistentVolumes(), "v500") // which is on the second page
	p.addNode("n1")

	t.Run("the role in rbac.yaml is enough", func(t *testing.T) {
		c := p.newConsole(t, p.account("kubectl-csistate"))
		result := c.run("", "check")
		assert.Equal(t, 1, result.code)
		assert.Contains(t, result.stdout, "pv-finalizer-unused: PersistentVolume v500")
		assert.NotContains(t, result.stdout, "Skipped")
		assert.Empty(t, result.stderr, "there is no progress without a terminal")
		requests := 11 // ten kinds and a second page; the proxy does not count Events
		if p.old {
			requests++ // and another version of VolumeAttributesClasses
		}
		assert.Equal(t, map[string]int{http.MethodGet: requests}, c.taken())
		assert.Contains(t, c.run("", "explain", "pv/v500").stdout, "being deleted")
	})
	t.Run("a namespace is completed", func(t *testing.T) {
		c := p.newConsole(t, p.config)
		cmd := exec.Command(program(t, "kubectl-csistate"),
			"__completeNoDesc", "check", "--kubeconfig="+c.kubeconfig, "-n", "def")
		assert.Equal(t, "default\n:4\n", string(fixture.Must(cmd.Output()))) // 4 says not to offer file names
	})
	t.Run("a kind that is forbidden is named and skipped", func(t *testing.T) {
		p.grant("limited", "list persistentvolumes", "list csinodes")
		result := p.newConsole(t, p.configAs("limited")).run("", "check")
		assert.NotContains(t, result.stdout, "csinode-no-node:", "the Nodes are not taken for empty")
		assert.NotContains(t, result.stdout, "pv-finalizer-unused:", "nor are the VolumeAttachments")
		assert.Contains(t, result.stdout, "Skipped for lack of VolumeAttachments (you may not list them)")
	})
	t.Run("a user who may list nothing could not look", func(t *testing.T) {
		assert.Equal(t, 2, p.newConsole(t, p.configAs("nobody")).run("", "check").code)
	})
	t.Run("an answer that is not a list is an error", func(t *testing.T) {
		for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusBadGateway} {
			c := p.newConsole(t, p.config)
			c.setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.HasSuffix(r.URL.Path, "/volumeattachments") {
					return false
				}
				http.Error(w, "\x1b[2J a proxy's page", status)
				return true
			})
			result := c.run("", "check")
			assert.Equal(t, 2, result.code)
			assert.Contains(t, result.stderr, "error: list volumeattachments: ")
			assert.NotContains(t, result.stderr, "\x1b")
		}
	})
	t.Run("what a second look does not confirm was work in progress", func(t *testing.T) {
		c := p.newConsole(t, p.config)
		nodes := p.admin.CoreV1().Nodes()
		fixture.Patch(nodes, "n1", listVolumes("v000"), "status")
		var looks atomic.Int32
		c.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.HasSuffix(r.URL.Path, "/csinodes") && looks.Add(1) == 2 {
				fixture.Patch(nodes, "n1", listVolumes("v001"), "status") // one has passed, and another begun
			}
			return false
		})
		assert.Equal(t, []string{"pv-finalizer-unused"}, c.ids())
		assert.Equal(t, []string{"node-lists-unattached", "pv-finalizer-unused"}, c.ids())
	})
}

// setPhase plays the PersistentVolume controller.
func (p *plane) setPhase(pv string, phase corev1.PersistentVolumePhase) {
	fixture.Patch(p.admin.CoreV1().PersistentVolumes(), pv, fmt.Sprintf(`{"status":{"phase":%q}}`, phase), "status")
}

// setPodPhase plays the kubelet.
func (p *plane) setPodPhase(pod string, phase corev1.PodPhase) {
	pods := p.admin.CoreV1().Pods(fixture.Namespace)
	fixture.Patch(pods, pod, fmt.Sprintf(`{"status":{"phase":%q}}`, phase), "status")
}

// listVolumes and useVolumes return a patch that sets a Node's volumesAttached or volumesInUse.
func listVolumes(handles ...string) string {
	return volumesPatch("volumesAttached", `{"name":%q,"devicePath":""}`, handles)
}

func useVolumes(handles ...string) string { return volumesPatch("volumesInUse", "%q", handles) }

func volumesPatch(field, format string, handles []string) string {
	var entries []string
	for _, handle := range handles {
		entries = append(entries, fmt.Sprintf(format, "kubernetes.io/csi/"+fixture.Driver+"^"+handle))
	}
	return fmt.Sprintf(`{"status":{%q:[%s]}}`, field, strings.Join(entries, ","))
}
