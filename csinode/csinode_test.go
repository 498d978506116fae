package csinode_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

func ensure(ctx context.Context, c kubernetes.Interface) (csinode.Result, error) {
	return csinode.EnsureCSINodeOwned(ctx, c.StorageV1().CSINodes(), c.CoreV1().Nodes(), "n")
}

func register(ctx context.Context, c kubernetes.Interface, driver, nodeID string) error {
	entry := storagev1.CSINodeDriver{Name: driver, NodeID: nodeID}
	_, err := csinode.Register(ctx, c.StorageV1().CSINodes(), c.CoreV1().Nodes(), "n", entry)
	return err
}

func live(c kubernetes.Interface) *storagev1.CSINode {
	return fixture.Get(c.StorageV1().CSINodes(), "n")
}

type registration struct{ driver, nodeID string }

func entries(c kubernetes.Interface) (all []registration) {
	if csiNode := live(c); csiNode != nil {
		for _, d := range csiNode.Spec.Drivers {
			all = append(all, registration{driver: d.Name, nodeID: d.NodeID})
		}
	}
	return all
}

func replaceNode(c kubernetes.Interface) {
	fixture.Delete(c.CoreV1().Nodes(), "n")
	fixture.Node(c, "n")
}

func TestHazards(t *testing.T) {
	api := fakeapi.New()
	hazards.CSINode(t, func(string) hazards.Cluster {
		return hazards.Cluster{Admin: api.Client(), Subject: api.Client()}
	})
}

func TestEnsureKeepsCreatesAndReplaces(t *testing.T) {
	c := fakeapi.New().Client()

	// A CSINode that the live Node owns is kept.
	old := fixture.CSINode(c, fixture.Node(c, "n"), "m1")
	c.ClearActions()
	assert.Equal(t, csinode.Result{CSINode: old}, fixture.Must(ensure(t.Context(), c)))
	assert.Equal(t, []string{"get csinodes", "get nodes"}, fixture.Requests(c))

	// One that an earlier Node owns is replaced.
	replaceNode(c)
	c.ClearActions()
	result := fixture.Must(ensure(t.Context(), c))
	assert.Equal(t, []string{"get csinodes", "get nodes", "delete csinodes", "create csinodes"}, fixture.Requests(c))
	want := csinode.Result{CSINode: live(c), Created: true, Replaced: true, Dropped: []string{fixture.Driver}}
	assert.Equal(t, want, result)
	assert.Empty(t, entries(c))
	node := fixture.Get(c.CoreV1().Nodes(), "n")
	assert.True(t, csinode.OwnedBy(live(c), node))
	assert.False(t, csinode.OwnedBy(old, node))
	assert.False(t, csinode.OwnedBy(nil, node))
	assert.False(t, csinode.OwnedBy(old, nil))

	// A missing one is created.
	fixture.Delete(c.StorageV1().CSINodes(), "n")
	result = fixture.Must(ensure(t.Context(), c))
	assert.Equal(t, csinode.Result{CSINode: live(c), Created: true}, result)
}

func TestEnsureRefusesAMissingNodeAndATerminatingCSINode(t *testing.T) {
	c := fakeapi.New().Client()
	fixture.CSINode(c, fixture.Node(c, "n"), "m1")
	fixture.Delete(c.CoreV1().Nodes(), "n")
	_, err := ensure(t.Context(), c)
	assert.True(t, preconditions.IsGone(err))
	assert.NotNil(t, live(c))

	fixture.Node(c, "n")
	fixture.Patch(c.StorageV1().CSINodes(), "n", `{"metadata":{"finalizers":["a/b"]}}`)
	result, err := ensure(t.Context(), c)
	require.ErrorContains(t, err, `being deleted, held by the finalizers ["a/b"]`)
	assert.Equal(t, []string{fixture.Driver}, result.Dropped)
}

func TestARegistrationCountsOnlyIfTheReplyShowsIt(t *testing.T) {
	for lacking, strip := range map[string]func(*storagev1.CSINode){
		"the owner reference": func(csiNode *storagev1.CSINode) { csiNode.OwnerReferences = nil },
		"the driver's entry":  func(csiNode *storagev1.CSINode) { csiNode.Spec.Drivers = nil },
	} {
		client := fakeapi.New().Client()
		fixture.Node(client, "n")
		fixture.Webhook(client, strip)
		require.ErrorContains(t, register(t.Context(), client, fixture.Driver, "m1"), "lacks "+lacking)
	}
}

func TestConcurrentRegistrationsAllSurvive(t *testing.T) {
	api := fakeapi.New()
	fixture.CSINode(api.Client(), fixture.Node(api.Client(), "n"), "m1")
	replaceNode(api.Client())
	var drivers sync.WaitGroup
	for i := range 32 {
		drivers.Go(func() { assert.NoError(t, register(t.Context(), api.Client(), fmt.Sprint("d", i), "m2")) })
	}
	drivers.Wait()
	api.CollectGarbage()
	assert.Len(t, entries(api.Client()), 32)
}

func TestRegisterAndUnregisterTouchOnlyTheirOwnEntry(t *testing.T) {
	ctx := t.Context()
	c := fakeapi.New().Client()
	require.NoError(t, csinode.Unregister(ctx, c.StorageV1().CSINodes(), "n", "a", "m1"))
	fixture.Node(c, "n")
	require.NoError(t, register(ctx, c, "a", "m1"))
	require.NoError(t, register(ctx, c, "b", "m1"))
	require.NoError(t, register(ctx, c, "a", "m2"))

	// The old machine cannot unregister the new one's entry.
	require.NoError(t, csinode.Unregister(ctx, c.StorageV1().CSINodes(), "n", "a", "m1"))
	assert.Equal(t, []registration{{driver: "b", nodeID: "m1"}, {driver: "a", nodeID: "m2"}}, entries(c))
	require.NoError(t, csinode.Unregister(ctx, c.StorageV1().CSINodes(), "n", "a", "m2"))
	assert.Equal(t, []registration{{driver: "b", nodeID: "m1"}}, entries(c))

	c.ClearActions()
	assert.ErrorContains(t, register(ctx, c, "b", strings.Repeat("x", 257)), "node ID")
	assert.ErrorContains(t, register(ctx, c, "not/a/name", "m1"), "driver name")
	_, err := csinode.EnsureCSINodeOwned(ctx, nil, nil, "n")
	assert.ErrorContains(t, err, "nil")
	assert.Empty(t, fixture.Requests(c))
}

func TestKeepRegisteredRestoresButDoesNotFight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakeapi.New()
		c := api.Client()
		fixture.Node(c, "n")
		ctx, cancel := context.WithCancel(t.Context())
		checks, done := make(chan error), make(chan error)
		report := func(_ csinode.Result, err error) { checks <- err }
		go func() {
			csiNodes, nodes := c.StorageV1().CSINodes(), c.CoreV1().Nodes()
			entry := storagev1.CSINodeDriver{Name: "a", NodeID: "m1"}
			done <- csinode.KeepRegistered(ctx, csiNodes, nodes, "n", entry, time.Minute, report)
		}()
		require.NoError(t, <-checks)

		// The garbage collector deletes the CSINode, and the next check restores the entry.
		replaceNode(c)
		api.CollectGarbage()
		require.NoError(t, <-checks)
		assert.Equal(t, []registration{{driver: "a", nodeID: "m1"}}, entries(c))

		// A newer machine's entry is reported, and left alone.
		require.NoError(t, register(ctx, c, "a", "m2"))
		require.ErrorContains(t, <-checks, `"m2"`)
		assert.Equal(t, []registration{{driver: "a", nodeID: "m2"}}, entries(c))
		cancel()
		assert.ErrorIs(t, <-done, context.Canceled)
	})
}

// A registration on the new Node's CSINode is never lost to another driver or the garbage collector.
func TestExploreDriversRegisterWhileTheNodeIsReplaced(t *testing.T) {
	driver := func(name string) explore.Actor {
		run := func(ctx context.Context, c kubernetes.Interface) error { return register(ctx, c, name, "m") }
		return explore.Actor{Name: name, Run: run}
	}
	event := func(name string, happen func()) explore.Actor {
		run := func(ctx context.Context, _ kubernetes.Interface) error {
			return explore.Step(ctx, name, func() error {
				happen()
				return nil
			})
		}
		return explore.Actor{Name: name, Once: true, Reliable: true, Run: run}
	}
	setup := func(api *fakeapi.Server) (explore.World, error) {
		admin := api.Client()
		first := fixture.Node(admin, "n")
		fixture.CSINode(admin, first, "m1")
		safe := 0 // how many entries the new Node's CSINode has
		return explore.World{
			Actors: []explore.Actor{
				driver("a"),
				driver("b"),
				event("replace the Node", func() { replaceNode(admin) }),
				event("collect garbage", api.CollectGarbage),
			},
			Invariants: []func() error{func() error {
				was := safe
				safe = 0
				if !csinode.OwnedBy(live(admin), first) {
					safe = len(entries(admin))
				}
				if safe < was {
					return errors.New("a registration was lost")
				}
				return nil
			}},
			Goals: []func() error{func() error {
				if safe != 2 {
					return fmt.Errorf("registered: %v", entries(admin))
				}
				return nil
			}},
			State: func() string { return fmt.Sprint(safe) },
		}, nil
	}
	explore.Check(t, explore.Scenario{Faults: fixture.Faults(1), Setup: setup})
}
