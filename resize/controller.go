package resize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/csistate/csistate/internal/controller"
	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/preconditions"
)

// A Controller is external-resizer without its gRPC. Give it a driver's name, a clientset, its leadership
// and the driver's calls, and call [Controller.Run] on every replica. The other fields have defaults.
type Controller struct {
	// Driver is the driver's name.
	Driver string
	Client kubernetes.Interface

	// Set one of these: a Term, such as from [preconditions.Elect], or SingleReplica if no other resizer
	// of this driver can be running.
	Term          *preconditions.Term
	SingleReplica bool

	// Expand sends ControllerExpandVolume, and returns its response or the driver's error as it is.
	Expand func(ctx context.Context, r Request) (capacityBytes int64, nodeExpansionRequired bool, err error)
	// NodeOnly stands in for Expand for a driver that has EXPAND_VOLUME only as a node capability.
	NodeOnly bool
	// Modify, for a driver with MODIFY_VOLUME, sends ControllerModifyVolume and returns its error as it is.
	Modify func(ctx context.Context, r Request) error
	// Migration is for a driver that serves migrated in-tree volumes.
	Migration Migration

	// While a Pod uses a PVC, an expansion that the driver has refused with FailedPrecondition is not tried
	// again. Offline, for a driver whose VolumeExpansion capability is OFFLINE, holds back the first try too.
	Offline bool
	// IgnorePods turns that check off, and with it the watch of every Pod in the cluster.
	IgnorePods bool

	// Timeout bounds each call to the driver. The default is 10 seconds.
	Timeout time.Duration
	// ModifyTimeout, if set, takes its place for Modify.
	ModifyTimeout time.Duration
	// Workers is how many expansions run at once. Modifications have as many again. The default is 10.
	Workers int
	// RetryStart is the wait after a first failure, which doubles up to RetryMax. An infeasible size or class
	// waits for RetryMax. The defaults are 1 second and 5 minutes.
	RetryStart, RetryMax time.Duration
	// Resync is the time between syncs of a PVC that does not change. The default is 10 minutes.
	Resync time.Duration

	// Informers, if set, has informers of PVCs and PVs to share with other controllers, which Run starts. They
	// must show every object, so Run refuses a factory with a namespace or list options, and must trim nothing but
	// managedFields. They resync only if the factory does. Without it the controller keeps smaller caches.
	Informers informers.SharedInformerFactory
	// Events, if set, gets the Events. Without it they go through Client, and share its rate limit.
	Events record.EventRecorder
	// Observe, if set, gets each result for a PVC of this driver, for metrics and logs. Calls may come at once.
	Observe func(pvc *corev1.PersistentVolumeClaim, result Result, err error)
}

// A Request has all that a call to the driver needs. It must not be changed.
type Request struct {
	PVC *corev1.PersistentVolumeClaim
	// Volume is in CSI form.
	Volume *corev1.PersistentVolumeSpec
	// RequiredBytes is the size of an expansion.
	RequiredBytes int64
	// Parameters are those of a modification's VolumeAttributesClass.
	Parameters map[string]string
	// Secrets is the data of the volume's controllerExpandSecretRef, if it has one. For a modification, the
	// Secret in the PV's volume.kubernetes.io/controller-modify-secret annotations comes first.
	Secrets map[string]string
	// Migrated is true for an in-tree PersistentVolume, as in csi-lib-utils' metric label.
	Migrated bool
}

// Migration serves in-tree volumes, usually through csi-translation-lib. An attach.Migration is one.
type Migration interface {
	// Translate returns the CSI form of an in-tree PersistentVolume. It must not change pv.
	Translate(pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error)
}

// Run expands and modifies the driver's volumes while this replica is the leader. A standby keeps its
// caches warm and writes nothing. When ctx ends, Run cancels its calls, waits for its workers and returns
// nil. It fails for a field that is missing or wrong, as [preconditions.Term.Lead] does, and if its
// Informers stop.
//
// It reports errors through runtime.HandleErrorWithContext, and in Events on the PVC. If it cannot list
// VolumeAttributesClasses, it reports why, and only expands until it can.
//
// RBAC, as for external-resizer: get, list and watch on persistentvolumeclaims; patch on their status; get, list,
// watch and patch on persistentvolumes; list and watch on pods and volumeattributesclasses; create and patch on
// events; get on any Secret that a volume names.
func (c *Controller) Run(ctx context.Context) error {
	limits, err := controller.NewLimits(c.Workers, c.RetryStart, c.RetryMax)
	err = cmp.Or(c.check(), err)
	if err == nil {
		err = newRunner(*c, limits).run(ctx)
	}
	if err != nil {
		return fmt.Errorf("resize.Controller: %w", err)
	}
	return nil
}

func (c *Controller) check() error {
	switch {
	case c.Driver == "", c.Client == nil:
		return errors.New("it needs a Driver and a Client")
	case (c.Term != nil) == c.SingleReplica:
		return controller.ErrLeadership
	case !c.expands() && c.Modify == nil:
		return errors.New("it needs Expand, NodeOnly or Modify")
	case c.Expand != nil && c.NodeOnly:
		return errors.New("it needs Expand or NodeOnly, but not both")
	case c.Offline && c.IgnorePods:
		return errors.New("it needs to watch Pods for Offline, so IgnorePods must be false")
	case min(c.Timeout, c.ModifyTimeout, c.Resync) < 0:
		return errors.New("none of Timeout, ModifyTimeout and Resync may be negative")
	}
	return cmp.Or(csi.CheckDriverName(c.Driver), controller.CheckFactory(c.Informers))
}

func (c *Controller) expands() bool { return c.Expand != nil || c.NodeOnly }
