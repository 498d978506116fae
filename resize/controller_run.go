package resize

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/csistate/csistate/internal/controller"
)

// A runner is one Run of a Controller: its caches, and the Resizer that reads them.
type runner struct {
	Controller
	limits  controller.Limits
	resizer Resizer
	pvcs    controller.Cache[corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaim]
	pvs     controller.Cache[corev1.PersistentVolume, *corev1.PersistentVolume]
	classes controller.Cache[storagev1.VolumeAttributesClass, *storagev1.VolumeAttributesClass]
	// classesSynced is closed once classes has synced, which may be never.
	classesSynced chan struct{}

	leader atomic.Pointer[leader] // nil on a standby
}

func newRunner(c Controller, limits controller.Limits) *runner {
	c.Resync = cmp.Or(c.Resync, controller.DefaultResync)
	r := &runner{Controller: c, limits: limits, classesSynced: make(chan struct{})}
	core := c.Client.CoreV1()
	r.pvcs = controller.NewCache[corev1.PersistentVolumeClaim](c.Informers, core.PersistentVolumeClaims(""), c.Resync)
	r.pvs = controller.NewCache[corev1.PersistentVolume](c.Informers, core.PersistentVolumes(), 0)
	classes := c.Client.StorageV1().VolumeAttributesClasses()
	r.classes = controller.NewCache[storagev1.VolumeAttributesClass](nil, classes, 0)
	r.resizer = Resizer{
		Driver:        c.Driver,
		NodeOnly:      c.NodeOnly,
		PrepareModify: r.prepareModify,
		CachedClass:   r.classes.Get,
		Events:        c.Events,
		SlowRetry:     limits.RetryMax,
		Timeout:       cmp.Or(c.Timeout, 10*time.Second),
		Term:          c.Term,
	}
	if c.Expand != nil {
		r.resizer.PrepareExpand = r.prepareExpand
	}
	if c.Migration != nil {
		r.resizer.Translate = c.Migration.Translate
	}
	return r
}

func (r *runner) run(ctx context.Context) error {
	stopPVCs, err := r.pvcs.OnChange(r.Resync, r.pvcChanged)
	if err != nil {
		return err
	}
	defer stopPVCs()
	stopPVs, err := r.pvs.OnChange(0, r.volumeChanged)
	if err != nil {
		return err
	}
	defer stopPVs()
	if _, err := r.classes.OnChange(0, r.classChanged); err != nil {
		return err
	}
	pods, err := r.podInformer()
	if err != nil {
		return err
	}

	var own sync.WaitGroup // the informers that are never shared
	defer own.Wait()
	running, stop := controller.Start(ctx, r.Informers, r.pvcs, r.pvs)
	synced := []cache.InformerSynced{r.pvcs.HasSynced, r.pvs.HasSynced}
	if pods != nil {
		own.Go(func() { pods.RunWithContext(running) })
		synced = append(synced, pods.HasSynced)
	}
	if r.Modify != nil {
		own.Go(func() { r.watchClasses(running) })
	}
	if cache.WaitForCacheSync(running.Done(), synced...) {
		err = r.Term.Lead(running, r.lead)
	}
	return cmp.Or(err, stop())
}

func (r *runner) pvcChanged(c controller.Change[corev1.PersistentVolumeClaim]) {
	if l := r.leader.Load(); l != nil && NeedsSync(c.Old, c.New) {
		l.add(keyOf(cmp.Or(c.New, c.Old))) // for one that is gone, the sync clears its backoff
	}
}

func (r *runner) volumeChanged(c controller.Change[corev1.PersistentVolume]) {
	l := r.leader.Load()
	if l == nil || c.New == nil || c.New.Spec.ClaimRef == nil {
		return
	}
	ref := c.New.Spec.ClaimRef
	pvc, err := r.pvcs.Get(cache.NewObjectName(ref.Namespace, ref.Name).String())
	if err == nil && (c.Old == nil || VolumeNeedsSync(pvc, c.Old, c.New)) {
		l.add(keyOf(pvc))
	}
}

func keyOf(pvc *corev1.PersistentVolumeClaim) string { return cache.MetaObjectToName(pvc).String() }
