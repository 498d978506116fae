package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/testing/fixture"
)

// failedSync is in the line that a sidecar logs for each error, at -v=2.
const failedSync = "Will retry"

// With 80 volumes at 10 requests a second, each request waits in the rate limiter for longer than the timeout.
func TestProductionSettings(t *testing.T) {
	const count = 80
	t.Parallel()
	prepare := func(t *testing.T) *site {
		t.Parallel()
		s := startPlane(t).newSite(t)
		s.addNode("a")
		s.addSecret()
		secret := &corev1.SecretReference{Namespace: fixture.Namespace, Name: "array"}
		inParallel(t, count, func(i int) {
			fixture.BoundPVC(s.admin, fmt.Sprint("v", i), func(pv *corev1.PersistentVolume) {
				pv.Spec.CSI.ControllerPublishSecretRef = secret
				pv.Spec.CSI.ControllerExpandSecretRef = secret
			})
		})
		s.array.SetHook(func(call backend.Call, apply func()) error {
			assert.Equal(t, "value", call.Secrets["key"])
			time.Sleep(time.Second)
			apply()
			return nil
		})
		return s
	}
	flags := []string{"--timeout=5s", "--kube-api-qps=10", "--leader-election", "-v=2"}

	t.Run("attacher", func(t *testing.T) {
		s := prepare(t)
		s.allowSecrets("attacher")
		attacher := s.idle("attacher", 3, append(flags, "--worker-threads=500"))
		attached := s.measureAttach("attach", count)
		assert.Equal(t, traffic{requests: byMethod{"GET": 80, "PATCH": 240}, calls: 80}, attached.traffic)
		detached := s.measureDetach(count)
		assert.Equal(t, traffic{requests: byMethod{"GET": 80, "PATCH": 80}, calls: 80}, detached.traffic)
		assert.Empty(t, attacher.logged(failedSync))
	})
	t.Run("driver", func(t *testing.T) {
		t.Parallel()
		const count = 40
		s := startPlane(t).withVolumes(count)
		s.runReplica(program(t, "driver"), 0, "--timeout=3s", "--kube-api-qps=12", "--kube-api-burst=1")
		attacher := s.run("attacher", append(quick, s.socket(0), "--timeout=600s", "--worker-threads=500")...)
		s.awaitInformers("attacher", 3)
		s.measureAttach("attach", count)
		s.measureDetach(count)
		assert.Equal(t, count, s.array.Calls(backend.Publish))
		assert.Equal(t, count, s.array.Calls(backend.Unpublish))
		assert.Empty(t, attacher.logged(failedSync, "rpc error"))
	})
	t.Run("resizer", func(t *testing.T) {
		s := prepare(t)
		s.allowSecrets("resizer")
		resizer := s.idle("resizer", s.resizerInformers(), append(flags, "--workers=500"))
		expanded := s.measureExpand(count)
		assert.Equal(t, traffic{requests: byMethod{"GET": 80, "PATCH": 240}, calls: 80}, expanded.traffic)
		assert.Empty(t, resizer.logged(failedSync))
	})
}
