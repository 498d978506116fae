package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// deletion has a controller delete a new VolumeAttachment while an attacher starts on it.
// The attacher is careful in both versions: it publishes only after its finalizer is accepted.
func deletion(api *fakeapi.Server, guarded bool) (explore.World, func() string) {
	admin := api.Client()
	fixture.Attachment(admin, "va", "pv", "node-1")
	var d disk

	controller := func(ctx context.Context, client kubernetes.Interface) error {
		vas := client.StorageV1().VolumeAttachments()
		va, err := fixture.Cached(ctx, vas)("va")
		if err != nil {
			return err
		}
		if guarded {
			return attach.DeleteVAWithRV(ctx, vas, va)
		}
		return vas.Delete(ctx, va.Name, metav1.DeleteOptions{})
	}

	exists := func() bool { return fixture.Get(admin.StorageV1().VolumeAttachments(), "va") != nil }
	world := explore.World{
		Actors: []explore.Actor{{Name: "controller", Run: controller}, {Name: "attacher", Run: d.sync, Runs: 2}},
		Invariants: []func() error{func() error {
			return unless(!d.attached || exists(), diskLeaked)
		}},
		Goals: []func() error{func() error { return unless(!exists(), "the VolumeAttachment was never deleted") }},
		State: func() string { return fmt.Sprint(d) },
	}
	return world, func() string {
		return fmt.Sprintf("VolumeAttachment exists: %t; disk attached: %t", exists(), d.attached)
	}
}
