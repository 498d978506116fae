package attach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/csistate/csistate/internal/controller"
	"github.com/csistate/csistate/preconditions"
)

// A Controller is external-attacher without its gRPC. Give it a driver's name, a clientset, its leadership
// and the driver's calls, and call [Controller.Run] on every replica. The other fields have defaults.
type Controller struct {
	// Driver is the driver's name.
	Driver string
	Client kubernetes.Interface

	// Set one of these: a Term, such as from [preconditions.Elect], or SingleReplica if no other attacher
	// of this driver can be running.
	Term          *preconditions.Term
	SingleReplica bool

	// Publish and Unpublish send ControllerPublishVolume and ControllerUnpublishVolume, and return the
	// driver's error as it is. Leave both nil for a driver without the PUBLISH_UNPUBLISH_VOLUME capability.
	Publish   func(ctx context.Context, r Request) (publishContext map[string]string, err error)
	Unpublish func(ctx context.Context, r Request) error
	// ListVolumes, for a driver with LIST_VOLUMES_PUBLISHED_NODES, returns the published node IDs of each
	// volume ID, from every page. The controller publishes again a volume that two lists in a row lack, and
	// reports one that they have with no VolumeAttachment.
	ListVolumes func(ctx context.Context) (map[string][]string, error)
	// Migration is for a driver that serves migrated in-tree volumes.
	Migration Migration

	// Timeout bounds each call to the driver. The default is 15 seconds.
	Timeout time.Duration
	// Workers is how many attaches run at once. Detaches, repairs and clean-up each have as many again, so
	// that one kind of work that hangs holds up no other. The default is 10.
	Workers int
	// RetryStart is the wait after a first failure, which doubles up to RetryMax. The defaults are 1 second
	// and 5 minutes.
	RetryStart, RetryMax time.Duration
	// Resync is the time between syncs of an object that does not change. The default is 10 minutes.
	Resync time.Duration
	// ListInterval is the time between calls of ListVolumes. The default is 1 minute.
	ListInterval time.Duration
	// FollowUps are the times after a call at which it is repeated, in rising order, if the opposite
	// call may still land: one that timed out in the ten minutes before, or a previous leader's.
	// Nil means 30 seconds, 2 minutes and 10 minutes. An empty slice turns follow-ups off.
	FollowUps []time.Duration

	// Informers, if set, has informers to share with other controllers, which Run starts. They must show
	// every object, so Run refuses a factory with a namespace or list options, and must trim nothing but
	// managedFields. They resync only if the factory does. Without it the controller keeps smaller caches.
	Informers informers.SharedInformerFactory
	// Observe, if set, gets each result, for metrics and logs. obj is the VolumeAttachment, which may be
	// gone, or the PersistentVolume or CSINode that the result is about. Calls may come at once.
	Observe func(obj metav1.Object, result Result, err error)
	// ObserveCounts, if set, gets the counts whenever they change, for gauges. It must not block.
	ObserveCounts func(Counts)
}

// Counts say how many volumes may be attached although no VolumeAttachment says so. A standby's are zero.
type Counts struct {
	// Uncertain counts the VolumeAttachments whose state is [Uncertain], as it is during each call.
	Uncertain int
	// Unrecorded counts the cluster's volumes that ListVolumes keeps listing on a node with no VolumeAttachment.
	Unrecorded int
}

// A Request has all that a call to the driver needs. It must not be changed.
type Request struct {
	// VolumeAttachment may be the last copy of one that is gone.
	VolumeAttachment *storagev1.VolumeAttachment
	// Volume is in CSI form. For an unpublish, count only on Volume.CSI.VolumeHandle.
	Volume *corev1.PersistentVolumeSpec
	NodeID string
	// Secrets is the data of the volume's controllerPublishSecretRef, if it has one.
	Secrets map[string]string
	// Migrated is true for an in-tree PersistentVolume, as in csi-lib-utils' metric label.
	Migrated bool
}

// Migration serves in-tree volumes, usually through csi-translation-lib, whose CSITranslator has the second
// method. When a migration is rolled back, the controller takes its finalizer off the PersistentVolume.
type Migration interface {
	// Translate returns the CSI form of an in-tree PersistentVolume. It must not change pv.
	Translate(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)
	// RepairVolumeHandle returns a migrated volume's handle as ListVolumes has it.
	RepairVolumeHandle(driver, handle, nodeID string) (string, error)
}

// Run attaches and detaches the driver's volumes while this replica is the leader. A standby keeps its
// caches warm and writes nothing. When ctx ends, Run cancels its calls, waits for its workers and returns
// nil. It fails for a field that is missing or wrong, as [preconditions.Term.Lead] does, and if its
// Informers stop.
//
// It reports errors, and each volume that may be attached with no VolumeAttachment, through
// runtime.HandleErrorWithContext. If it may create Events, the latter also gets one on its PersistentVolume.
//
// RBAC, as for external-attacher: get, list, watch and patch on volumeattachments and persistentvolumes;
// patch on volumeattachments/status; list and watch on csinodes; get on any Secret that a volume names.
func (c *Controller) Run(ctx context.Context) error {
	limits, err := controller.NewLimits(c.Workers, c.RetryStart, c.RetryMax)
	err = cmp.Or(c.check(), err)
	if err == nil {
		err = newRunner(*c, limits).run(ctx)
	}
	if err != nil {
		return fmt.Errorf("attach.Controller: %w", err)
	}
	return nil
}

func (c *Controller) check() error {
	switch {
	case c.Driver == "", c.Client == nil:
		return errors.New("it needs a Driver and a Client")
	case (c.Term != nil) == c.SingleReplica:
		return controller.ErrLeadership
	case (c.Publish == nil) != (c.Unpublish == nil):
		return errors.New("it needs both Publish and Unpublish, or neither")
	case c.ListVolumes != nil && c.Publish == nil:
		return errors.New("it needs Publish and Unpublish to act on ListVolumes")
	case min(c.Timeout, c.Resync, c.ListInterval) < 0:
		return errors.New("none of Timeout, Resync and ListInterval may be negative")
	}
	return cmp.Or(checkFollowUps(c.FollowUps), checkDriver(c.Driver), controller.CheckFactory(c.Informers))
}
