package attach

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/internal/csi"
	"github.com/csistate/csistate/internal/object"
	"github.com/csistate/csistate/preconditions"
)

// NodeClient is the part of a Node client that needs the RBAC verbs get and patch.
type NodeClient = preconditions.GetPatcher[*corev1.Node]

// report makes a Node's status.volumesAttached list the driver's attached volumes and none of its uncertain
// ones, and returns the server's copy. Other drivers' entries stay.
func (t *Tracker) report(ctx context.Context, nodes NodeClient, nodeName string) (*corev1.Node, error) {
	// One report at a time for a node. A write that changes nothing does not move the
	// resourceVersion, so it would not stop an older list from landing after it.
	turn := t.reporter[crc32.ChecksumIEEE([]byte(nodeName))%uint32(len(t.reporter))]
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return nil, fmt.Errorf("report on Node %q: %w", nodeName, ctx.Err())
	}
	node, err := object.Get(ctx, nodes.Get, nodeName)
	if err != nil {
		return nil, fmt.Errorf("read Node %q: %w", nodeName, err)
	}
	return preconditions.Reapply(ctx, nodes, node, func(current *corev1.Node) (*corev1.Node, error) {
		updated := *current
		updated.Status.VolumesAttached = t.volumesAttached(current)
		if slices.Equal(updated.Status.VolumesAttached, current.Status.VolumesAttached) {
			return current, nil
		}
		return preconditions.PatchStatus(ctx, nodes, current, &updated)
	})
}

// volumesAttached returns what the node should list. Entries that stay keep their order.
func (t *Tracker) volumesAttached(node *corev1.Node) (list []corev1.AttachedVolume) {
	t.mu.Lock()
	missing := maps.Clone(t.byNode[node.Name])
	t.mu.Unlock()
	maps.DeleteFunc(missing, func(_ string, state State) bool { return state != Attached })
	for _, volume := range node.Status.VolumesAttached {
		if handle, ours := t.handleIn(volume.Name); !ours {
			list = append(list, volume)
		} else if missing[handle] == Attached {
			list = append(list, volume)
			delete(missing, handle)
		}
	}
	for _, handle := range slices.Sorted(maps.Keys(missing)) {
		list = append(list, corev1.AttachedVolume{Name: t.uniqueName(handle)})
	}
	return list
}

func (t *Tracker) uniqueName(handle string) corev1.UniqueVolumeName {
	return csi.UniqueName(t.driver, handle)
}

func (t *Tracker) handleIn(name corev1.UniqueVolumeName) (handle string, ours bool) {
	return strings.CutPrefix(string(name), string(t.uniqueName("")))
}
