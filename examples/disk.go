package main

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/preconditions/explore"
)

// A disk is the storage backend of the races. The explorer can fail a call to it, or lose the reply.
type disk struct{ attached bool }

func (d *disk) publish(ctx context.Context) error {
	return explore.Step(ctx, "publish the disk", func() error {
		d.attached = true
		return nil
	})
}

func (d *disk) unpublish(ctx context.Context) error {
	return explore.Step(ctx, "unpublish the disk", func() error {
		d.attached = false
		return nil
	})
}

// sync is one pass of a small attacher over the VolumeAttachment "va".
func (d *disk) sync(ctx context.Context, client kubernetes.Interface) error {
	vas := client.StorageV1().VolumeAttachments()
	va, err := getCached(ctx, vas, "va")
	if err != nil {
		return err
	}
	if va.DeletionTimestamp == nil {
		if _, err := attach.BeginPublish(ctx, vas, va, volumeSource(), nodeID); err != nil {
			return err
		}
		return d.publish(ctx)
	}
	va, err = attach.BeginDetach(ctx, vas, va)
	if err != nil {
		return err
	}
	if err := d.unpublish(ctx); err != nil {
		return err
	}
	_, err = attach.FinishDetach(ctx, vas, va)
	return err
}
