// Package operator is a controller-runtime operator that imports nothing of csistate. Its tests run
// it under the explorer, which finds the bug in [Draft] and none in [Reconciler].
package operator

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const finalizer = "example.com/disk"

// A Backend has disks. Both calls are idempotent.
type Backend interface {
	CreateDisk(ctx context.Context, name string) error
	DeleteDisk(ctx context.Context, name string) error
}

// A Reconciler keeps a disk on the backend for as long as its Disk exists.
type Reconciler struct {
	Client  client.Client
	Backend Backend
}

// Reconcile implements reconcile.ObjectReconciler.
func (r Reconciler) Reconcile(ctx context.Context, disk *Disk) (reconcile.Result, error) {
	if disk.DeletionTimestamp != nil {
		return reconcile.Result{}, r.finalize(ctx, disk)
	}
	if disk.Status.Ready {
		return reconcile.Result{}, nil
	}
	// Update even if the cached copy has the finalizer: that fails if the copy is out of date.
	controllerutil.AddFinalizer(disk, finalizer)
	if err := r.Client.Update(ctx, disk); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, r.create(ctx, disk)
}

// Draft is [Reconciler] as it is usually written. It has a bug.
type Draft struct{ Reconciler }

// Reconcile implements reconcile.ObjectReconciler.
func (r Draft) Reconcile(ctx context.Context, disk *Disk) (reconcile.Result, error) {
	if disk.DeletionTimestamp != nil {
		return reconcile.Result{}, r.finalize(ctx, disk)
	}
	if disk.Status.Ready {
		return reconcile.Result{}, nil
	}
	if controllerutil.AddFinalizer(disk, finalizer) {
		if err := r.Client.Update(ctx, disk); err != nil {
			return reconcile.Result{}, err
		}
	}
	return reconcile.Result{}, r.create(ctx, disk)
}

func (r Reconciler) create(ctx context.Context, disk *Disk) error {
	if err := r.Backend.CreateDisk(ctx, string(disk.UID)); err != nil {
		return err
	}
	disk.Status.Ready = true
	return r.Client.Status().Update(ctx, disk)
}

func (r Reconciler) finalize(ctx context.Context, disk *Disk) error {
	if !controllerutil.RemoveFinalizer(disk, finalizer) {
		return nil
	}
	if err := r.Backend.DeleteDisk(ctx, string(disk.UID)); err != nil {
		return err
	}
	return r.Client.Update(ctx, disk)
}
