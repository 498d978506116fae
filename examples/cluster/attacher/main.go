// Command attacher is a CSI attacher sidecar whose every state decision is a call to package attach.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

var (
	workers   = flag.Int("worker-threads", 10, "How many VolumeAttachments are worked on at once.")
	reconcile = flag.Duration("reconcile-sync", time.Minute, "Time between comparisons with the backend's ListVolumes.")
	followUps = flag.String("follow-ups", "30s,2m,10m", "When to repeat a call that a late one may undo. Empty means never.")
)

func main() { sidecar.Main(15*time.Second, run) }

func run(ctx context.Context, o *sidecar.Options) error {
	if *workers < 1 || *reconcile <= 0 {
		return errors.New("--worker-threads and --reconcile-sync must be positive")
	}
	repeats, err := risingDurations(*followUps)
	if err != nil {
		return fmt.Errorf("--follow-ups: %w", err)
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
	attachmentsOf, err := indexByVolume(vas.Informer())
	if err != nil {
		return err
	}

	attacher := &attach.Attacher{
		Driver:              d.Name,
		Attachments:         client.StorageV1().VolumeAttachments(),
		Volumes:             client.CoreV1().PersistentVolumes(),
		CachedAttachment:    vas.Lister().Get,
		CachedAttachmentsOf: attachmentsOf,
		CachedVolume:        pvs.Lister().Get,
		CachedCSINode:       informers.Storage().V1().CSINodes().Lister().Get,
		Timeout:             o.Timeout,
		Term:                o.Term,
		FollowUps:           repeats,
	}
	if d.Can[csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME] {
		attacher.PreparePublish, attacher.PrepareUnpublish = d.preparePublish, d.prepareUnpublish
	}
	l := newLoops(o, attacher)
	err = errors.Join(sidecar.OnChange(vas.Informer(), l.attachmentChanged), sidecar.OnChange(pvs.Informer(), l.volumeChanged))
	if err != nil {
		return err
	}

	return o.Lead(ctx, "external-attacher-leader-"+d.Name, func(ctx context.Context) {
		informers.Start(ctx.Done())
		informers.WaitForCacheSync(ctx.Done())
		var running sync.WaitGroup
		running.Go(func() { l.attachments.Run(ctx, *workers) })
		running.Go(func() { l.volumes.Run(ctx, *workers) })
		if d.Can[csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES] {
			wait.UntilWithContext(ctx, func(ctx context.Context) { l.compare(ctx, d, vas.Lister()) }, *reconcile)
		}
		running.Wait()
	})
}

// risingDurations parses a list such as "30s,2m". For an empty one, the result is empty but not nil.
func risingDurations(list string) ([]time.Duration, error) {
	durations, last := []time.Duration{}, time.Duration(0)
	for _, text := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		d, err := time.ParseDuration(text)
		if err != nil {
			return nil, err
		}
		if d <= last {
			return nil, fmt.Errorf("%v must be longer than %v", d, last)
		}
		durations, last = append(durations, d), d
	}
	return durations, nil
}
