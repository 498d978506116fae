// Command resizer is a CSI resizer sidecar whose every state decision is a call to package resize.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
	"github.com/csistate/csistate/resize"
)

var (
	workers     = flag.Int("workers", 10, "How many PVCs are expanded at once, and how many are modified.")
	handleInUse = flag.Bool("handle-volume-inuse-error", true, "Watch Pods, and retry an expansion that was refused as in use only when none uses the PVC.")
)

func main() { sidecar.Main(10*time.Second, run) }

func run(ctx context.Context, o *sidecar.Options) error {
	if *workers < 1 {
		return errors.New("--workers must be positive")
	}
	client, err := o.Client()
	if err != nil {
		return err
	}
	eventClient, err := o.Client()
	if err != nil {
		return err
	}
	connection, err := o.Connect(ctx, client)
	if err != nil {
		return err
	}
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: eventClient.CoreV1().Events("")})
	d := driver{connection}

	informers := o.Informers(client)
	pvcs, pvs := informers.Core().V1().PersistentVolumeClaims(), informers.Core().V1().PersistentVolumes()
	classes := informers.Storage().V1().VolumeAttributesClasses()
	l := loops{options: o, client: client, pvcs: pvcs.Lister(), pvs: pvs.Lister()}
	resizer := resize.Resizer{
		Driver: d.Name, Timeout: o.Timeout, Term: o.Term, SlowRetry: o.RetryMax,
		Events: events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "external-resizer " + d.Name}),
	}
	var queues []*sidecar.Queue

	if d.Can[csi.ControllerServiceCapability_RPC_EXPAND_VOLUME] {
		resizer.PrepareExpand = d.prepareExpand
	} else if resizer.NodeOnly, err = d.ExpandsVolumes(ctx); err != nil {
		return err
	}
	var expansions *sidecar.Queue
	if resizer.PrepareExpand != nil && *handleInUse {
		resizer.UsedByPod, err = watchPods(informers.Core().V1().Pods().Informer(), func(key string) { expansions.Add(key) })
		if err != nil {
			return err
		}
	}
	if resizer.PrepareExpand != nil || resizer.NodeOnly {
		expansions = l.queue(resizer.ReconcileExpansion)
		queues = append(queues, expansions)
	}

	served, err := client.Discovery().ServerResourcesForGroupVersion(storagev1.SchemeGroupVersion.String())
	if err != nil {
		return err
	}
	if d.Can[csi.ControllerServiceCapability_RPC_MODIFY_VOLUME] && serves(served, "volumeattributesclasses") {
		resizer.PrepareModify, resizer.CachedClass = d.prepareModify, classes.Lister().Get
		modifications := l.queue(resizer.ReconcileModification)
		queues = append(queues, modifications)
		err = sidecar.OnChange(classes.Informer(), func(old, class *storagev1.VolumeAttributesClass) {
			if old == nil {
				l.wake(modifications, class.Name)
			}
		})
	}
	if len(queues) == 0 {
		return fmt.Errorf("the driver %s can neither expand nor modify volumes", d.Name)
	}
	enqueue := func(pvc *corev1.PersistentVolumeClaim) {
		for _, queue := range queues {
			queue.Add(cache.MetaObjectToName(pvc).String())
		}
	}
	err = errors.Join(err, sidecar.OnChange(pvcs.Informer(), func(old, pvc *corev1.PersistentVolumeClaim) {
		if pvc != nil && resize.NeedsSync(old, pvc) {
			enqueue(pvc)
		}
	}), sidecar.OnChange(pvs.Informer(), func(old, pv *corev1.PersistentVolume) {
		if pvc := l.claimOf(pv); resize.VolumeNeedsSync(pvc, old, pv) {
			enqueue(pvc)
		}
	}))
	if err != nil {
		return err
	}

	return o.Lead(ctx, "external-resizer-"+d.Name, func(ctx context.Context) {
		informers.Start(ctx.Done())
		informers.WaitForCacheSync(ctx.Done())
		var running sync.WaitGroup
		for _, queue := range queues {
			running.Go(func() { queue.Run(ctx, *workers) })
		}
		running.Wait()
	})
}
