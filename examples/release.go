package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/claims"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// droppedRelease has the old leader get the one watch event that says a Pod is gone, and start to release
// its disk. The hand-written new leader only waits for further events, and none comes.
func droppedRelease(api *fakeapi.Server, guarded bool) (world, error) {
	d := disk{attached: true}
	observer, err := d.claimsConfig(api.Client())
	if err != nil {
		return world{}, err
	}
	if err := api.Add(newNode()); err != nil {
		return world{}, err
	}
	pod := claims.Holder{Kind: "Pod", Namespace: namespace, Name: "web", UID: "deleted"}
	claim := claims.Claim{Holder: pod, Node: nodeName, NodeID: nodeID}
	if err := claims.Acquire(context.Background(), observer.Store, "disk", claim); err != nil {
		return world{}, err
	}
	eventPending := true

	oldLeader := func(ctx context.Context, client kubernetes.Interface) error {
		config, err := d.claimsConfig(client)
		if err != nil || !eventPending {
			return err
		}
		return claims.Release(ctx, config, "disk", pod)
	}
	newLeader := func(ctx context.Context, client kubernetes.Interface) error {
		config, err := d.claimsConfig(client)
		if err != nil || !guarded {
			return err
		}
		_, err = claims.ReapOnStart(ctx, config)
		return err
	}

	// A leader that takes over a release leaves an entry of its own in the record, so only the Pod's count.
	claimsOfPod := func() ([]claims.Claim, error) {
		record, err := observer.Store.Get(context.Background(), "disk")
		return slices.DeleteFunc(record.Claims, func(c claims.Claim) bool { return c.Holder != pod }), err
	}
	claimed := func() error {
		left, err := claimsOfPod()
		return cmp.Or(err, unless(!d.attached || len(left) > 0, "the disk is attached with no claim"))
	}
	released := func() error {
		left, err := claimsOfPod()
		return cmp.Or(err, unless(!d.attached, neverDetached), unless(len(left) == 0, "the claim is never freed"))
	}
	return world{
		World: explore.World{
			Actors: []explore.Actor{
				{Name: "old leader", Run: oldLeader, Once: true, OnCrash: func() { eventPending = false }},
				{Name: "new leader", Run: newLeader},
			},
			Invariants: []func() error{claimed},
			Goals:      []func() error{released},
			State:      func() string { return fmt.Sprint(d, eventPending) },
		},
		describe: func() (string, error) {
			left, err := claimsOfPod()
			if len(left) == 0 {
				return fmt.Sprintf("no claim is left; disk attached: %t", d.attached), err
			}
			return fmt.Sprintf("the claim is stuck at %v; disk attached: %t", left[0].Checkpoint, d.attached), err
		},
	}, nil
}

// claimsConfig keeps the disk's claims in a ConfigMap.
func (d *disk) claimsConfig(client kubernetes.Interface) (claims.Config, error) {
	store, err := claims.NewConfigMapStore(client.CoreV1().ConfigMaps(namespace), driverName)
	if err != nil {
		return claims.Config{}, err
	}
	return claims.Config{
		Store:               store,
		Gone:                claims.PodGone(client.CoreV1().Pods),
		InUse:               claims.VolumeInUse(client.CoreV1().Nodes(), driverName),
		ControllerUnpublish: func(ctx context.Context, _ string, _ claims.Claim) error { return d.unpublish(ctx) },
		Workers:             1, // the explorer follows no goroutines
	}, nil
}
