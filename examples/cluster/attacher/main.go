// Command attacher is a CSI attacher sidecar whose every state decision is a call to package attach.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

var (
	workers   = flag.Int("worker-threads", 10, "How many VolumeAttachments are worked on at once.")
	reconcile = flag.Duration("reconcile-sync", time.Minute, "Time between checks that the backend still has each attachment.")
)

func main() { sidecar.Main(15*time.Second, run) }

func run(ctx context.Context, o *sidecar.Options) error {
	if *workers < 1 || *reconcile <= 0 {
		return errors.New("--worker-threads and --reconcile-sync must be positive")
	}
	client, err := o.Client()
	if err != nil {
		return err
	}
	connection, err := o.Connect(ctx, client)
	if err != nil {
		return err
	}
	d, informers := driver{connection}, o.Informers(client)
	vas, pvs := informers.Storage().V1().VolumeAttachments(), informers.Core().V1().PersistentVolumes()

	attacher := &attach.Attacher{
		Driver:           d.Name,
		Attachments:      client.StorageV1().VolumeAttachments(),
		Volumes:          client.CoreV1().PersistentVolumes(),
		CachedAttachment: vas.Lister().Get,
		CachedVolume:     pvs.Lister().Get,
		CachedCSINode:    informers.Storage().V1().CSINodes().Lister().Get,
		Timeout:          o.Timeout,
	}
	if d.Can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		attacher.Publish, attacher.Unpublish = d.publish, d.unpublish
	}

	var lost sync.Map // the names of the attachments that the backend lacks
	attachments := o.NewQueue(func(ctx context.Context, name string) error {
		if _, isLost := lost.LoadAndDelete(name); isLost {
			return attacher.Republish(ctx, name)
		}
		return attacher.Sync(ctx, name)
	})
	// One key stands for all terminating volumes, so that one listing serves them all.
	releases := o.NewQueue(func(ctx context.Context, _ string) error {
		all, _ := pvs.Lister().List(labels.Everything())
		due := slices.DeleteFunc(all, func(pv *corev1.PersistentVolume) bool { return !attach.NeedsRelease(pv, d.Name) })
		return attach.ReleasePVs(ctx, attacher.Volumes, client.StorageV1().VolumeAttachments(), due, d.Name)
	})
	releaseIfDue := func(_, pv *corev1.PersistentVolume) {
		if attach.NeedsRelease(pv, d.Name) {
			releases.AddAfter("volumes", 100*time.Millisecond)
		}
	}
	err = errors.Join(sidecar.OnChange(pvs.Informer(), releaseIfDue), sidecar.OnChange(vas.Informer(), func(old, va *storagev1.VolumeAttachment) {
		if either := cmp.Or(va, old); either.Spec.Attacher == d.Name && attach.NeedsSync(old, va) {
			attachments.Add(either.Name)
		}
		if va == nil && old.Spec.Source.PersistentVolumeName != nil {
			pv, _ := pvs.Lister().Get(*old.Spec.Source.PersistentVolumeName)
			releaseIfDue(nil, pv)
		}
	}))
	if err != nil {
		return err
	}

	return o.Lead(ctx, "external-attacher-leader-"+d.Name, func(ctx context.Context) {
		informers.Start(ctx.Done())
		informers.WaitForCacheSync(ctx.Done())
		var running sync.WaitGroup
		running.Go(func() { attachments.Run(ctx, *workers) })
		running.Go(func() { releases.Run(ctx, 1) })
		if d.Can[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES] {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				before, _ := vas.Lister().List(labels.Everything())
				for _, name := range d.missing(ctx, attacher, before) {
					lost.Store(name, true)
					attachments.Add(name)
				}
			}, *reconcile)
		}
		running.Wait()
	})
}
