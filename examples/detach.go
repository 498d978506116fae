package main

import (
	"context"
	"errors"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/preconditions"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// failedDetach has an attacher detach a disk, while a new Pod wants it on the same node. A call
// that times out may have detached it all the same. By hand, the error is only returned, and the
// Pod believes status.attached.
func failedDetach(api *fakeapi.Server, guarded bool) (explore.World, func() string) {
	admin := api.Client().StorageV1().VolumeAttachments()
	fixture.Attachment(api.Client(), "va", "pv", "node-1", fixture.Finalizer)
	fixture.Patch(admin, "va", `{"status":{"attached":true}}`, "status")
	fixture.Delete(admin, "va")
	d, failed := disk{attached: true}, false

	attacher := func(ctx context.Context, client kubernetes.Interface) error {
		vas := client.StorageV1().VolumeAttachments()
		va, err := fixture.Cached(ctx, vas)("va")
		if err == nil {
			va, err = attach.BeginDetach(ctx, vas, va)
		}
		if err != nil {
			return err
		}
		if err = d.unpublish(ctx); err == nil {
			_, err = attach.FinishDetach(ctx, vas, va)
			return err
		}
		var recordErr error
		if guarded {
			_, recordErr = attach.MarkUncertainOnDetachError(ctx, vas, va, err)
		}
		failed = failed || recordErr == nil || preconditions.IsSuperseded(recordErr)
		return errors.Join(err, recordErr)
	}
	usable := func(va *storagev1.VolumeAttachment) bool {
		if guarded {
			return attach.StateOf(va) == attach.Attached
		}
		return va != nil && va.Status.Attached
	}

	world := explore.World{
		Actors: []explore.Actor{{Name: "attacher", Run: attacher}, {Name: "next attacher", Run: attacher}},
		Invariants: []func() error{
			func() error {
				return unless(!failed || d.attached || !usable(fixture.Get(admin, "va")), "a new Pod would use a disk that is not there")
			},
			func() error {
				va := fixture.Get(admin, "va")
				return unless(!guarded || !failed || va == nil || va.Status.DetachError != nil && va.Status.Attached, "the failure is not on record")
			},
			func() error {
				return unless(!d.attached || fixture.Get(admin, "va") != nil, "the disk is attached with no record")
			},
		},
		Goals: []func() error{func() error { return unless(fixture.Get(admin, "va") == nil, "the detach never finished") }},
		State: func() string { return fmt.Sprint(d, failed) },
	}
	return world, func() string {
		va := fixture.Get(admin, "va")
		return fmt.Sprintf("VolumeAttachment exists: %t; taken as attached: %t; disk attached: %t", va != nil, usable(va), d.attached)
	}
}
