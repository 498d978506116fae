package main

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/preconditions/explore"
	"github.com/csistate/csistate/preconditions/fakeapi"
)

// failedDetach has an operator ask for a disk to be detached and attached again, under a VolumeAttachment
// that nobody deletes. If the detach fails, the attacher drops the request, although a call that timed
// out may have detached the disk. A new Pod waits for the request to end, and starts if attach.StateOf
// then returns Attached.
//
// The request survives a crash or a failed write. The hand-written attacher returns the error without recording it.
func failedDetach(api *fakeapi.Server, guarded bool) (world, error) {
	attached := newAttachment()
	attached.Finalizers = []string{attach.Finalizer(driverName)}
	attached.Status.Attached = true
	if err := api.Add(attached); err != nil {
		return world{}, err
	}
	d := disk{attached: true}
	requested := true
	podStarted := false

	attacher := func(ctx context.Context, client kubernetes.Interface) error {
		vas := client.StorageV1().VolumeAttachments()
		va, err := vas.Get(ctx, "va", metav1.GetOptions{})
		if err != nil || !requested && attach.StateOf(va) == attach.Attached {
			return err
		}
		if requested {
			if detachErr := d.unpublish(ctx); detachErr != nil {
				if guarded {
					_, err = attach.MarkUncertainOnDetachError(ctx, vas, va, detachErr)
				}
				requested = err != nil
				return errors.Join(detachErr, err)
			}
		}
		va, err = attach.BeginPublish(ctx, vas, va, volumeSource(), nodeID)
		if err != nil {
			return err
		}
		if err := d.publish(ctx); err != nil {
			return err
		}
		if _, err := attach.FinishAttach(ctx, vas, va, nil); err != nil {
			return err
		}
		requested = false
		return nil
	}

	observer := api.Client().StorageV1().VolumeAttachments()
	kubelet := func(ctx context.Context, _ kubernetes.Interface) error {
		return explore.Step(ctx, "start the Pod if its volume is attached", func() error {
			va, err := lookUp(observer, "va")
			if err == nil && !requested && attach.StateOf(va) == attach.Attached {
				podStarted = true
			}
			return err
		})
	}

	return world{
		World: explore.World{
			Actors: []explore.Actor{
				{Name: "attacher", Run: attacher, Runs: 2},
				{Name: "kubelet", Run: kubelet, Reliable: true},
			},
			Invariants: []func() error{func() error { return unless(!podStarted || d.attached, diskMissing) }},
			Goals:      []func() error{func() error { return unless(podStarted, "the Pod never started") }},
			State:      func() string { return fmt.Sprint(d, requested, podStarted) },
		},
		describe: func() (string, error) {
			va, err := lookUp(observer, "va")
			const format = "VolumeAttachment: %v; Pod started: %t; disk attached: %t"
			return fmt.Sprintf(format, attach.StateOf(va), podStarted, d.attached), err
		},
	}, nil
}
