package e2e

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/claims/storetest"
	"github.com/csistate/csistate/examples/cluster/driver/backend"
	"github.com/csistate/csistate/internal/fixture"
	"github.com/csistate/csistate/internal/hazards"
	"github.com/csistate/csistate/internal/overlay"
)

func TestClaimsOnTheDurableStore(t *testing.T) {
	p := startPlane(t)
	c, drivers := p.grant("store", "get,list,watch,create,patch,delete configmaps", "get pods"), 0
	t.Run("conformance", func(t *testing.T) {
		storetest.Run(t, func(*testing.T) claims.Store {
			drivers++
			return fixture.Must(claims.NewConfigMapStore(c.CoreV1().ConfigMaps(fixture.Namespace), fmt.Sprint("Driver.", drivers)))
		})
	})
	t.Run("hazards", func(t *testing.T) { hazards.Claims(t, p.cluster(c)) })
}

// driverWithoutThePass builds the example driver against a scratch copy of the one file that makes the pass at start.
func driverWithoutThePass(t *testing.T) string {
	dir := t.TempDir()
	mutated := fixture.Must(overlay.Replace(dir, "../../../claims/term.go", "t.cfg.pass(", "func(...any) error { return nil }("))
	require.NoError(t, build(dir+"/driver", "driver", mutated))
	return dir + "/driver"
}

func TestClaimsSurviveAChangeOfLeader(t *testing.T) {
	t.Run("with the pass at start", func(t *testing.T) { assert.Empty(t, leaksAfterKillingLeaders(t, program(t, "driver"))) })
	t.Run("without it", func(t *testing.T) { assert.Len(t, leaksAfterKillingLeaders(t, driverWithoutThePass(t)), 4) })
}

// leaksAfterKillingLeaders makes VolumeAttachments vanish while the attacher is down, and kills the
// driver's leader just after each checkpoint and just before the next. It returns the claims that are left.
func leaksAfterKillingLeaders(t *testing.T, driver string) (leaked []string) {
	p := startPlane(t)
	s, vas := p.withVolumes(4), p.admin.StorageV1().VolumeAttachments()
	store := fixture.Must(claims.NewConfigMapStore(p.admin.CoreV1().ConfigMaps(fixture.Namespace), fixture.Driver))
	claimsOn := func(volume string) []claims.Claim { return fixture.Must(store.Get(t.Context(), volume)).Claims }
	socket := func(i int) string { return fmt.Sprint("--csi-address=", s.dir, "/csi", i) }
	start := func(i int) *process {
		return s.runAs(driver, "driver", append(elected, "--claims-namespace=default", socket(i))...)
	}
	// A claim with no holder shows that a leader is past its start and reacts to events.
	awaitWatcher := func() {
		eventually(t, "the watcher", func() bool {
			calls := s.array.Calls(backend.Unpublish)
			_ = claims.Acquire(t.Context(), store, "probe", claims.Claim{Holder: claims.Holder{Kind: "VolumeAttachment", Name: "none", UID: "none"}, NodeID: "a/m1"})
			for range 50 {
				if len(claimsOn("probe")) == 0 {
					return s.array.Calls(backend.Unpublish) > calls
				}
			}
			return false
		})
	}

	leader := start(0)
	for i, kill := range []struct {
		checkpoint claims.Checkpoint
		op         string
		applied    bool
	}{
		{claims.Releasing, backend.NodeUnpublish, false},
		{claims.Releasing, backend.NodeUnpublish, true},
		{claims.NodeDetached, backend.Unpublish, false},
		{claims.NodeDetached, backend.Unpublish, true},
	} {
		volume := fmt.Sprint("v", i)
		awaitWatcher()
		attacher := s.run("attacher", append(quick, socket(i))...)
		va := fixture.Attachment(p.admin, attach.Name(fixture.Driver, volume, "a"), volume, "a")
		s.awaitPublished(volume, "a/m1")
		attacher.kill()
		standby := start(i + 1)

		var killing sync.Once
		s.array.SetHook(func(call backend.Call, apply func()) (err error) {
			if call.Volume == volume && call.Op == kill.op {
				killing.Do(func() { leader.kill(); err = status.Error(codes.Unavailable, "killed") })
			}
			if err == nil || kill.applied {
				apply()
			}
			return err
		})
		fixture.Remove(vas, va.Name)
		eventually(t, "the leader's death", func() bool { return !leader.running() })
		require.Equal(t, kill.checkpoint, claimsOn(volume)[0].Checkpoint)

		eventually(t, "a new leader", func() bool { return p.leads(standby, "claims") })
		awaitWatcher()
		awaitWatcher() // the first probe may have been part of the pass
		s.array.SetHook(nil)
		if leader = standby; len(claimsOn(volume)) > 0 {
			leaked = append(leaked, volume)
		} else {
			assert.Empty(t, s.array.Volume(volume).NodeIDs)
		}
	}
	return leaked
}
