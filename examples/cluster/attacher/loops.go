package main

import (
	"cmp"
	"context"
	"iter"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/klog/v2"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/examples/cluster/internal/sidecar"
)

// loops feeds an Attacher from a queue of VolumeAttachments and a queue of PersistentVolumes.
type loops struct {
	attacher             *attach.Attacher
	attachments, volumes *sidecar.Queue
	repairs              sync.Map // by VolumeAttachment name, the operation to run in place of the next Reconcile
}

// An operation is a method of the Attacher, such as Reconcile.
type operation func(ctx context.Context, name string) (attach.Result, error)

func newLoops(o *sidecar.Options, attacher *attach.Attacher) *loops {
	l := &loops{attacher: attacher}
	l.attachments = newQueue(o, l.reconcile)
	l.volumes = newQueue(o, attacher.ReleasePV)
	return l
}

func newQueue(o *sidecar.Options, operate operation) (queue *sidecar.Queue) {
	queue = o.NewQueue(func(ctx context.Context, name string) error {
		result, err := operate(ctx, name)
		for _, step := range result.Steps {
			klog.V(2).InfoS(string(step.Action), "name", name, "nodeID", step.NodeID, "reason", step.Reason,
				"followUp", step.FollowUp, "err", step.Err)
		}
		if result.Idle != "" {
			klog.V(4).InfoS("Nothing to do", "name", name, "why", result.Idle)
		}
		for _, nodeID := range result.GivenUp {
			klog.ErrorS(nil, "Gave up on a node ID that may still have the volume", "name", name, "nodeID", nodeID)
		}
		if result.RequeueAfter > 0 {
			queue.AddAfter(name, result.RequeueAfter)
		}
		return err
	})
	return queue
}

func (l *loops) reconcile(ctx context.Context, name string) (attach.Result, error) {
	if repair, ok := l.repairs.LoadAndDelete(name); ok { // if it fails, the next comparison asks again
		return repair.(operation)(ctx, name)
	}
	return l.attacher.Reconcile(ctx, name)
}

func (l *loops) attachmentChanged(old, va *storagev1.VolumeAttachment) {
	either := cmp.Or(va, old)
	if either.Spec.Attacher == l.attacher.Driver && attach.NeedsSync(old, va) {
		l.attachments.Add(either.Name)
	}
	deleted := old != nil && (va == nil || va.UID != old.UID)
	if deleted && old.Spec.Source.PersistentVolumeName != nil {
		l.volumes.Add(*old.Spec.Source.PersistentVolumeName)
	}
}

func (l *loops) volumeChanged(_, pv *corev1.PersistentVolume) {
	if attach.NeedsRelease(pv, l.attacher.Driver) {
		l.volumes.Add(pv.Name)
	}
}

// compare queues a repair of each VolumeAttachment that the backend disagrees with. vas must be from
// before the call.
func (l *loops) compare(ctx context.Context, d driver, vas iter.Seq[*storagev1.VolumeAttachment]) {
	ctx, cancel := context.WithTimeout(ctx, l.attacher.Timeout)
	defer cancel()
	published, err := d.published(ctx)
	if err != nil {
		klog.ErrorS(err, "Cannot list the backend's volumes")
		return
	}
	for va := range vas { // one at a time, so that they are never all in memory
		lost, lingering := attach.Compare([]*storagev1.VolumeAttachment{va}, published, l.attacher.Locate)
		if len(lost) > 0 {
			l.repair(va.Name, l.attacher.ForcePublish)
		}
		if len(lingering) > 0 {
			l.repair(va.Name, func(ctx context.Context, _ string) (attach.Result, error) {
				return l.attacher.ForceUnpublish(ctx, va)
			})
		}
	}
}

func (l *loops) repair(name string, repair operation) {
	l.repairs.Store(name, repair)
	l.attachments.Add(name)
}
