package claims_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// prepareWith makes the controller unpublish run prepare first.
func (b *backend) prepareWith(prepare func() error) {
	unpublish := b.ControllerUnpublish
	b.ControllerUnpublish = nil
	type call = func(context.Context) error
	b.PrepareControllerUnpublish = func(_ context.Context, volume string, c claims.Claim) (call, error) {
		return func(ctx context.Context) error { return unpublish(ctx, volume, c) }, prepare()
	}
}

// checkpoint returns that of the first claim on the volume "v".
func (b *backend) checkpoint(t *testing.T) claims.Checkpoint {
	return fixture.Must(b.Store.Get(t.Context(), "v")).Claims[0].Checkpoint
}

func TestAnUnpublishIsPreparedBeforeItsCheckpoint(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("dead", "n"))
	var seen []claims.Checkpoint
	b.prepareWith(func() error {
		seen = append(seen, b.checkpoint(t))
		return nil
	})
	fixture.Must(claims.ReapOnStart(t.Context(), b.Config))
	assert.Equal(t, []claims.Checkpoint{claims.Releasing}, seen)
	assert.Equal(t, released("v", "dead"), b.taken())
}

func TestAMissingSecretBeginsNoRelease(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("dead", "n"))
	missing := apierrors.NewNotFound(corev1.Resource("secrets"), "array")
	b.NodeUnpublish = nil
	b.prepareWith(func() error { return missing })

	err := claims.Release(t.Context(), b.Config, "v", job("dead", "n").Holder)
	require.ErrorIs(t, err, missing)
	assert.True(t, preconditions.IsNotSent(err))
	assert.False(t, preconditions.IsGone(err))
	assert.Equal(t, claims.Held, b.checkpoint(t))
	assert.Empty(t, b.taken())

	b.ControllerUnpublish = func(context.Context, string, claims.Claim) error { return nil }
	require.ErrorContains(t, claims.Release(t.Context(), b.Config, "v", job("dead", "n").Holder), "both")
}

func TestAPrepareThatReturnsNoCallBeginsNoRelease(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("dead", "n"))
	b.NodeUnpublish, b.ControllerUnpublish = nil, nil
	b.PrepareControllerUnpublish = func(context.Context, string, claims.Claim) (func(context.Context) error, error) {
		return nil, nil
	}

	err := claims.Release(t.Context(), b.Config, "v", job("dead", "n").Holder)
	require.ErrorContains(t, err, "neither a call nor an error")
	assert.Equal(t, claims.Held, b.checkpoint(t))
}

func TestACallbacksNotFoundIsNotGone(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("dead", "n"))
	missing := apierrors.NewNotFound(corev1.Resource("secrets"), "array")
	b.onCall = func(string) error { return missing }
	unknown := b.Config
	unknown.Gone = func(context.Context, claims.Holder) (bool, error) { return false, missing }
	for _, cfg := range []claims.Config{unknown, b.Config} {
		_, err := claims.ReapOnStart(t.Context(), cfg)
		require.ErrorIs(t, err, missing)
		assert.False(t, preconditions.IsGone(err))
	}
}

func TestOnlyALeaderReaps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &hooked{Store: &claims.MemoryStore{}}
		b := newBackend(store)
		b.Term, b.Timeout = &preconditions.Term{}, 10*time.Minute
		b.acquire(t, "v", job("dead", "n"))
		fixture.Lead(b.Term, 0)

		store.afterPut = func() { time.Sleep(fixture.LeaseDuration) } // a freeze that only the term notices
		_, err := claims.ReapOnStart(t.Context(), b.Config)
		assert.True(t, preconditions.IsNotSent(err))
		assert.Empty(t, b.taken())

		// Any replica may serve a CSI call.
		require.NoError(t, claims.Release(t.Context(), b.Config, "v", job("dead", "n").Holder))
		assert.Equal(t, released("v", "dead"), b.taken())
	})
}

func TestAnAcquireCountsOnlyIfTheReplyShowsIt(t *testing.T) {
	for lacking, strip := range map[string]func(*corev1.ConfigMap){
		"the label":  func(cm *corev1.ConfigMap) { cm.Labels = nil },
		"the record": func(cm *corev1.ConfigMap) { cm.Data = nil },
	} {
		client := fakeapi.New().Client()
		fixture.Webhook(client, strip)
		for _, holder := range []string{"created", "patched"} {
			err := claims.Acquire(t.Context(), configMapStore(client), "v", job(holder, "n"))
			require.ErrorContains(t, err, "lacks "+lacking)
		}
	}
}

func TestAPublishCountsOnlyIfTheReplyShowsItsAttributes(t *testing.T) {
	client := fakeapi.New().Client()
	fixture.Webhook(client, func(cm *corev1.ConfigMap) { delete(cm.Data, "ledger.json") })
	ledger := fixture.Must(claims.NewLedger(newBackend(configMapStore(client)).Config, claims.Schedule{}))
	err := ledger.Publish(t.Context(), singleWriterOn("n"), noPublish)
	require.ErrorContains(t, err, "lacks the record")
	assert.True(t, preconditions.IsNotSent(err))
}
