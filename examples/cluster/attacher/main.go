// Command attacher is a CSI attacher sidecar whose every state decision is a call to package attach.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedstoragev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

var (
	workers    = flag.Int("worker-threads", 10, "How many VolumeAttachments are worked on at once.")
	reconcile  = flag.Duration("reconcile-sync", time.Minute, "Time between comparisons with ListVolumes.")
	maxEntries = flag.Int("max-entries", 500, "Most volumes in one ListVolumes response. 0 means no limit.")
	followUps  = flag.String("follow-ups", "30s,2m,10m",
		"When to repeat a call, if the opposite call timed out and may still take effect. Empty means never.")
)

func main() { sidecar.Main(15*time.Second, run) }

func run(ctx context.Context, o *sidecar.Options) error {
	if *workers < 1 || *reconcile <= 0 {
		return errors.New("--worker-threads and --reconcile-sync must be positive")
	}
	if *maxEntries < 0 || *maxEntries > math.MaxInt32 {
		return fmt.Errorf("--max-entries must be from 0 to %d", math.MaxInt32)
	}
	repeats, err := risingDurations(*followUps)
	if err != nil {
		return fmt.Errorf("--follow-ups: %w", err)
	}
	core, storage, err := newClients(o)
	if err != nil {
		return err
	}
	connection, err := o.Connect(ctx, core)
	if err != nil {
		return err
	}
	d := driver{connection}

	vas := newCache[storagev1.VolumeAttachment](storage.VolumeAttachments(), o.Resync)
	pvs := newCache[corev1.PersistentVolume](core.PersistentVolumes(), o.Resync)
	csiNodes := newCache[storagev1.CSINode](storage.CSINodes(), o.Resync)
	attachmentsOf, err := vas.index(volumeName)
	if err != nil {
		return err
	}

	attacher := &attach.Attacher{
		Driver:              d.Name,
		Attachments:         storage.VolumeAttachments(),
		Volumes:             core.PersistentVolumes(),
		CachedAttachment:    vas.get,
		CachedAttachmentsOf: attachmentsOf,
		CachedVolume:        pvs.get,
		CachedCSINode:       csiNodes.get,
		Timeout:             o.Timeout,
		Term:                o.Term,
		FollowUps:           repeats,
	}
	if d.Can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		attacher.PreparePublish = d.preparePublish
		attacher.PrepareUnpublish = d.prepareUnpublish
	}
	l := newLoops(o, attacher)
	err = errors.Join(vas.onChange(l.attachmentChanged), pvs.onChange(l.volumeChanged))
	if err != nil {
		return err
	}

	return o.Lead(ctx, "external-attacher-leader-"+d.Name, func(ctx context.Context) {
		go vas.RunWithContext(ctx)
		go pvs.RunWithContext(ctx)
		go csiNodes.RunWithContext(ctx)
		if !cache.WaitForCacheSync(ctx.Done(), vas.HasSynced, pvs.HasSynced, csiNodes.HasSynced) {
			return
		}
		var running sync.WaitGroup
		running.Go(func() { l.attachments.Run(ctx, *workers) })
		running.Go(func() { l.volumes.Run(ctx, *workers) })
		if d.Can[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES] {
			wait.UntilWithContext(ctx, func(ctx context.Context) { l.compare(ctx, d, vas.snapshot()) }, *reconcile)
		}
		running.Wait()
	})
}

// newClients returns clients of two API groups. A whole clientset would link the code of every group.
func newClients(o *sidecar.Options) (*typedcorev1.CoreV1Client, *typedstoragev1.StorageV1Client, error) {
	config, err := o.Config()
	if err != nil {
		return nil, nil, err
	}
	core, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	storage, err := typedstoragev1.NewForConfig(config)
	return core, storage, err
}

func volumeName(va *storagev1.VolumeAttachment) string {
	return ptr.Deref(va.Spec.Source.PersistentVolumeName, "")
}

// risingDurations parses a list such as "30s,2m". For an empty one, the result is empty but not nil.
func risingDurations(list string) ([]time.Duration, error) {
	durations := []time.Duration{}
	var last time.Duration
	for _, text := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		d, err := time.ParseDuration(text)
		if err != nil {
			return nil, err
		}
		if d <= last {
			return nil, fmt.Errorf("%v must be longer than %v", d, last)
		}
		durations = append(durations, d)
		last = d
	}
	return durations, nil
}
