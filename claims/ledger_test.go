package claims_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/drivererr"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// CSI's access modes.
const (
	singleNodeWriter claims.AccessMode = iota + 1
	singleNodeReaderOnly
	multiNodeReaderOnly
	multiNodeSingleWriter
	multiNodeMultiWriter
	singleNodeSingleWriter
	singleNodeMultiWriter
)

// An array is the backend of one volume, "v". It refuses a call that arrives after its deadline.
type array struct {
	mu    sync.Mutex
	nodes map[string]bool
	calls []string
}

func (a *array) call(ctx context.Context, who, op, nodeID string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	a.calls = append(a.calls, fmt.Sprintf("%s: %s %q", who, op, nodeID))
	switch {
	case op == "publish":
		a.nodes[nodeID] = true
	case nodeID == "":
		clear(a.nodes)
	default:
		delete(a.nodes, nodeID)
	}
	return nil
}

func (a *array) taken() (calls []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	calls, a.calls = a.calls, nil
	return calls
}

func (a *array) attached() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Sorted(maps.Keys(a.nodes))
}

// A replica is one process of a driver, with a Timeout of a minute.
type replica struct {
	*claims.Ledger
	*array
	t     *testing.T
	name  string
	store claims.Store

	mu   sync.Mutex
	next func() error // runs once, before the next call reaches the array
}

// replicas returns two replicas, "a" and "b", on one API server.
func replicas(t *testing.T, edits ...func(*claims.Config)) (a, b *replica) {
	api := fakeapi.New()
	shared := &array{nodes: map[string]bool{}}
	start := func(name string) *replica {
		r := &replica{array: shared, t: t, name: name, store: configMapStore(api.Client())}
		finish := func(ctx context.Context, _ string, c claims.Claim) error { return r.send(ctx, "finish", c.NodeID) }
		cfg := claims.Config{Store: r.store, ControllerUnpublish: finish, InUse: unmounted}
		for _, edit := range edits {
			edit(&cfg)
		}
		r.Ledger = fixture.Must(claims.NewLedger(cfg, claims.Schedule{}))
		return r
	}
	return start("a"), start("b")
}

func (r *replica) beforeNextCall(f func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = f
}

func (r *replica) failNextCall(err error) { r.beforeNextCall(func() error { return err }) }

// freezeNextCall holds up the next call, after its authorization.
func (r *replica) freezeNextCall(d time.Duration) {
	r.beforeNextCall(func() error {
		time.Sleep(d)
		return nil
	})
}

func (r *replica) send(ctx context.Context, op, nodeID string) error {
	r.mu.Lock()
	next := r.next
	r.next = nil
	r.mu.Unlock()
	if next != nil {
		if err := next(); err != nil {
			return err
		}
	}
	return r.call(ctx, r.name, op, nodeID)
}

func (r *replica) publishAs(p claims.Publication) error {
	p.Volume = "v"
	return r.Publish(r.t.Context(), p, func(ctx context.Context) error { return r.send(ctx, "publish", p.NodeID) })
}

func (r *replica) publish(nodeID string) error {
	return r.publishAs(singleWriterOn(nodeID))
}

// publishFor publishes to the node "n" for a holder.
func (r *replica) publishFor(holder claims.Holder) error {
	p := singleWriterOn("n")
	p.Holder, p.Node = holder, "node"
	return r.publishAs(p)
}

func singleWriterOn(nodeID string) claims.Publication {
	return claims.Publication{Volume: "v", NodeID: nodeID, AccessMode: singleNodeWriter}
}

func (r *replica) unpublish(nodeID string) error {
	send := func(ctx context.Context, id string) error { return r.send(ctx, "unpublish", id) }
	return r.Unpublish(r.t.Context(), "v", nodeID, send)
}

func (r *replica) stored() []claims.Claim {
	return fixture.Must(r.store.Get(r.t.Context(), "v")).Claims
}

// start runs f until it blocks, and returns a function that waits for its result.
func start(t *testing.T, f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	wait = sync.OnceValue(func() error { return <-result })
	t.Cleanup(func() { _ = wait() })
	return wait
}

func (r *replica) lead() {
	_ = start(r.t, func() error {
		r.Run(r.t.Context())
		return nil
	})
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func codeOf(err error) drivererr.Code { return drivererr.Code(claims.Code(err)) }

func TestTheLedgerIsIdempotent(t *testing.T) {
	a, b := replicas(t)
	require.NoError(t, a.publish("n"))
	require.NoError(t, b.publish("n"))
	assert.Len(t, a.stored(), 1)
	require.NoError(t, a.unpublish("n"))
	require.NoError(t, b.unpublish("n"))
	assert.Empty(t, a.stored())
	assert.Equal(t, []string{`a: publish "n"`, `b: publish "n"`, `a: unpublish "n"`, `b: unpublish "n"`}, a.taken())
	require.NoError(t, b.publish("n"), "nothing holds up a re-attach")
}

func TestRequestsForAPublicationsLife(t *testing.T) {
	client := fakeapi.New().Client()
	b := newBackend(configMapStore(client))
	b.NodeUnpublish = nil
	ledger := fixture.Must(claims.NewLedger(b.Config, claims.Schedule{}))
	publication := singleWriterOn("n")

	require.NoError(t, ledger.Publish(t.Context(), publication, noPublish))
	assert.Equal(t, onConfigMaps("get", "create", "patch"), fixture.Requests(client))
	require.NoError(t, ledger.Unpublish(t.Context(), "v", "n", noUnpublish))
	assert.Equal(t, onConfigMaps("get", "patch", "delete"), fixture.Requests(client))
	require.NoError(t, ledger.Unpublish(t.Context(), "v", "n", noUnpublish))
	assert.Equal(t, onConfigMaps("get", "create", "delete"), fixture.Requests(client))
}

func noPublish(context.Context) error { return nil }

func noUnpublish(context.Context, string) error { return nil }

func TestTheLedgerEnforcesTheAccessMode(t *testing.T) {
	writer := func(mode claims.AccessMode) claims.Publication { return claims.Publication{AccessMode: mode} }
	reader := func(mode claims.AccessMode) claims.Publication {
		return claims.Publication{AccessMode: mode, ReadOnly: true}
	}
	const exists, elsewhere = drivererr.AlreadyExists, drivererr.FailedPrecondition
	for _, test := range []struct {
		first, second       claims.Publication
		sameNode, otherNode drivererr.Code
	}{
		{first: writer(singleNodeWriter), second: writer(singleNodeWriter), otherNode: elsewhere},
		{first: writer(singleNodeWriter), second: reader(singleNodeWriter), sameNode: exists, otherNode: elsewhere},
		{first: writer(singleNodeWriter), second: writer(singleNodeMultiWriter), otherNode: elsewhere},
		{
			first: writer(singleNodeSingleWriter), second: writer(singleNodeMultiWriter),
			sameNode: exists, otherNode: elsewhere,
		},
		{first: reader(singleNodeReaderOnly), second: reader(singleNodeReaderOnly), otherNode: elsewhere},
		{first: writer(singleNodeWriter), second: writer(multiNodeMultiWriter), sameNode: exists, otherNode: elsewhere},
		{first: writer(multiNodeMultiWriter), second: writer(singleNodeWriter), sameNode: exists, otherNode: elsewhere},
		{first: writer(multiNodeMultiWriter), second: writer(multiNodeMultiWriter)},
		{first: writer(multiNodeMultiWriter), second: reader(multiNodeReaderOnly), sameNode: exists},
		{first: writer(multiNodeSingleWriter), second: writer(multiNodeSingleWriter), otherNode: elsewhere},
		{first: writer(multiNodeSingleWriter), second: reader(multiNodeSingleWriter), sameNode: exists},
		{first: writer(multiNodeSingleWriter), second: writer(multiNodeReaderOnly), sameNode: exists},
	} {
		for nodeID, want := range map[string]drivererr.Code{"first": test.sameNode, "other": test.otherNode} {
			a, b := replicas(t)
			test.first.NodeID, test.second.NodeID = "first", nodeID
			require.NoError(t, a.publishAs(test.first))
			err := b.publishAs(test.second)
			assert.Equal(t, want, codeOf(err), "%+v, on the %s node: %v", test, nodeID, err)
			assert.Equal(t, err == nil, len(a.taken()) == 2, "a refusal makes no call")
		}
	}
}

func TestTheLedgerRespectsClaimsThatAcquireMade(t *testing.T) {
	a, _ := replicas(t)
	claim := job("pod", "n1")
	claim.Mode = claims.SingleWriter
	require.NoError(t, claims.Acquire(t.Context(), a.store, "v", claim))
	require.ErrorIs(t, a.publish("n2"), claims.ErrPublishedElsewhere)
	require.NoError(t, a.publish("n1"))
	require.NoError(t, a.unpublish("n1"))
	assert.Empty(t, a.stored())
	assert.Equal(t, []string{`a: publish "n1"`, `a: unpublish "n1"`}, a.taken())
}

func TestAnUnpublishConcernsOneNodeOrAll(t *testing.T) {
	a, _ := replicas(t)
	for _, nodeID := range []string{"n1", "n2", "n3"} {
		p := claims.Publication{NodeID: nodeID, AccessMode: multiNodeMultiWriter}
		p.Holder, p.Node = job("one", "").Holder, nodeID
		require.NoError(t, a.publishAs(p))
	}
	a.nodes["from before the ledger"] = true
	a.taken()

	require.NoError(t, a.unpublish("n2"))
	assert.Equal(t, []string{"from before the ledger", "n1", "n3"}, a.attached())
	assert.Equal(t, []string{`a: unpublish "n2"`}, a.taken())

	require.NoError(t, a.unpublish(""))
	assert.Equal(t, []string{`a: unpublish "n1"`, `a: unpublish "n3"`, `a: unpublish ""`}, a.taken())
	assert.Empty(t, a.attached())
	assert.Empty(t, a.stored())
}

func TestAdoptingTheLedgerDetachesOnlyOnRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		everyoneIsGone := func(cfg *claims.Config) {
			cfg.Gone = func(context.Context, claims.Holder) (bool, error) { return true, nil }
		}
		a, _ := replicas(t, everyoneIsGone)
		a.nodes["known"], a.nodes["unknown"] = true, true
		a.lead()
		require.NoError(t, a.Publish(t.Context(), singleWriterOn("known"), noPublish))
		pass(time.Hour)
		assert.Empty(t, a.taken())
		require.ErrorIs(t, a.publish("other"), claims.ErrPublishedElsewhere)

		require.NoError(t, a.unpublish("unknown"))
		assert.Equal(t, []string{"known"}, a.attached())
	})
}

func TestADryRunDoesNotConcernACSICall(t *testing.T) {
	a, _ := replicas(t, func(cfg *claims.Config) { cfg.DryRun = true })
	require.NoError(t, a.publish("n"))
	require.NoError(t, a.unpublish("n"))
	assert.Empty(t, a.attached())
}

func TestAFailedPublishKeepsItsClaimUnlessItWasRefused(t *testing.T) {
	a, b := replicas(t)
	a.failNextCall(fixture.StatusError(drivererr.NotFound))
	assert.Equal(t, drivererr.NotFound, codeOf(a.publish("no such node")))
	assert.Empty(t, a.stored())

	a.failNextCall(fixture.StatusError(fixture.Internal))
	assert.Equal(t, fixture.Internal, codeOf(a.publish("n1")))
	a.failNextCall(fixture.StatusError(drivererr.NotFound))
	require.Error(t, a.publish("n1"))
	require.ErrorIs(t, b.publish("n2"), claims.ErrPublishedElsewhere, "the first call may have attached it")

	require.NoError(t, b.unpublish("n1"))
	require.NoError(t, b.publish("n2"))
}

// C17
func TestAlreadyExistsSaysThatTheNodeHasTheVolume(t *testing.T) {
	a, b := replicas(t)
	readOnly := singleWriterOn("n1")
	readOnly.ReadOnly = true
	a.failNextCall(fixture.StatusError(drivererr.AlreadyExists))
	assert.Equal(t, drivererr.AlreadyExists, codeOf(a.publishAs(readOnly)))
	require.ErrorIs(t, b.publish("n2"), claims.ErrPublishedElsewhere)
	require.NoError(t, b.publish("n1"), "the capability that was refused is not the node's")
}

func TestAlreadyExistsLeavesACapabilityThatIsKnown(t *testing.T) {
	a, _ := replicas(t)
	writer := claims.Publication{NodeID: "n1", AccessMode: multiNodeSingleWriter}
	require.NoError(t, a.publishAs(writer))
	a.failNextCall(fixture.StatusError(drivererr.AlreadyExists))
	require.Error(t, a.publishAs(writer))
	writer.NodeID = "n2"
	require.ErrorIs(t, a.publishAs(writer), claims.ErrPublishedElsewhere)
}

// C20
func TestTheLedgerComparesTheAccessType(t *testing.T) {
	a, b := replicas(t)
	block, mount := singleWriterOn("n"), singleWriterOn("n")
	block.Block, mount.Block = ptr.To(true), ptr.To(false)
	require.NoError(t, a.publish("n"), "as by a driver that does not say")
	require.NoError(t, a.publishAs(block))
	require.NoError(t, b.publishAs(block))
	assert.Equal(t, drivererr.AlreadyExists, codeOf(b.publishAs(mount)))
}

func TestAFailedUnpublishOfAnUnknownNodeHoldsUpNoOther(t *testing.T) {
	a, _ := replicas(t)
	a.failNextCall(fixture.StatusError(drivererr.NotFound))
	assert.Equal(t, drivererr.NotFound, codeOf(a.unpublish("n1")))
	assert.Empty(t, a.stored())

	a.failNextCall(errors.New("connection reset"))
	assert.Equal(t, drivererr.Unavailable, codeOf(a.unpublish("n1")))
	require.ErrorIs(t, a.publish("n1"), claims.ErrPending)
	require.ErrorIs(t, claims.Acquire(t.Context(), a.store, "v", job("pod", "n1")), claims.ErrRefused)
	require.NoError(t, claims.Acquire(t.Context(), a.store, "v", job("pod", "n2")))
}

func TestTheLedgerRefusesBadInputBeforeAnyRequest(t *testing.T) {
	client := fakeapi.New().Client()
	ctx := t.Context()
	cfg := newBackend(configMapStore(client)).Config
	ledger := fixture.Must(claims.NewLedger(cfg, claims.Schedule{}))
	fence := claims.Holder{Kind: "ControllerUnpublishVolume", Name: "fence"}
	publish := func(edit func(*claims.Publication)) error {
		p := singleWriterOn("n")
		edit(&p)
		return ledger.Publish(ctx, p, noPublish)
	}
	for want, err := range map[string]error{
		`volume ID ""`:        publish(func(p *claims.Publication) { p.Volume = "" }),
		"node ID is empty":    publish(func(p *claims.Publication) { p.NodeID = "" }),
		`"*" is reserved`:     publish(func(p *claims.Publication) { p.NodeID = "*" }),
		"mode is UNKNOWN":     publish(func(p *claims.Publication) { p.AccessMode = 0 }),
		"mode is unknown (8)": publish(func(p *claims.Publication) { p.AccessMode = 8 }),
		"a kind and a name":   publish(func(p *claims.Publication) { p.Holder.Kind = "Pod" }),
		"not valid UTF-8":     publish(func(p *claims.Publication) { p.Node = "\xff" }),
		"holder kind":         publish(func(p *claims.Publication) { p.Holder = fence }),
		"needs a Node":        publish(func(p *claims.Publication) { p.Holder = job("pod", "").Holder }), // C29
		`volume ID "\xff"`:    ledger.Unpublish(ctx, "\xff", "n", noUnpublish),
		`node ID "\xff"`:      ledger.Unpublish(ctx, "v", "\xff", noUnpublish),
	} {
		require.ErrorContains(t, err, want)
		assert.Equal(t, drivererr.InvalidArgument, codeOf(err), want)
	}
	require.ErrorContains(t, ledger.Unpublish(ctx, "v", "n", nil), "function is nil")
	require.ErrorContains(t, ledger.Publish(ctx, singleWriterOn("n"), nil), "function is nil")
	cfg.ControllerUnpublish = nil
	require.ErrorContains(t, fixture.ErrorOf(claims.NewLedger(cfg, claims.Schedule{})), "no ControllerUnpublish")
	assert.Empty(t, fixture.Requests(client))
}
