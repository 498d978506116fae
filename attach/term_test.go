package attach_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// lead makes the attacher acquire the Lease, with this count of transitions.
func (r timedRig) lead(transitions int32) {
	if r.a.Term == nil {
		r.a.Term = &preconditions.Term{}
	}
	fixture.Lead(r.a.Term, transitions)
}

// cache stops the attacher's cache at va.
func (r timedRig) cache(va *storagev1.VolumeAttachment) {
	r.a.CachedAttachment = func(string) (*storagev1.VolumeAttachment, error) { return va, nil }
}

// costs checks the requests of one sync.
func (r timedRig) costs(name string, want ...string) {
	r.T.Helper()
	r.client.ClearActions()
	require.NoError(r.T, fixture.ErrorOf(r.a.Reconcile(r.T.Context(), name)))
	assert.Equal(r.T, want, fixture.Requests(r.client))
}

// elsewhere syncs with another attacher, and makes no request that counts.
func (r timedRig) elsewhere(name string) {
	require.NoError(r.T, fixture.ErrorOf(r.Attacher().Reconcile(r.T.Context(), name)))
}

func TestADetachUnderATerm(t *testing.T) {
	timed(t, "takes one request", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		r.costs(r.Name, "patch volumeattachments")
		r.Expect(hazards.Calls{"publish m1", "unpublish m1"}, hazards.PublishedTo{})
	})
	timed(t, "takes one after a new leader's first", func(_ *testing.T, r timedRig) {
		second := r.onNodeB()
		r.elsewhere(r.Name)
		r.elsewhere(second)
		r.lead(1)
		r.costs(second) // no request for the informer's add
		fixture.Delete(r.VAs, r.Name)
		r.costs(r.Name, "list volumeattachments", "patch volumeattachments")
		fixture.Delete(r.VAs, second)
		r.costs(second, "patch volumeattachments")
	})
	timed(t, "is not sent twice from a cache that lags", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		r.cache(r.VA())
		r.does(detached)
		r.costs(r.Name, "get volumeattachments")
		r.Expect(hazards.Calls{"publish m1", "unpublish m1"}, hazards.PublishedTo{})
	})
	timed(t, "is not sent again after a live read has shown the object gone", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		r.cache(r.VA())
		r.DuringCall = func() { fixture.Remove(r.VAs, r.Name) }
		r.Refuse["unpublish m1"] = fixture.StatusError(fixture.Internal)
		r.does(hazards.Did(unpublish("m1").Failing()).GivingUpOn("m1"))
		r.does(noObject)
	})
	timed(t, "is not sent for a successor when the cache goes back", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		old := r.VA()
		fixture.Remove(r.VAs, r.Name)
		r.Create()
		r.does(attached.GivingUpOn("m1"))
		r.does(alreadyAttached)
		r.cache(old)
		assert.True(r.T, preconditions.IsStale(r.Try(r.a)))
		time.Sleep(10 * time.Second) // it has waited long enough for the cache, and reads the live object
		r.does(alreadyAttached)
	})

	timed(t, "that the previous leader has finished is not reported", func(_ *testing.T, r timedRig) {
		r.elsewhere(r.Name)
		fixture.Delete(r.VAs, r.Name)
		r.cache(r.VA())
		r.elsewhere(r.Name)
		r.lead(1)
		r.does(noObject)
	})

	// In these three, another leader has detached the volume and attached it again. In replay, the cache gets
	// as far as the deletion.
	reattachElsewhere := func(r timedRig) (replay func()) {
		r.elsewhere(r.Name)
		before := r.VA()
		fixture.Delete(r.VAs, r.Name)
		deleted := r.VA()
		r.elsewhere(r.Name)
		r.Create()
		r.elsewhere(r.Name)
		return func() {
			r.cache(before)
			r.does(alreadyAttached)
			r.cache(deleted)
		}
	}
	timed(t, "does not trust a copy that is only newer than an old object", func(_ *testing.T, r timedRig) {
		older := r.onNodeB()
		r.elsewhere(older)
		fixture.Delete(r.VAs, older)
		replay := reattachElsewhere(r)
		r.lead(1)
		r.costs(older, "list volumeattachments", "patch volumeattachments")
		replay()
		r.does(alreadyAttached)
	})
	timed(t, "does not trust a copy that is only newer than a no-op write", func(t *testing.T, r timedRig) {
		older := r.onNodeB()
		volume := fixture.VolumeSpec(r.Volume).CSI
		fixture.Must(attach.BeginPublish(t.Context(), r.VAs, fixture.Get(r.VAs, older), volume, "b1"))
		replay := reattachElsewhere(r)
		r.lead(1)
		require.NoError(t, fixture.ErrorOf(r.a.Reconcile(t.Context(), older)))
		replay()
		r.does(alreadyAttached)
	})
	timed(t, "does not trust what an earlier term learnt", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		replay := reattachElsewhere(r)
		r.lead(3)
		replay()
		r.does(alreadyAttached)
	})
}

func TestALeaderThatFreezesSendsNoCall(t *testing.T) {
	timed(t, "while it prepares a detach", func(t *testing.T, r timedRig) {
		r.a.Timeout = 10 * time.Minute
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		prepare := r.a.PrepareUnpublish
		r.a.PrepareUnpublish = func(
			ctx context.Context, va *storagev1.VolumeAttachment, volume *corev1.CSIPersistentVolumeSource, id string,
		) (attach.UnpublishFunc, error) {
			// The Lease expires, and the next leader detaches the volume and attaches it again.
			time.Sleep(fixture.LeaseDuration)
			r.elsewhere(r.Name)
			r.Create()
			r.elsewhere(r.Name)
			return prepare(ctx, va, volume, id)
		}
		assert.True(t, preconditions.IsNotSent(r.Try(r.a)))
		r.Expect(hazards.Calls{"publish m1", "unpublish m1", "publish m1"}, hazards.PublishedTo{"m1"})
		assert.Nil(t, r.VA().Status.DetachError)
	})
	timed(t, "nor writes a finalizer", func(t *testing.T, r timedRig) {
		r.lead(1)
		time.Sleep(fixture.LeaseDuration)
		require.ErrorContains(t, r.Try(r.a), "last renewed 15s ago")
		assert.Empty(t, fixture.Requests(r.client))
		r.Expect(hazards.Calls{}, hazards.PublishedTo{})
	})
}

// D10
func TestWithoutATermAFreezeAfterTheLiveReadSendsNoUnpublish(t *testing.T) {
	// freeze stops the process for ten seconds after its next read, in which another detaches and attaches again.
	freeze := func(r timedRig) {
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		read := r.VA()
		other := r.Attacher()
		other.Attachments, other.Volumes = r.VAs, r.PVs
		frozen := false
		r.client.PrependReactor("get", "volumeattachments", func(clienttesting.Action) (bool, runtime.Object, error) {
			if frozen {
				return false, nil, nil
			}
			frozen = true
			time.Sleep(10 * time.Second)
			r.Sync(other)
			r.Create()
			r.Sync(other)
			return true, read, nil
		})
	}
	timed(t, "in a Reconcile", func(t *testing.T, r timedRig) {
		r.a.Timeout = 10 * time.Minute
		freeze(r)
		assert.True(t, preconditions.IsNotSent(r.Try(r.a)))
		assert.Equal(t, []string{"publish m1", "unpublish m1", "publish m1"}, r.Calls)
	})
	timed(t, "in a Call around BeginDetach", func(t *testing.T, r timedRig) {
		freeze(r)
		err := preconditions.Call{
			Timeout: 10 * time.Minute,
			Authorize: func(ctx context.Context) error {
				return fixture.ErrorOf(attach.BeginDetach(ctx, r.a.Attachments, r.VA()))
			},
			Send: func(context.Context) error { return nil },
		}.Do(t.Context())
		require.ErrorContains(t, err, "authorized more than 10s ago")
	})
}

// A40
func TestATermThatNoElectorUsesShowsOnTheObject(t *testing.T) {
	r, _ := rig(t)
	a := r.Attacher()
	a.Term = &preconditions.Term{}
	require.ErrorContains(t, r.Try(a), "leader election is off")
	require.NotNil(t, r.VA().Status.AttachError)
	assert.Contains(t, r.VA().Status.AttachError.Message, "leader election is off")
}

// D11
func TestWorkGoesOnAfterEtcdIsRestored(t *testing.T) {
	timed(t, "from before the attach", func(t *testing.T, r timedRig) {
		backup := fakeapi.New()
		require.NoError(t, backup.Add(r.VA()))
		r.lead(1)
		r.does(attached)

		r.VAs = backup.Client().StorageV1().VolumeAttachments()
		r.a.Attachments = r.VAs
		r.a.CachedAttachment = fixture.Live(t.Context(), r.VAs)
		time.Sleep(10 * time.Second)
		r.lead(1)
		r.does(attached)
		fixture.Delete(r.VAs, r.Name)
		r.does(detached)
	})

	// undoDelete restores a backup from before a delete, which the cache goes on showing. The new leader's first
	// request, for another object, shows it a resourceVersion below that of the cached copy.
	undoDelete := func(r timedRig, beforeTheRestore func()) {
		other := r.onNodeB()
		r.elsewhere(r.Name)
		backup := fakeapi.New()
		require.NoError(r.T, backup.Add(r.VA(), fixture.Get(r.VAs, other)))
		for range 100 {
			fixture.Touch(r.VAs, r.VA())
		}
		fixture.Delete(r.VAs, r.Name)
		stale := r.VA()
		r.cache(stale)
		beforeTheRestore()

		r.VAs = backup.Client().StorageV1().VolumeAttachments()
		r.a.Attachments = r.VAs
		time.Sleep(10 * time.Second)
		r.lead(3)
		r.cache(fixture.Get(r.VAs, other))
		require.NoError(r.T, fixture.ErrorOf(r.a.Reconcile(r.T.Context(), other)))
		r.cache(stale)
	}
	timed(t, "from before a delete that the cache still shows", func(_ *testing.T, r timedRig) {
		undoDelete(r, func() {})
		r.does(alreadyAttached)
	})
	timed(t, "from before a detach that failed in an earlier term", func(_ *testing.T, r timedRig) {
		r.lead(1)
		r.does(attached)
		undoDelete(r, func() { r.failOnce("unpublish m1", fixture.StatusError(fixture.Internal)) })
		r.does(alreadyAttached)
		r.does(alreadyAttached) // a live copy that was wanted does not vouch for the cached one
	})
}
