package e2e

import (
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/internal/testing/fixture"
)

const embedded = "## A driver without sidecars"

// runEmbedded starts the manual's driver without sidecars, with the rights that the two controllers list.
func (s *site) runEmbedded(path string) *process {
	kubeconfig := filepath.Join(s.dir, "embedded.kubeconfig")
	if s.proxies["embedded"] == nil {
		s.grant("embedded", "get,list,watch,patch volumeattachments", "patch volumeattachments/status",
			"get,list,watch,patch persistentvolumes", "list,watch csinodes", "get,list,watch persistentvolumeclaims",
			"patch persistentvolumeclaims/status", "list,watch pods", "create,patch events", "get,create,update leases")
		s.proxies["embedded"] = newProxy(s.t, s.configAs("embedded"), kubeconfig)
	}
	return s.start(s.t, "env", "KUBECONFIG="+kubeconfig, "POD_NAMESPACE=default", path)
}

// sharing returns the program with an informer factory for both controllers.
func sharing(t testing.TB) (path string) {
	return fromTheManual(t, manual("driver"), embedded,
		`"k8s.io/client-go/kubernetes"`, `"k8s.io/client-go/kubernetes"; "k8s.io/client-go/informers"`,
		"attacher := ", "shared := informers.NewSharedInformerFactory(client, 600e9); attacher := ",
		"Client: client,", "Client: client, Informers: shared,")
}

func TestTheManualsDriverWithoutSidecars(t *testing.T) {
	t.Parallel()
	const kinds = 5             // VolumeAttachments, PVs, CSINodes, PVCs and Pods
	const watches = 2*kinds + 1 // without a factory, each controller watches PVs
	path, withFactory := fromTheManual(t, manual("driver"), embedded), sharing(t)
	s := startPlane(t).newSite(t)
	s.addNode("a")
	fixture.BoundPVC(s.admin, "v0")

	leader := s.runEmbedded(path)
	eventually(t, "a leader", func() bool { return s.leads(leader, "external-attacher-leader") })
	standby := s.runEmbedded(withFactory)
	s.attach("v0", "a")
	s.expand("v0", "2Gi")
	assert.Len(t, leader.logged("attach v0 to a/m1"), 1)
	assert.Len(t, leader.logged("expand v0"), 1)
	s.awaitInformers("embedded", watches)
	assert.Empty(t, standby.logged("v0"))

	leader.signal(syscall.SIGTERM)
	<-leader.exited
	assert.Zero(t, leader.ProcessState.ExitCode())
	s.expand("v0", "3Gi")
	s.detach("v0", "a")
	assert.Len(t, standby.logged("expand v0"), 1)
	assert.Len(t, standby.logged("detach v0 from a/m1"), 1)
	assert.Equal(t, watches, s.proxies["embedded"].watched())
	leases := fixture.Must(s.admin.CoordinationV1().Leases(fixture.Namespace).List(t.Context(), metav1.ListOptions{}))
	assert.Len(t, leases.Items, 1)
}

// BenchmarkEmbeddedAtScale reports the peak memory and the watches of programs that start on 10,000 attached
// volumes, each with a PVC and a Pod, and then detach and expand one.
func BenchmarkEmbeddedAtScale(b *testing.B) {
	const count = 10_000
	b.Setenv("GOGC", "100")
	b.Setenv("GOMEMLIMIT", "off")
	s := startPlane(b).newSite(b)
	s.addNode("a")
	inParallel(b, count, func(i int) {
		name := fmt.Sprint("v", i)
		fixture.BoundPVC(s.admin, name)
		fixture.Pod(s.admin, name, "a", name)
	})
	attacher := s.idle("attacher", 3, unlimited)
	s.measureAttach("attach", count)
	attacher.kill()

	next := 0
	measure := func(name string, proxies []string, start func() []*process) {
		watches := func() (sum int) {
			for _, name := range proxies {
				if proxy := s.proxies[name]; proxy != nil {
					sum += proxy.watched()
				}
			}
			return sum
		}
		before := watches()
		processes := start()
		next++
		s.detach(fmt.Sprint("v", next), "a")
		s.expand(fmt.Sprint("v", next), "2Gi")
		time.Sleep(10 * time.Second) // the first sync of every object ends
		peak := 0.0
		for _, proc := range processes {
			peak += proc.peakMiB()
			proc.signal(syscall.SIGTERM)
			<-proc.exited
		}
		b.ReportMetric(peak, name+"-MiB")
		b.ReportMetric(float64(watches()-before), name+"-watches")
	}
	measure("sidecars", []string{"attacher", "resizer"}, func() []*process {
		return []*process{s.run("attacher"), s.run("resizer")}
	})
	measure("shared", []string{"embedded"}, func() []*process {
		return []*process{s.runEmbedded(sharing(b))}
	})
	measure("unshared", []string{"embedded"}, func() []*process {
		return []*process{s.runEmbedded(fromTheManual(b, manual("driver"), embedded))}
	})
	b.ReportMetric(0, "ns/op")
}
