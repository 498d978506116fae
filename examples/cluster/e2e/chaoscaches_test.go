package e2e

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/attach"
	"github.com/csistate/csistate/internal/controller"
	"github.com/csistate/csistate/internal/testing/fixture"
	"github.com/csistate/csistate/internal/testing/hazards"
)

// caches are what the users, the operator and the kubelets see of the API.
type caches struct {
	pods corelisters.PodNamespaceLister
	pvcs corelisters.PersistentVolumeClaimNamespaceLister
	vas  storagelisters.VolumeAttachmentLister
}

func (c *chaos) caches() *caches { return c.cached.Load() }

func (c *caches) podsOn(node string) []*corev1.Pod {
	elsewhere := func(pod *corev1.Pod) bool { return pod.Spec.NodeName != node || pod.DeletionTimestamp != nil }
	return slices.DeleteFunc(fixture.Must(c.pods.List(labels.Everything())), elsewhere)
}

// attachment returns nil if there is none.
func (c *caches) attachment(at placement) *storagev1.VolumeAttachment {
	va, _ := c.vas.Get(attach.Name(fixture.Driver, at.volume, nodeOf(at.machine)))
	return va
}

// startCaches also fails the test if a capacity falls, and plays the kubelets' part in expansions.
func (c *chaos) startCaches() {
	factory := informers.NewSharedInformerFactory(c.admin, 0)
	pvcs, pvs := factory.Core().V1().PersistentVolumeClaims(), factory.Core().V1().PersistentVolumes()
	cached := &caches{
		pods: factory.Core().V1().Pods().Lister().Pods(fixture.Namespace),
		pvcs: pvcs.Lister().PersistentVolumeClaims(fixture.Namespace),
		vas:  factory.Storage().V1().VolumeAttachments().Lister(),
	}
	limits := controller.Limits{Workers: 4, RetryStart: 100 * time.Millisecond, RetryMax: time.Second}
	kubelets := limits.NewQueue("kubelets", func(ctx context.Context, name string) (time.Duration, error) {
		return 0, c.expandOnNode(ctx, fixture.Must(cached.pvcs.Get(name)))
	})

	onChange(pvs.Informer(), func(old, pv *corev1.PersistentVolume) {
		c.checkGrowth(pv.Name, old.Spec.Capacity, pv.Spec.Capacity)
	})
	onChange(pvcs.Informer(), func(old, pvc *corev1.PersistentVolumeClaim) {
		c.checkGrowth(pvc.Name, old.Status.Capacity, pvc.Status.Capacity)
		if kubeletExpands(pvc, old == pvc) {
			kubelets.Add(pvc.Name)
		}
	})
	vas := factory.Storage().V1().VolumeAttachments().Informer()
	onChange(vas, func(_, va *storagev1.VolumeAttachment) { c.note("is", va) })
	fixture.Must(vas.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(obj any) {
		if va, ok := obj.(*storagev1.VolumeAttachment); ok {
			c.note("went as", va)
		}
	}}))
	synced := make(chan struct{})
	c.stopCaches = background(c.t, func(ctx context.Context) {
		factory.Start(ctx.Done())
		factory.WaitForCacheSync(ctx.Done())
		close(synced)
		kubelets.Run(ctx)
		factory.Shutdown()
	})
	<-synced
	c.cached.Store(cached)
}

func (c *chaos) note(verb string, va *storagev1.VolumeAttachment) {
	c.journal.add(volumeOf(va), "%.4s on %s %s %v: attached=%t terminating=%t finalizers=%d %v %.90v %.90v", va.UID,
		va.Spec.NodeName, verb, attach.StateOf(va), va.Status.Attached, va.DeletionTimestamp != nil, len(va.Finalizers),
		slices.Collect(maps.Values(va.Annotations)), ptr.Deref(va.Status.AttachError, storagev1.VolumeError{}).Message,
		ptr.Deref(va.Status.DetachError, storagev1.VolumeError{}).Message)
}

// onChange passes an object that is new as both arguments.
func onChange[T any](informer cache.SharedInformer, updated func(old, obj *T)) {
	fixture.Must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { updated(obj.(*T), obj.(*T)) },
		UpdateFunc: func(old, obj any) { updated(old.(*T), obj.(*T)) },
	}))
}

func (c *chaos) checkGrowth(name string, was, is corev1.ResourceList) {
	if is.Storage().Cmp(*was.Storage()) < 0 {
		c.t.Errorf("a capacity of %s fell from %v to %v", name, was.Storage(), is.Storage())
	}
}

func (c *chaos) expandOnNode(ctx context.Context, pvc *corev1.PersistentVolumeClaim) error {
	name := pvc.Name
	pv, err := fixture.Live(ctx, c.admin.CoreV1().PersistentVolumes())(name)
	if err != nil {
		return err
	}
	nodeExpandVolume := func(_ context.Context, size resource.Quantity) error {
		if disk := c.array.Volume(name).Size; size.Value() > disk {
			c.t.Errorf("the file system of %s is to have %v on a disk of %d bytes", name, &size, disk)
		}
		return nil
	}
	pvcs := c.admin.CoreV1().PersistentVolumeClaims(fixture.Namespace)
	return hazards.ExpandOnNode(ctx, pvcs, pvc, pv, nodeExpandVolume)
}

// kubeletExpands reports whether to call NodeExpandVolume: at once the first time, and after that on a resync.
func kubeletExpands(pvc *corev1.PersistentVolumeClaim, resync bool) bool {
	has := func(t corev1.PersistentVolumeClaimConditionType) bool {
		return slices.ContainsFunc(pvc.Status.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
			return c.Type == t
		})
	}
	switch pvc.Status.AllocatedResourceStatuses[corev1.ResourceStorage] {
	case "", corev1.PersistentVolumeClaimNodeResizePending:
		return has(corev1.PersistentVolumeClaimFileSystemResizePending) &&
			(resync || !has(corev1.PersistentVolumeClaimNodeResizeError))
	case corev1.PersistentVolumeClaimNodeResizeInProgress, corev1.PersistentVolumeClaimNodeResizeInfeasible:
		return resync
	default:
		return false
	}
}
