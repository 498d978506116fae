package csinode

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/csistate/csistate/preconditions"
)

// KeepRegistered calls [Register], and then checks at each interval that the entry is still on a
// CSINode that the live Node owns, and restores it if not. It polls, with two reads a check,
// because a kubelet may not watch. It does not overwrite an entry that another machine has since
// made: that is reported as an error.
//
// report, if not nil, gets the outcome of every check. A failed check is tried again at the next
// interval. KeepRegistered returns at once for bad arguments, and otherwise with ctx's error.
//
// RBAC: as for [Register].
func KeepRegistered(ctx context.Context, csiNodes RegisterClient, nodes preconditions.Getter[*corev1.Node], nodeName string,
	driver storagev1.CSINodeDriver, interval time.Duration, report func(Result, error),
) error {
	if err := checkEntry(driver); err != nil {
		return err
	}
	if csiNodes == nil || nodes == nil || nodeName == "" {
		return errors.New("a client is nil or the node name is empty")
	}
	if interval <= 0 {
		return fmt.Errorf("the interval must be positive, not %v", interval)
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for registered := false; ctx.Err() == nil; {
		result, err := register(ctx, csiNodes, nodes, nodeName, driver, !registered)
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
