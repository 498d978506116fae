package attach

import (
	"cmp"
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/controller"
)

// A runner is one Run of a Controller: its caches, and the Attacher that reads them.
type runner struct {
	Controller
	limits   controller.Limits
	attacher *Attacher
	vas      controller.Cache[storagev1.VolumeAttachment, *storagev1.VolumeAttachment]
	pvs      controller.Cache[corev1.PersistentVolume, *corev1.PersistentVolume]
	csiNodes controller.Cache[storagev1.CSINode, *storagev1.CSINode]

	mu        sync.Mutex
	leader    *leader          // nil on a standby
	uncertain sets.Set[string] // names of VolumeAttachments
	counted   Counts           // what ObserveCounts last got
}

func newRunner(c Controller, limits controller.Limits) *runner {
	c.Timeout = cmp.Or(c.Timeout, 15*time.Second)
	c.Resync = cmp.Or(c.Resync, controller.DefaultResync)
	c.ListInterval = cmp.Or(c.ListInterval, time.Minute)
	r := &runner{Controller: c, limits: limits, uncertain: sets.New[string]()}
	vas, pvs := c.Client.StorageV1().VolumeAttachments(), c.Client.CoreV1().PersistentVolumes()
	r.vas = controller.NewCache[storagev1.VolumeAttachment](c.Informers, vas, c.Resync)
	r.pvs = controller.NewCache[corev1.PersistentVolume](c.Informers, pvs, c.Resync)
	r.csiNodes = controller.NewCache[storagev1.CSINode](c.Informers, c.Client.StorageV1().CSINodes(), 0)
	r.attacher = &Attacher{
		Driver:           c.Driver,
		Attachments:      vas,
		Volumes:          pvs,
		CachedAttachment: r.vas.Get,
		CachedVolume:     r.pvs.Get,
		CachedCSINode:    r.csiNodes.Get,
		Timeout:          c.Timeout,
		Term:             c.Term,
		FollowUps:        c.FollowUps,
	}
	if c.Publish != nil {
		r.attacher.PreparePublish, r.attacher.PrepareUnpublish = r.preparePublish, r.prepareUnpublish
	}
	if c.Migration != nil {
		r.attacher.Translate, r.attacher.RepairHandle = r.translate, c.Migration.RepairVolumeHandle
	}
	return r
}

func (r *runner) run(ctx context.Context) (err error) {
	volumeNames := func(va *storagev1.VolumeAttachment) []string { return []string{volumeName(va)} }
	r.attacher.CachedAttachmentsOf, err = r.vas.Index("csistate/persistentVolumeName", volumeNames)
	if err != nil {
		return err
	}
	stopVAs, err := r.vas.OnChange(r.Resync, r.attachmentChanged)
	if err != nil {
		return err
	}
	defer stopVAs()
	stopPVs, err := r.pvs.OnChange(r.Resync, r.volumeChanged)
	if err != nil {
		return err
	}
	defer stopPVs()

	running, stop := controller.Start(ctx, r.Informers, r.vas, r.pvs, r.csiNodes)
	if cache.WaitForCacheSync(running.Done(), r.vas.HasSynced, r.pvs.HasSynced, r.csiNodes.HasSynced) {
		r.findUncertain()
		err = r.Term.Lead(running, r.lead)
	}
	return cmp.Or(err, stop())
}

func volumeName(va *storagev1.VolumeAttachment) string {
	return ptr.Deref(va.Spec.Source.PersistentVolumeName, "")
}

// lead works for one term. It then reports what only it knew was left to do.
func (r *runner) lead(ctx context.Context) {
	l := newLeader(r)
	r.setLeader(l)
	defer r.setLeader(nil)
	l.run(ctx)
	for va, nodeIDs := range r.attacher.memories.leftovers() {
		r.observe(ctx, va, Result{GivenUp: nodeIDs}, nil)
		r.warnOfLeftovers(ctx, va, nodeIDs)
	}
}

func (r *runner) setLeader(l *leader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leader = l
	r.observeCounts()
}

func (r *runner) attachmentChanged(c controller.Change[storagev1.VolumeAttachment]) {
	ours := func(va *storagev1.VolumeAttachment) bool { return va != nil && va.Spec.Attacher == r.Driver }
	if !ours(c.Old) && !ours(c.New) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	name := cmp.Or(c.New, c.Old).Name
	r.uncertain.Delete(name)
	if ours(c.New) && StateOf(c.New) == Uncertain {
		r.uncertain.Insert(name)
	}
	r.observeCounts()
	if r.leader == nil {
		// Another leader is at work, so what this process knew of the name is out of date. If that leader
		// dies before it has unpublished for an object that went without a detach, its successor does.
		r.attacher.memories.forget(name)
		if c.Final && wanted(c.Old) && len(nodeIDsOn(c.Old)) > 0 {
			r.attacher.post(deletion{va: c.Old, missedAt: time.Now()})
		}
		return
	}
	if c.Final {
		r.attacher.OnDelete(c.Old)
	}
	if NeedsSync(c.Old, c.New) {
		r.leader.attachments.Add(name)
	}
	if gone := c.Old != nil && (c.New == nil || c.New.UID != c.Old.UID); gone && volumeName(c.Old) != "" {
		r.leader.volumes.Add(volumeName(c.Old))
	}
}

func (r *runner) volumeChanged(c controller.Change[corev1.PersistentVolume]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leader != nil && NeedsRelease(c.New, r.Driver) {
		r.leader.volumes.Add(c.New.Name)
	}
}
