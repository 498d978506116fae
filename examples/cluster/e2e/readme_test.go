package e2e

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/internal/testing/fixture"
)

// The commands under "Try it on a cluster" run as they are written, but for the build.
func TestTheREADMEsAttacherAndEmbeddedDriver(t *testing.T) {
	t.Parallel()
	p := startPlane(t)
	p.startControllers("pv-protection")
	kubeconfig := p.newConsole(t, p.configAs("user", "system:masters")).kubeconfig
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(dir+"/bin", 0o700))
	require.NoError(t, os.Symlink(fixture.Must(filepath.Abs("../..")), dir+"/examples"))
	require.NoError(t, os.Symlink(asset(t, "kubectl"), dir+"/bin/kubectl"))
	for _, name := range []string{"driver", "attacher", "kubectl-csistate"} {
		require.NoError(t, os.Symlink(program(t, name), dir+"/bin/"+name))
	}
	readme := string(fixture.Must(os.ReadFile("../../../README.md")))
	shell := func(with string) []string {
		for line := range strings.Lines(readme) {
			if command, _, _ := strings.Cut(line, " &\n"); strings.Contains(command, with) {
				script := `cd "$1" && export KUBECONFIG=$2 HOME=$1 PATH=$1/bin:$PATH && exec ` + command
				return []string{"-c", script, "sh", dir, kubeconfig}
			}
		}
		require.Fail(t, "the README has no command with "+with)
		return nil
	}
	run := func(with string) string {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		output, err := exec.CommandContext(ctx, "sh", shell(with)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}

	for _, programs := range [][]string{{"driver --driver-name", "attacher --csi-address"}, {"--embed"}} {
		run("kubectl apply")
		var running []*process
		for _, with := range programs {
			running = append(running, p.start(t, "sh", shell(with)...))
		}
		run("kubectl wait")
		assert.Contains(t, run("kubectl csistate explain"), ": attached")
		run("kubectl delete")
		for _, proc := range running {
			proc.kill()
		}
	}
}
