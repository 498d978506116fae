package main

import (
	"cmp"
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// deletion has a controller delete a new VolumeAttachment while an attacher starts on it.
// The attacher is correct in both versions: it publishes only after its finalizer is accepted.
func deletion(api *fakeapi.Server, guarded bool) (world, error) {
	if err := api.Add(newAttachment()); err != nil {
		return world{}, err
	}
	var d disk

	controller := func(ctx context.Context, client kubernetes.Interface) error {
		vas := client.StorageV1().VolumeAttachments()
		va, err := getCached(ctx, vas, "va")
		if err != nil {
			return err
		}
		if guarded {
			return attach.DeleteVAWithRV(ctx, vas, va)
		}
		return vas.Delete(ctx, va.Name, metav1.DeleteOptions{})
	}

	observer := api.Client().StorageV1().VolumeAttachments()
	recorded := func() error {
		va, err := lookUp(observer, "va")
		return cmp.Or(err, unless(!d.attached || va != nil, diskLeaked))
	}
	deleted := func() error {
		va, err := lookUp(observer, "va")
		return cmp.Or(err, unless(va == nil, "the VolumeAttachment was never deleted"))
	}
	return world{
		World: explore.World{
			Actors: []explore.Actor{
				{Name: "controller", Run: controller},
				{Name: "attacher", Run: d.sync, Runs: 2},
			},
			Invariants: []func() error{recorded},
			Goals:      []func() error{deleted},
			State:      func() string { return fmt.Sprint(d) },
		},
		describe: func() (string, error) {
			va, err := lookUp(observer, "va")
			return fmt.Sprintf("VolumeAttachment exists: %t; disk attached: %t", va != nil, d.attached), err
		},
	}, nil
}
