package csinode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// RegisterClient is a [Client] that also needs the RBAC verb patch.
type RegisterClient interface {
	Client
	preconditions.Patcher[*storagev1.CSINode]
}

// Register does what [EnsureCSINodeOwned] does, and puts the driver's entry on the CSINode. Other
// drivers' entries stay, even if they register at the same time. The server does not let an entry
// change, so a different one for this driver is first removed in a write of its own.
//
// RBAC: get, create, delete and patch on csinodes; get on nodes.
func Register(ctx context.Context, csiNodes RegisterClient, nodes preconditions.Getter[*corev1.Node], nodeName string, driver storagev1.CSINodeDriver) (Result, error) {
	return register(ctx, csiNodes, nodes, nodeName, driver, true)
}

func register(ctx context.Context, csiNodes RegisterClient, nodes preconditions.Getter[*corev1.Node], nodeName string,
	driver storagev1.CSINodeDriver, overwrite bool,
) (Result, error) {
	var result Result
	if err := checkEntry(driver); err != nil {
		return result, err
	}
	err := converge(ctx, nodeName, func() (err error) {
		if err := result.ensure(ctx, csiNodes, nodes, nodeName); err != nil {
			return err
		}
		if i := indexOf(result.CSINode, driver.Name); i >= 0 {
			existing := result.CSINode.Spec.Drivers[i]
			if !overwrite && existing.NodeID != driver.NodeID {
				return fmt.Errorf("driver %q is now registered with the node ID %q, not %q", driver.Name, existing.NodeID, driver.NodeID)
			}
			if !overwrite || equality.Semantic.DeepEqual(existing, driver) {
				return nil
			}
			if result.CSINode, err = removeEntry(ctx, csiNodes, result.CSINode, i); err != nil {
				return err
			}
		}
		updated := result.CSINode.DeepCopy()
		updated.Spec.Drivers = append(updated.Spec.Drivers, driver)
		result.CSINode, err = preconditions.Patch(ctx, csiNodes, result.CSINode, updated)
		if err == nil && indexOf(result.CSINode, driver.Name) < 0 {
			return object.Undone(updated, "the driver's entry")
		}
		return retryIfRaced(err)
	})
	return result, err
}

// Unregister removes the driver's entry if it has this node ID. An entry with another belongs to a
// newer machine and stays. A missing entry or CSINode is success.
//
// RBAC: get and patch on csinodes.
func Unregister(ctx context.Context, csiNodes preconditions.GetPatcher[*storagev1.CSINode], nodeName, driver, nodeID string) error {
	if err := checkEntry(storagev1.CSINodeDriver{Name: driver, NodeID: nodeID}); err != nil {
		return err
	}
	if csiNodes == nil {
		return errors.New("the CSINode client is nil")
	}
	return converge(ctx, nodeName, func() error {
		csiNode, err := object.Get(ctx, csiNodes.Get, nodeName)
		if preconditions.IsGone(err) {
			return nil
		} else if err != nil {
			return err
		}
		if i := indexOf(csiNode, driver); i >= 0 && csiNode.Spec.Drivers[i].NodeID == nodeID {
			_, err = removeEntry(ctx, csiNodes, csiNode, i)
		}
		return err
	})
}

func indexOf(csiNode *storagev1.CSINode, driver string) int {
	return slices.IndexFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
}

func removeEntry(ctx context.Context, csiNodes preconditions.Patcher[*storagev1.CSINode], csiNode *storagev1.CSINode, i int) (*storagev1.CSINode, error) {
	updated := csiNode.DeepCopy()
	updated.Spec.Drivers = slices.Delete(updated.Spec.Drivers, i, i+1)
	written, err := preconditions.Patch(ctx, csiNodes, csiNode, updated)
	return written, retryIfRaced(err)
}

// checkEntry finds what the server would refuse, before an old entry is removed to make room.
func checkEntry(driver storagev1.CSINodeDriver) error {
	const maxNodeID = 256
	if err := csi.CheckDriverName(driver.Name); err != nil {
		return err
	}
	if driver.NodeID == "" || len(driver.NodeID) > maxNodeID {
		return fmt.Errorf("driver %q: the node ID must have 1 to %d bytes, not %d", driver.Name, maxNodeID, len(driver.NodeID))
	}
	if driver.Allocatable != nil && ptr.Deref(driver.Allocatable.Count, 0) < 0 {
		return fmt.Errorf("driver %q: the allocatable count is negative", driver.Name)
	}
	for i, key := range driver.TopologyKeys {
		if len(validation.IsQualifiedName(key)) > 0 || slices.Index(driver.TopologyKeys, key) < i {
			return fmt.Errorf("driver %q: the topology key %q is repeated, or is not a valid label key", driver.Name, key)
		}
	}
	return nil
}
