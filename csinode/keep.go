package csinode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/preconditions"
)

// KeepRegistered is for a program that stands in for a kubelet. It checks at each interval that the
// driver has an entry on a CSINode that the live Node owns, and restores it if not. It polls, with two
// reads a check, because a kubelet may not watch.
//
// It leaves an entry with the same node ID as it is, and that is what it restores from then on: call
// [Register] to change one. It replaces an entry with another node ID only at the start. A later one is
// a newer machine's, and is reported as an error.
//
// report, if not nil, gets the outcome of every check. A failed check is tried again at the next
// interval. KeepRegistered returns at once for bad arguments, and otherwise with ctx's error.
//
// RBAC: as for [Register].
func KeepRegistered(ctx context.Context, csiNodes RegisterClient, nodes preconditions.Getter[*corev1.Node], nodeName string,
	driver storagev1.CSINodeDriver, interval time.Duration, report func(Result, error),
) error {
	if err := cmp.Or(checkEntry(driver), csi.CheckNodeName(nodeName)); err != nil {
		return err
	}
	if csiNodes == nil || nodes == nil {
		return errors.New("a client is nil")
	}
	if interval <= 0 {
		return fmt.Errorf("the interval must be positive, not %v", interval)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	registered := false
	reconsider := func(existing storagev1.CSINodeDriver) error {
		if existing.NodeID == driver.NodeID {
			driver = *existing.DeepCopy()
		} else if registered {
			return fmt.Errorf("driver %q is now registered with the node ID %q, not %q",
				driver.Name, existing.NodeID, driver.NodeID)
		}
		return nil
	}
	for ctx.Err() == nil {
		result, err := register(ctx, csiNodes, nodes, nodeName, &driver, reconsider)
		registered = registered || err == nil
		if report != nil && ctx.Err() == nil {
			report(result, err)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
	return ctx.Err()
}
