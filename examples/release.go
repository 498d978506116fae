package main

import (
	"context"
	"fmt"

	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// droppedRelease has the old leader get the one event that says a Pod is gone, and start to release
// its disk. By hand, the new leader only waits for further events, and none comes.
func droppedRelease(api *fakeapi.Server, guarded bool) (explore.World, func() string) {
	d := disk{attached: true}
	config := func(client kubernetes.Interface) claims.Config {
		configMaps := client.CoreV1().ConfigMaps(fixture.Namespace)
		return claims.Config{
			Store:               fixture.Must(claims.NewConfigMapStore(configMaps, fixture.Driver)),
			Gone:                claims.PodGone(client.CoreV1().Pods),
			ControllerUnpublish: func(ctx context.Context, _ string, _ claims.Claim) error { return d.unpublish(ctx) },
			Workers:             1, // the explorer follows no goroutines
		}
	}
	store := config(api.Client()).Store
	pod := claims.Holder{Kind: "Pod", Namespace: fixture.Namespace, Name: "web", UID: "deleted"}
	fixture.Check(claims.Acquire(context.Background(), store, "disk", claims.Claim{Holder: pod, NodeID: "machine-1"}))
	eventPending := true

	oldLeader := func(ctx context.Context, client kubernetes.Interface) error {
		if !eventPending {
			return nil
		}
		return claims.Release(ctx, config(client), "disk", pod)
	}
	newLeader := func(ctx context.Context, client kubernetes.Interface) (err error) {
		if guarded {
			_, err = claims.ReapOnStart(ctx, config(client))
		}
		return err
	}

	left := func() []claims.Claim { return fixture.Must(store.Get(context.Background(), "disk")).Claims }
	world := explore.World{
		Actors: []explore.Actor{
			{Name: "old leader", Run: oldLeader, Once: true, OnCrash: func() { eventPending = false }},
			{Name: "new leader", Run: newLeader},
		},
		Invariants: []func() error{func() error {
			return unless(!d.attached || len(left()) > 0, "the disk is attached with no claim")
		}},
		Goals: []func() error{
			func() error { return unless(!d.attached, neverDetached) },
			func() error { return unless(len(left()) == 0, "the claim is never freed") },
		},
		State: func() string { return fmt.Sprint(d, eventPending) },
	}
	return world, func() string {
		if len(left()) == 0 {
			return fmt.Sprintf("no claim is left; disk attached: %t", d.attached)
		}
		return fmt.Sprintf("the claim is stuck at %v; disk attached: %t", left()[0].Checkpoint, d.attached)
	}
}
