package claims_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// standby makes a driver one that is never the leader.
func standby(cluster *claims.Cluster, cfg *claims.Config) {
	cluster.SingleReplica = false
	cfg.Term = &preconditions.Term{}
}

// lagging makes a driver's caches show only what there was at its start.
func lagging(cluster *claims.Cluster, _ *claims.Config) { lag(cluster, "*") }

func lag(cluster *claims.Cluster, resource string) {
	silent := clienttesting.DefaultWatchReactor(watch.NewFake(), nil)
	cluster.Client.(*fake.Clientset).PrependWatchReactor(resource, silent)
}

func TestAPublicationIsHeldByItsVolumeAttachment(t *testing.T) {
	onSite(t, "at no further request, on the leader too", func(t *testing.T, s *site) {
		d := s.driver()
		d.client.ClearActions()
		d.attach("n1", "m1")
		pass(2 * time.Minute)
		assert.Equal(t, onConfigMaps("get", "create", "patch"), fixture.Requests(d.client))
		claim := s.stored()[0]
		assert.Equal(t, fixture.Get(s.admin.StorageV1().VolumeAttachments(), attachmentOn("n1")).UID, claim.Holder.UID)
		assert.Equal(t, "n1", claim.Node)

		s.askToDetach("n1")
		require.NoError(t, d.unpublish("m1"))
		pass(2 * time.Minute)
		assert.Equal(t, onConfigMaps("get", "patch", "delete"), fixture.Requests(d.client))
	})
	onSite(t, "which the cache lacks", func(t *testing.T, s *site) {
		d := s.driver(lagging)
		d.attach("n1", "m1")
		assert.Equal(t, attachmentOn("n1"), s.stored()[0].Holder.Name)
		pass(time.Hour)
		s.expectOn("m1")
	})
	onSite(t, "even if that is removed while the publish is on its way", func(t *testing.T, s *site) {
		d := s.driver(standby)
		s.ask("n1")
		s.removeAttachment("n1")
		require.NoError(t, d.publish("m1"))
		d.attach("n2", "m2")
		s.expectOn("m2")
	})
	onSite(t, "or only by its unpublish, if it has none", func(t *testing.T, s *site) {
		d := s.driver()
		require.NoError(t, d.publish("m1"))
		s.ask("n2")
		pass(time.Hour)
		require.ErrorIs(t, d.publish("m2"), claims.ErrPublishedElsewhere)
		require.NoError(t, d.unpublish("m1"))
		require.NoError(t, d.publish("m2"))
		s.expectOn("m2")
	})
	onSite(t, "even one that a Ledger with no Cluster recorded", func(_ *testing.T, s *site) {
		s.plainDriver(time.Minute).attach("n1", "m1")
		s.rename("n1", "m1-renamed") // by the same upgrade
		d := s.driver()
		s.removeAttachment("n1")
		d.attach("n2", "m2")
		s.expectOn("m2")
	})
}

// C26
func TestAClaimWhoseVolumeAttachmentIsGone(t *testing.T) {
	onSite(t, "is released at once if it is in the way", func(t *testing.T, s *site) {
		d := s.driver(standby)
		d.attach("n1", "m1")
		s.removeAttachment("n1")
		d.attach("n2", "m2")
		assert.Equal(t, []string{"publish m1", "unpublish m1", "publish m2"}, s.takeCalls())
		s.expectOn("m2")
	})
	onSite(t, "and otherwise by the sweep", func(t *testing.T, s *site) {
		s.driver().attach("n1", "m1")
		pass(time.Second)
		s.removeAttachment("n1")
		pass(10 * time.Minute)
		s.expectOn()
		assert.Empty(t, s.stored())
	})
	onSite(t, "after a publish whose process was killed", func(t *testing.T, s *site) {
		killed := s.driver()
		s.ask("n1")
		s.delayNextCalls(50 * time.Second)
		require.Error(t, killed.publish("m1"))
		killed.stop()
		s.removeAttachment("n1")

		d := s.driver(standby)
		s.ask("n2")
		s.retry(func() error { return d.publish("m2") })
		s.expectOn("m2")
	})
	onSite(t, "although the detach takes longer than a sidecar waits", func(t *testing.T, s *site) {
		d := s.driver(standby)
		d.attach("n1", "m1")
		s.removeAttachment("n1")
		s.ask("n2")
		s.delayNextCalls(40*time.Second, 0, 40*time.Second)
		assert.Equal(t, 41*time.Second, s.retry(func() error { return d.publish("m2") }))
		s.expectOn("m2")
	})
	onSite(t, "stays while the backend refuses", func(t *testing.T, s *site) {
		d := s.driver(standby)
		d.attach("n1", "m1")
		s.removeAttachment("n1")
		s.ask("n2")
		s.refuse("unpublish m1", fixture.StatusError(drivererr.NotFound))
		err := d.publish("m2")
		assert.Equal(t, drivererr.FailedPrecondition, codeOf(err))
		require.ErrorContains(t, err, "controller unpublish: rpc error: NotFound")

		s.refuse("unpublish m1", nil)
		require.NoError(t, d.publish("m2"))
	})
	onSite(t, "gives way to the next on its node, with any capability", func(t *testing.T, s *site) {
		d := s.driver()
		d.attach("n1", "m1")
		s.mount("n1")
		s.removeAttachment("n1")
		next := s.ask("n1")
		readOnly := singleWriterOn("m1")
		readOnly.ReadOnly = true
		require.NoError(t, d.publishAs(readOnly))
		require.Len(t, s.stored(), 1)
		assert.Equal(t, next.UID, s.stored()[0].Holder.UID)
	})
	onSite(t, "stays while the next on its node waits for its publish", func(_ *testing.T, s *site) {
		s.driver().attach("n1", "m1")
		pass(time.Second)
		s.removeAttachment("n1")
		s.ask("n1")
		pass(time.Hour)
		s.expectOn("m1")
	})
}

func TestAClaimPassesToTheNextVolumeAttachmentOnItsNode(t *testing.T) {
	laggingAttachments := func(c *claims.Cluster, _ *claims.Config) { lag(c, "volumeattachments") }
	expectHolder := func(t *testing.T, s *site) {
		va := fixture.Get(s.admin.StorageV1().VolumeAttachments(), attachmentOn("n1"))
		require.Len(t, s.stored(), 1)
		assert.Equal(t, va.UID, s.stored()[0].Holder.UID)
	}
	onSite(t, "after a publish by a replica whose cache has the earlier one", func(t *testing.T, s *site) {
		leader := s.driver()
		leader.attach("n1", "m1")
		behind := s.driver(standby, laggingAttachments)
		s.removeAttachment("n1")
		behind.attach("n1", "m1")
		pass(time.Minute)
		expectHolder(t, s)

		leader.client.ClearActions()
		pass(3 * time.Minute)
		assert.Empty(t, fixture.Requests(leader.client))
		s.expectOn("m1")
	})
	onSite(t, "after a publish beside the earlier one's, which got no response", func(t *testing.T, s *site) {
		d := s.driver()
		s.ask("n1")
		s.refuse("publish m1", errors.New("reset"))
		require.Error(t, d.publish("m1"))
		s.refuse("publish m1", nil)
		s.removeAttachment("n1")
		d.attach("n1", "m1")
		require.Len(t, s.stored(), 2)
		pass(2 * time.Minute)
		expectHolder(t, s)
		s.expectOn("m1")
	})
	onSite(t, "but never back to one that only the leader's cache has", func(t *testing.T, s *site) {
		d := s.driver(standby)
		d.attach("n1", "m1")
		s.driver(laggingAttachments)
		s.removeAttachment("n1")
		d.attach("n1", "m1")
		pass(time.Hour)
		expectHolder(t, s)
	})
	onSite(t, "nor before that is attached", func(t *testing.T, s *site) {
		d := s.driver()
		d.attach("n1", "m1")
		s.mount("n1")
		s.removeAttachment("n1")
		s.ask("n1")
		pass(time.Hour)
		readOnly := singleWriterOn("m1")
		readOnly.ReadOnly = true
		require.NoError(t, d.publishAs(readOnly))
	})
	onSite(t, "nor from the machine that had the node's name", func(t *testing.T, s *site) {
		d := s.driver(standby)
		s.ask("n1")
		require.NoError(t, d.publishAs(sharedOn("m1")))
		s.boot("n1", "m3")
		s.removeAttachment("n1")
		s.ask("n1")
		require.NoError(t, d.publishAs(sharedOn("m3")))
		s.markAttached("n1", "m3")
		s.driver()
		assert.Equal(t, []string{"publish m1", "publish m3", "unpublish m1"}, s.takeCalls())
	})
}

// An unpublish waits in the socket of a frozen driver, while another replica serves the next VolumeAttachment.
func TestAnUnpublishThatWasOvertakenIsRefused(t *testing.T) {
	reordered := func(name string, meanwhile func(*site)) {
		onSite(t, name, func(t *testing.T, s *site) {
			other := s.driver()
			other.attach("n1", "m1")
			s.askToDetach("n1")
			frozen := s.driver(standby, lagging)
			require.NoError(t, other.unpublish("m1"))
			s.removeAttachment("n1")
			other.attach("n1", "m1")
			meanwhile(s)

			require.ErrorIs(t, frozen.unpublish("m1"), claims.ErrPending)
			s.expectOn("m1")
		})
	}
	reordered("while that wants the volume", func(*site) {})
	reordered("or an operator has removed it, and the volume is mounted", func(s *site) {
		s.mount("n1")
		s.removeAttachment("n1")
	})
	reordered("or has deleted the record", func(s *site) {
		configMaps := s.admin.CoreV1().ConfigMaps(fixture.Namespace)
		for _, record := range fixture.Must(configMaps.List(context.Background(), metav1.ListOptions{})).Items {
			fixture.Delete(configMaps, record.Name)
		}
	})
	onSite(t, "but not one that rolls back a publish", func(t *testing.T, s *site) {
		d := s.driver(standby)
		s.ask("n1")
		require.NoError(t, d.publish("m1"))
		s.removeAttachment("n1")
		require.NoError(t, d.unpublish("m1"))
		s.expectOn()
	})
	onSite(t, "though that waits while its Node is new", func(t *testing.T, s *site) {
		d := s.driver(standby)
		s.boot("n1", "m1")
		s.ask("n1")
		require.NoError(t, d.publish("m1"))
		s.removeAttachment("n1")
		assert.Equal(t, 6*time.Minute, s.retry(func() error { return d.unpublish("m1") }))
		s.expectOn()
	})
	onSite(t, "and is left to the leader if its Node is missing", func(t *testing.T, s *site) {
		d := s.driver()
		s.ask("n1")
		require.NoError(t, d.publish("m1"))
		pass(time.Second)
		s.removeAttachment("n1")
		s.removeNode("n1")
		require.ErrorIs(t, d.unpublish("m1"), claims.ErrPending)
		pass(21 * time.Minute) // a sweep, six minutes, and the longest backoff
		s.expectOn()
	})
	onSite(t, "nor one from the machine that had the node's name", func(t *testing.T, s *site) {
		d := s.driver(standby)
		d.attach("n1", "m1")
		s.boot("n1", "m3")
		s.removeAttachment("n1")
		s.ask("n1")
		require.NoError(t, d.unpublish("m1"))
		s.expectOn()
	})
}

func TestAnOperatorWithdrawsADetachThatFails(t *testing.T) {
	// The backend refuses the detach, and the operator removes the finalizer of a volume that is still mounted.
	withdrawn := func(name string, refusal error, play func(*testing.T, *site, *driver)) {
		onSite(t, name, func(t *testing.T, s *site) {
			d := s.driver()
			d.attach("n1", "m1")
			s.mount("n1")
			s.refuse("unpublish m1", refusal)
			s.askToDetach("n1")
			require.ErrorIs(t, d.unpublish("m1"), refusal)
			s.removeAttachment("n1")
			s.refuse("unpublish m1", nil)
			play(t, s, d)
		})
	}
	busy := fixture.StatusError(fixture.Internal)
	withdrawn("the leader finishes it only after the unmount", busy, func(_ *testing.T, s *site, _ *driver) {
		pass(time.Hour)
		s.expectOn("m1")
		s.unmount("n1")
		pass(5 * time.Minute)
		s.expectOn()
	})
	withdrawn("the next VolumeAttachment has the volume at once", busy, func(t *testing.T, s *site, d *driver) {
		d.attach("n1", "m1")
		pass(time.Hour)
		s.expectOn("m1")
		assert.Len(t, s.stored(), 1)
	})
	withdrawn("or once the detach can no longer land", errors.New("reset"), func(t *testing.T, s *site, d *driver) {
		s.ask("n1")
		assert.Equal(t, time.Minute, s.retry(func() error { return d.publish("m1") }))
	})
}

// C23, C30
func TestAVolumeThatMayBeMountedStays(t *testing.T) {
	// abandoned has an operator remove the VolumeAttachment of a mounted volume, which another node then wants.
	abandoned := func(name string, play func(*testing.T, *site, *driver)) {
		onSite(t, name, func(t *testing.T, s *site) {
			d := s.driver()
			d.attach("n1", "m1")
			s.mount("n1")
			s.removeAttachment("n1")
			s.ask("n2")
			play(t, s, d)
		})
	}
	abandoned("while its Node lists it", func(t *testing.T, s *site, d *driver) {
		pass(time.Hour)
		require.ErrorContains(t, d.publish("m2"), "in use on its node")
		s.expectOn("m1")
		s.unmount("n1")
		require.NoError(t, d.publish("m2"))
	})
	abandoned("for six minutes after its Node went missing, across restarts", func(t *testing.T, s *site, d *driver) {
		d.stop()
		s.removeNode("n1")
		took := s.retry(func() error {
			restarted := s.driver(standby)
			defer restarted.stop()
			return restarted.publish("m2")
		})
		assert.InDelta(t, 6*60, took.Seconds(), 2)
		s.expectOn("m2")
	})
	abandoned("when its Node goes missing again", func(t *testing.T, s *site, d *driver) {
		s.removeNode("n1")
		require.ErrorContains(t, d.publish("m2"), "missing for less than six minutes")
		s.boot("n1", "m1")
		s.mount("n1")
		pass(time.Hour)
		s.removeNode("n1")
		require.ErrorIs(t, d.publish("m2"), claims.ErrPublishedElsewhere)
		s.expectOn("m1")
	})
	abandoned("while its Node is new", func(t *testing.T, s *site, d *driver) {
		s.boot("n1", "m1") // the kubelet registers again, and has not listed its volumes yet
		assert.Equal(t, 6*time.Minute, s.retry(func() error { return d.publish("m2") }))
	})
	abandoned("unless that is out of service", func(t *testing.T, s *site, d *driver) {
		s.boot("n1", "m1")
		const taint = `{"spec":{"taints":[{"key":"node.kubernetes.io/out-of-service","effect":"NoExecute"}]}}`
		fixture.Patch(s.admin.CoreV1().Nodes(), "n1", taint)
		require.NoError(t, d.publish("m2"))
	})
}

// C23
func TestGoneNeedsInUse(t *testing.T) {
	cfg := newBackend(&claims.MemoryStore{}).Config
	cfg.InUse = nil
	for _, err := range []error{
		fixture.ErrorOf(claims.ReapOnStart(t.Context(), cfg)),
		fixture.ErrorOf(claims.NewWatcher(cfg, claims.Schedule{})),
		fixture.ErrorOf(claims.NewLedger(cfg, claims.Schedule{})),
	} {
		assert.ErrorContains(t, err, "Gone but no InUse")
	}
}

// C24
func TestAVolumeAttachmentCountsAsAClaim(t *testing.T) {
	onSite(t, "in a store that is empty", func(t *testing.T, s *site) {
		s.ask("n2") // the older of the two
		pass(time.Second)
		s.ask("n1")
		s.markAttached("n1", "m1")
		d := s.driver()
		require.ErrorIs(t, d.publish("m2"), claims.ErrPublishedElsewhere)
		require.NoError(t, d.publish("m1"))
	})
	onSite(t, "until its detach has ended", func(t *testing.T, s *site) {
		s.ask("n1")
		s.markAttached("n1", "m1")
		const both = `{"metadata":{"finalizers":["example.com/backup","` + fixture.Finalizer + `"]}}`
		fixture.Patch(s.admin.StorageV1().VolumeAttachments(), attachmentOn("n1"), both)
		fixture.Delete(s.admin.StorageV1().VolumeAttachments(), attachmentOn("n1"))
		s.ask("n2")
		d := s.driver(lagging)
		require.ErrorIs(t, d.publish("m2"), claims.ErrPublishedElsewhere)
		const anotherFinalizer = `{"metadata":{"finalizers":["example.com/backup"]}}`
		fixture.Patch(s.admin.StorageV1().VolumeAttachments(), attachmentOn("n1"), anotherFinalizer)
		require.NoError(t, d.publish("m2"), "although the cache still shows the finalizer")
	})
	onSite(t, "and of two that are uncertain, the older goes first", func(t *testing.T, s *site) {
		s.ask("n1")
		pass(time.Second)
		s.ask("n2")
		d := s.driver()
		require.ErrorIs(t, d.publish("m2"), claims.ErrPublishedElsewhere)
		require.NoError(t, d.publish("m1"))
	})
	onSite(t, "but not of a shared volume", func(t *testing.T, s *site) {
		s.ask("n1")
		s.markAttached("n1", "m1")
		s.ask("n2")
		require.NoError(t, s.driver().publishAs(sharedOn("m2")))
	})
}

// C27, C29
func TestANodeIDChanges(t *testing.T) {
	for how, edit := range map[string]func(*site) func(*claims.Cluster, *claims.Config){
		"by the systemUUID": func(*site) func(*claims.Cluster, *claims.Config) {
			return func(*claims.Cluster, *claims.Config) {}
		},
		"by the driver's function": func(s *site) func(*claims.Cluster, *claims.Config) {
			s.patchStatus("n1", `{"nodeInfo":{"systemUUID":""}}`)
			return func(c *claims.Cluster, _ *claims.Config) {
				c.Machine = func(nodeID string) string { return strings.TrimSuffix(nodeID, "@zone") }
			}
		},
	} {
		onSite(t, "before an unpublish, "+how, func(t *testing.T, s *site) {
			d := s.driver(edit(s))
			d.attach("n1", "m1")
			s.rename("n1", "m1@zone")
			s.refuse("unpublish m1", fixture.StatusError(drivererr.NotFound))
			s.askToDetach("n1")
			require.NoError(t, d.unpublish("m1@zone"))
			s.removeAttachment("n1")
			d.attach("n2", "m2")
			assert.Equal(t, []string{"publish m1", "unpublish m1@zone", "publish m2"}, s.takeCalls())
		})
		onSite(t, "before a publish, "+how, func(t *testing.T, s *site) {
			d := s.driver(edit(s))
			d.attach("n1", "m1")
			s.rename("n1", "m1@zone")
			require.NoError(t, d.publish("m1@zone"))
			assert.Len(t, s.stored(), 1)
		})
		onSite(t, "between two VolumeAttachments of a shared volume, "+how, func(t *testing.T, s *site) {
			d := s.driver(edit(s))
			s.ask("n1")
			require.NoError(t, d.publishAs(sharedOn("m1")))
			pass(time.Second)
			s.rename("n1", "m1@zone")
			s.removeAttachment("n1")
			s.ask("n1")
			require.NoError(t, d.publishAs(sharedOn("m1@zone")))
			pass(time.Hour)
			assert.Equal(t, []string{"publish m1", "publish m1@zone"}, s.takeCalls())
		})
		onSite(t, "before its VolumeAttachment vanishes, "+how, func(_ *testing.T, s *site) {
			d := s.driver(edit(s))
			d.attach("n1", "m1")
			s.rename("n1", "m1@zone")
			s.refuse("unpublish m1", fixture.StatusError(drivererr.NotFound))
			s.removeAttachment("n1")
			d.attach("n2", "m2")
		})
		onSite(t, "under a mount, "+how, func(_ *testing.T, s *site) {
			d := s.driver(edit(s))
			s.rename("n1", "m1@zone")
			d.attach("n1", "m1@zone")
			s.mount("n1")
			s.rename("n1", "m1")
			s.removeAttachment("n1")
			pass(time.Hour)
			s.expectOn("m1@zone")
		})
		onSite(t, "with the machine, "+how, func(t *testing.T, s *site) {
			d := s.driver(edit(s))
			d.attach("n1", "m1")
			s.boot("n1", "m3")
			s.mount("n1") // for a Pod that waits
			require.ErrorIs(t, d.publish("m3"), claims.ErrPublishedElsewhere, "nothing has asked for a detach")

			s.removeAttachment("n1")
			d.attach("n1", "m3")
			s.expectOn("m3")
		})
	}
	onSite(t, "and nothing tells whether the machine has", func(t *testing.T, s *site) {
		s.patchStatus("n1", `{"nodeInfo":{"systemUUID":""}}`)
		d := s.driver()
		d.attach("n1", "m1")
		pass(time.Second)
		s.boot("n1", "m3")
		s.removeAttachment("n1")
		d.attach("n1", "m3")
		pass(time.Hour)
		assert.Equal(t, []string{"publish m1", "publish m3"}, s.takeCalls(), "it is left to the backend")
	})
	onSite(t, "and the backend refuses the new one", func(t *testing.T, s *site) {
		s.patchStatus("n1", `{"nodeInfo":{"systemUUID":""}}`)
		d := s.driver()
		d.attach("n1", "m1")
		s.boot("n1", "m3")
		s.refuse("publish m3", fixture.StatusError(drivererr.FailedPrecondition))
		require.Error(t, d.publish("m3"))

		s.removeAttachment("n1")
		pass(time.Hour)
		d.attach("n2", "m2")
		s.expectOn("m2")
	})
	onSite(t, "with the machine, before the cache of Nodes shows that", func(t *testing.T, s *site) {
		d := s.driver(func(c *claims.Cluster, _ *claims.Config) { lag(c, "nodes") })
		d.attach("n1", "m1")
		s.boot("n1", "m3")
		require.ErrorIs(t, d.publish("m3"), claims.ErrPublishedElsewhere)

		s.removeAttachment("n1")
		d.attach("n2", "m2")
		assert.Equal(t, []string{"publish m1", "unpublish m1", "publish m2"}, s.takeCalls())
	})
}

func TestAMachineThatHasAnotherNameKeepsItsVolume(t *testing.T) {
	onSite(t, "under the claim of its earlier name", func(_ *testing.T, s *site) {
		s.driver().attach("n1", "m1")
		s.boot("n9", "m1")
		s.ask("n9")
		s.markAttached("n9", "m1")
		s.removeAttachment("n1")
		s.removeNode("n1")
		pass(time.Hour)
		s.expectOn("m1")
	})
}

func TestADriversOwnInUseAddsToTheLedgers(t *testing.T) {
	for _, answer := range []bool{true, false} {
		onSite(t, fmt.Sprint(answer), func(_ *testing.T, s *site) {
			s.driver(func(_ *claims.Cluster, cfg *claims.Config) {
				cfg.InUse = func(context.Context, string, claims.Claim) (bool, error) { return answer, nil }
			}).attach("n1", "m1")
			if !answer {
				s.mount("n1")
			}
			s.removeAttachment("n1")
			pass(time.Hour)
			s.expectOn("m1")
		})
	}
}

// C19
func TestRunReportsItsErrors(t *testing.T) {
	reported := fixture.QuietErrors(t)
	onSite(t, "of a release", func(t *testing.T, s *site) {
		s.driver().attach("n1", "m1")
		s.refuse("unpublish m1", errors.New("the array is down"))
		s.removeAttachment("n1")
		pass(10 * time.Minute)
		assert.Contains(t, strings.Join(reported(), "\n"), "the array is down")
	})
	onSite(t, "of a Term that no elector uses", func(t *testing.T, s *site) {
		s.driver(standby)
		pass(time.Minute)
		assert.Contains(t, strings.Join(reported(), "\n"), "leader election is off")
	})
}

func TestOnlyTheLeaderSweeps(t *testing.T) {
	onSite(t, "once its term begins", func(t *testing.T, s *site) {
		term := &preconditions.Term{}
		d := s.driver(standby, func(_ *claims.Cluster, cfg *claims.Config) { cfg.Term = term })
		d.attach("n1", "m1")
		s.removeAttachment("n1")
		d.client.ClearActions()
		pass(10 * time.Second)
		assert.Empty(t, fixture.Requests(d.client))

		fixture.Lead(term, 0)
		pass(time.Second)
		s.expectOn()
	})
}

func TestALedgerThatCannotWorkSaysSo(t *testing.T) {
	client := fakeapi.New().Client()
	cfg := claims.Config{ControllerUnpublish: func(context.Context, string, claims.Claim) error { return nil }}
	open := func(edit func(*claims.Cluster)) error {
		cluster := claims.Cluster{Client: client, Driver: fixture.Driver, Namespace: "csi", SingleReplica: true}
		edit(&cluster)
		return fixture.ErrorOf(cluster.NewLedger(t.Context(), cfg, claims.Schedule{}))
	}
	for want, err := range map[string]error{
		"no Client":          open(func(c *claims.Cluster) { c.Client = nil }),
		"no Namespace":       open(func(c *claims.Cluster) { c.Namespace = "" }),
		"driver name":        open(func(c *claims.Cluster) { c.Driver = "" }),
		"either Config.Term": open(func(c *claims.Cluster) { c.SingleReplica = false }),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, fixture.Requests(client))
	overHTTP := kubernetes.NewForConfigOrDie(fakeapi.New().Config())
	require.NoError(t, open(func(c *claims.Cluster) { c.Client = overHTTP }))

	client.PrependReactor("create", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		right := review.Spec.ResourceAttributes
		review.Status.Allowed = right.Verb != "patch" && (right.Verb != "watch" || right.Resource != "nodes")
		return true, review, nil
	})
	require.ErrorContains(t, open(func(*claims.Cluster) {}), "rights: watch nodes, patch configmaps in csi")

	onSite(t, "without Run", func(t *testing.T, s *site) {
		d := s.driver()
		d.stop()
		for _, err := range []error{d.publish("m1"), d.unpublish("m1")} {
			require.ErrorContains(t, err, "Run must be running")
			assert.Equal(t, drivererr.Unavailable, codeOf(err))
		}
	})
}
