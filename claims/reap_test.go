package claims_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// A backend records calls. A holder is gone if its name starts with "dead" or is in stopped.
type backend struct {
	claims.Config
	stopped sync.Map
	onCall  func(call string) error

	mu    sync.Mutex
	calls []string
}

func newBackend(store claims.Store) *backend {
	b := &backend{onCall: func(string) error { return nil }}
	call := func(step string) func(context.Context, string, claims.Claim) error {
		return func(_ context.Context, volume string, c claims.Claim) error {
			text := step + " " + volume + " " + c.Holder.Name
			b.mu.Lock()
			b.calls = append(b.calls, text)
			b.mu.Unlock()
			return b.onCall(text)
		}
	}
	b.Config = claims.Config{Store: store, NodeUnpublish: call("node"), ControllerUnpublish: call("controller")}
	b.InUse = unmounted
	b.Gone = func(_ context.Context, h claims.Holder) (bool, error) {
		_, stopped := b.stopped.Load(h.Name)
		return stopped || strings.HasPrefix(h.Name, "dead"), nil
	}
	return b
}

func unmounted(context.Context, string, claims.Claim) (bool, error) { return false, nil }

func (b *backend) taken() (calls []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	calls, b.calls = b.calls, nil
	return calls
}

func (b *backend) acquire(t testing.TB, volume string, c claims.Claim) {
	require.NoError(t, claims.Acquire(t.Context(), b.Store, volume, c))
}

// failCall makes one call fail whenever it is made.
func (b *backend) failCall(failing string, err error) {
	b.onCall = func(call string) error {
		if call == failing {
			return err
		}
		return nil
	}
}

// releaseAndAcquire frees a claim on the volume "v" and makes it anew, as another process would.
func releaseAndAcquire(ctx context.Context, store claims.Store, c claims.Claim) error {
	if err := claims.Release(ctx, newBackend(store).Config, "v", c.Holder); err != nil {
		return err
	}
	return claims.Acquire(ctx, store, "v", c)
}

// onConfigMaps returns the requests with these verbs, as fixture.Requests has them.
func onConfigMaps(verbs ...string) (requests []string) {
	for _, verb := range verbs {
		requests = append(requests, verb+" configmaps")
	}
	return requests
}

func job(name, nodeID string) claims.Claim {
	return claims.Claim{Holder: claims.Holder{Kind: "Job", Name: name}, NodeID: nodeID, Mode: claims.ManyWriters}
}

func TestAcquireEnforcesTheMode(t *testing.T) {
	sharedOn := map[claims.Mode][]string{ // the nodes on which a second claim of the same mode is accepted
		claims.SingleNode:  {"same"},
		claims.ManyReaders: {"same", "other"},
		claims.ManyWriters: {"same", "other"},
	}
	for first := claims.SingleWriter; first <= claims.ManyWriters; first++ {
		for second := claims.SingleWriter; second <= claims.ManyWriters; second++ {
			for _, node := range []string{"same", "other"} {
				b := newBackend(&claims.MemoryStore{})
				holder, rival := job("holder", "same"), job("rival", node)
				holder.Mode, rival.Mode = first, second
				b.acquire(t, "v", holder)
				b.acquire(t, "v", holder)
				err := claims.Acquire(t.Context(), b.Store, "v", rival)
				if second == first && slices.Contains(sharedOn[first], node) {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, claims.ErrRefused)
					require.ErrorContains(t, err, `Job "holder" holds it`)
				}
			}
		}
	}
}

func TestAReleaseRefusesAcquiresOnItsNodeOnly(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("dead", "n"))
	b.onCall = func(string) error {
		assert.ErrorIs(t, claims.Acquire(t.Context(), b.Store, "v", job("new", "n")), claims.ErrRefused)
		return claims.Acquire(t.Context(), b.Store, "v", job("new", "other"))
	}
	require.NoError(t, claims.Release(t.Context(), b.Config, "v", job("dead", "n").Holder))
	assert.Equal(t, []string{"node v dead", "controller v dead"}, b.taken(), "a conflict repeats no call")
	b.acquire(t, "v", job("new", "n"))
}

func TestBadInputIsRefusedBeforeAnyRequest(t *testing.T) {
	client := fakeapi.New().Client()
	ctx := t.Context()
	store := configMapStore(client)
	_, noStore := claims.ReapOnStart(ctx, claims.Config{})
	_, noGone := claims.NewWatcher(claims.Config{Store: store}, claims.Schedule{})
	podGone := claims.PodGone(client.CoreV1().Pods)
	_, wrongKind := podGone(ctx, claims.Holder{Kind: "Job", Namespace: "ns", Name: "n", UID: "u"})
	attachmentGone := claims.VolumeAttachmentGone(client.StorageV1().VolumeAttachments())
	_, noUID := attachmentGone(ctx, claims.Holder{Kind: "VolumeAttachment", Name: "n"})
	pending := job("a", "n")
	pending.Attributes = map[string]string{"csistate/pending": "true"}
	for want, err := range map[string]error{
		`"csistate/pending" is reserved`: claims.Acquire(ctx, store, "v", pending), // C18
		"holder kind":                    claims.Acquire(ctx, store, "v", oldFence()),
		`"*" is reserved`:                claims.Acquire(ctx, store, "v", job("a", "*")),
		"no Store":                       noStore,
		"no Gone":                        noGone,
		"not a Pod":                      wrongKind,
		"a UID":                          noUID,
		"volume ID":                      claims.Acquire(ctx, store, "", job("a", "n")),
		"not valid UTF-8":                claims.Acquire(ctx, store, "v", job("\xff", "n")),
		"no node ID":                     claims.Acquire(ctx, store, "v", job("a", "")),
		"store is nil":                   claims.Acquire(ctx, nil, "v", job("a", "n")),
		"NodeUnpublish or":               claims.Release(ctx, claims.Config{Store: store}, "v", job("a", "n").Holder),
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.Empty(t, fixture.Requests(client))
}

func TestTheReportSaysWhatHappenedAndWhy(t *testing.T) {
	broken := errors.New("broken")
	b := newBackend(&claims.MemoryStore{})
	b.Workers = 1
	b.acquire(t, "a", job("dead", "n"))
	b.acquire(t, "b", job("alive", "n"))
	b.acquire(t, "c", job("dead", "n"))
	b.acquire(t, "c", job("dead too", "n"))
	b.failCall("controller a dead", broken)

	b.DryRun = true
	assert.Len(t, fixture.Must(claims.ReapOnStart(t.Context(), b.Config)).Released, 3)
	assert.Empty(t, b.taken())

	b.DryRun = false
	report, err := claims.ReapOnStart(t.Context(), b.Config)
	require.ErrorIs(t, err, broken)
	require.Len(t, report.Failed, 1)
	const failed = `volume "a": Job "dead": failed: its holder is gone: controller unpublish: broken`
	assert.Equal(t, failed, report.Failed[0].String())
	assert.Equal(t, claims.NodeDetached, report.Failed[0].Claim.Checkpoint)
	alive := fixture.Must(b.Store.Get(t.Context(), "b")).Claims[0]
	kept := claims.Outcome{Volume: "b", Claim: alive, Verdict: claims.Kept, Reason: "its holder is alive"}
	assert.Equal(t, []claims.Outcome{kept}, report.Kept)
	assert.Equal(t, `volume "b": Job "alive": kept: its holder is alive`, kept.String())
	assert.Len(t, report.Released, 2)
	assert.Equal(t, []string{
		"node a dead",
		"controller a dead",
		"node c dead",
		"node c dead too",
		"controller c dead too", // only the last claim on a node detaches it
	}, b.taken())
}

func TestAcquiringAfterTheLivenessCheckDefeatsTheRelease(t *testing.T) {
	b := newBackend(configMapStore(fakeapi.New().Client()))
	b.acquire(t, "v", job("back", "n"))
	b.Gone = func(ctx context.Context, _ claims.Holder) (bool, error) {
		return true, claims.Acquire(ctx, b.Store, "v", job("back", "n"))
	}
	assert.Equal(t, "it was acquired again", fixture.Must(claims.ReapOnStart(t.Context(), b.Config)).Kept[0].Reason)
	assert.Empty(t, b.taken())
}

func TestAcquiringAgainDefeatsTheRestOfARelease(t *testing.T) {
	b := newBackend(&claims.MemoryStore{})
	b.acquire(t, "v", job("back", "n1"))
	b.acquire(t, "v", job("back", "n2"))
	b.NodeUnpublish = nil
	b.prepareWith(func() error { return claims.Acquire(t.Context(), b.Store, "v", job("back", "n2")) })
	err := claims.Release(t.Context(), b.Config, "v", job("back", "n1").Holder)
	require.ErrorIs(t, err, claims.ErrConflict)
	assert.True(t, preconditions.IsStale(err))
	assert.Len(t, b.taken(), 1)
}

func TestALateCheckpointDoesNotLandOnALaterRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &claims.MemoryStore{}
		late, other := newBackend(store), newBackend(store)
		claim := job("dead", "n")
		late.acquire(t, "v", claim)
		late.onCall = func(string) error {
			late.onCall = func(string) error { return nil }
			assert.NoError(t, claims.Release(t.Context(), other.Config, "v", claim.Holder))
			time.Sleep(2 * time.Minute) // for the fence
			other.acquire(t, "v", claim)
			other.onCall = func(string) error { return errors.New("still mounted") }
			assert.Error(t, claims.Release(t.Context(), other.Config, "v", claim.Holder))
			return nil
		}
		require.NoError(t, claims.Release(t.Context(), late.Config, "v", claim.Holder))
		assert.Equal(t, claims.Releasing, fixture.Must(store.Get(t.Context(), "v")).Claims[0].Checkpoint)
	})
}

// hooked lets a test step in around a store's methods.
type hooked struct {
	claims.Store
	afterPut    func()
	afterGet    func()
	beforeYield func() error
	watchErr    func() error
}

func (h hooked) Get(ctx context.Context, volume string) (claims.Record, error) {
	if h.afterGet != nil {
		defer h.afterGet()
	}
	return h.Store.Get(ctx, volume)
}

func (h hooked) Put(ctx context.Context, r claims.Record) (string, error) {
	if h.afterPut != nil {
		defer h.afterPut()
	}
	return h.Store.Put(ctx, r)
}

func (h hooked) List(ctx context.Context) iter.Seq2[claims.Record, error] {
	return func(yield func(claims.Record, error) bool) {
		for r, err := range h.Store.List(ctx) {
			if h.beforeYield != nil {
				err = h.beforeYield()
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

func (h hooked) Watch(ctx context.Context) (iter.Seq[string], error) {
	if h.watchErr != nil {
		if err := h.watchErr(); err != nil {
			return nil, err
		}
	}
	return h.Store.Watch(ctx)
}

func TestAListedReleaseIsReadAgainBeforeItIsResumed(t *testing.T) {
	store := &claims.MemoryStore{}
	claim := job("back", "n")
	other := newBackend(store)
	other.acquire(t, "v", claim)
	other.onCall = func(string) error { return fixture.StatusError(fixture.Internal) }
	require.Error(t, claims.Release(t.Context(), other.Config, "v", claim.Holder))
	afterTheList := func() error { return releaseAndAcquire(t.Context(), store, claim) }
	b := newBackend(hooked{Store: store, beforeYield: afterTheList})
	fixture.Must(claims.ReapOnStart(t.Context(), b.Config))
	assert.Empty(t, b.taken())
}

func TestALeaderFrozenAfterItsCheckpointSendsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(hooked{Store: &claims.MemoryStore{}, afterPut: func() { time.Sleep(time.Hour) }})
		b.acquire(t, "v", job("dead", "n"))
		_, err := claims.ReapOnStart(t.Context(), b.Config)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Empty(t, b.taken())
	})
}

func TestAPassWithNothingToReleaseOnlyLists(t *testing.T) {
	client := fakeapi.New().Client()
	b := newBackend(configMapStore(client))
	for i := range 1001 {
		b.acquire(t, fmt.Sprint(i), job("alive", "n"))
	}
	client.ClearActions()
	report := fixture.Must(claims.ReapOnStart(t.Context(), b.Config))
	assert.Equal(t, 1001, report.KeptTotal)
	assert.Len(t, report.Kept, 1000)
	assert.Equal(t, onConfigMaps("list", "list", "list", "list", "list"), fixture.Requests(client))
}

func TestRequestsForAClaimsLife(t *testing.T) {
	client := fakeapi.New().Client()
	b := newBackend(configMapStore(client))
	b.acquire(t, "v", job("dead", "n"))
	assert.Equal(t, onConfigMaps("get", "create"), fixture.Requests(client))
	fixture.Must(claims.ReapOnStart(t.Context(), b.Config))
	assert.Equal(t, onConfigMaps("list", "patch", "patch", "delete"), fixture.Requests(client))
}

func TestVolumeAttachmentGone(t *testing.T) {
	client := fakeapi.New().Client()
	vas := client.StorageV1().VolumeAttachments()
	va := fixture.Attachment(client, "va", "pv", "n", fixture.Finalizer, "a/b")
	holder := claims.Holder{Kind: "VolumeAttachment", Name: "va", UID: va.UID}
	gone := func() bool { return fixture.Must(claims.VolumeAttachmentGone(vas)(t.Context(), holder)) }
	assert.False(t, gone())
	fixture.Delete(vas, "va")
	assert.False(t, gone(), "the attacher has yet to call ControllerUnpublishVolume")
	fixture.Patch(vas, "va", `{"metadata":{"finalizers":["a/b"]}}`)
	assert.True(t, gone())
	fixture.Remove(vas, "va")
	assert.True(t, gone())
	fixture.Attachment(client, "va", "pv", "n")
	assert.True(t, gone(), "another UID")
}
