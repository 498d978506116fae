package diagnose

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func (d *diagnosis) checkCSINodes() {
	for name, node := range d.Nodes {
		if d.CSINodes[name] == nil && isReady(node) && !isVirtual(node) {
			d.add(after(node.CreationTimestamp.Time, readyCondition(node).LastTransitionTime.Time), Finding{
				ID:        CSINodeMissing,
				Object:    csiNodeRef(name),
				Cause:     "It does not exist although its Node is Ready, so no CSI volume can be attached there.",
				Component: kubelet,
				Next:      "Restart the kubelet on that node, which creates it and registers each driver again.",
			})
		}
	}
	for name, csiNode := range d.CSINodes {
		ref := snapshot.RefTo(snapshot.CSINode, csiNode)
		node := d.Nodes[name]
		hasOwner := slices.ContainsFunc(csiNode.OwnerReferences, func(o metav1.OwnerReference) bool {
			return o.Kind == "Node"
		})
		switch {
		case node == nil && d.Knows(snapshot.Node):
			d.add(after(snapshot.LastRequest(csiNode)), Finding{
				ID:        CSINodeNoNode,
				Object:    ref,
				Cause:     "Its Node does not exist, so a new Node of that name would find the old machine's node IDs.",
				Component: garbageCollector,
				Next:      "If the garbage collector leaves it and the Node is gone for good, delete it.",
				Command:   d.deleteCommand(ref),
				shared:    goneNode(name),
			})
		case !hasOwner:
			d.add(since(snapshot.LastRequest(csiNode)), Finding{
				ID:     CSINodeNoOwner,
				Object: ref,
				Cause: "No Node owns it. A current kubelet deletes it, with its drivers, " +
					"when it next starts or registers a driver. " +
					"Under an older one it outlives its Node, and passes its node IDs on to the next.",
				Component: kubelet,
				Next:      "Delete it and restart the kubelet, which creates it again and registers each driver.",
			})
		case node != nil && !csinode.OwnedBy(csiNode, node):
			d.add(since(snapshot.LastRequest(csiNode), node.CreationTimestamp.Time), d.staleOwner(csiNode))
		case node != nil:
			d.checkTopology(csiNode, node)
		}
	}
}

func (d *diagnosis) checkTopology(csiNode *storagev1.CSINode, node *corev1.Node) {
	for _, driver := range csiNode.Spec.Drivers {
		missing := slices.DeleteFunc(slices.Clone(driver.TopologyKeys), func(key string) bool {
			_, has := node.Labels[key]
			return has
		})
		if len(missing) == 0 {
			continue
		}
		d.add(after(snapshot.LastWrite(csiNode)), Finding{
			ID:     NodeTopologyMissing,
			Object: nodeRef(node.Name),
			Cause: fmt.Sprintf("It lacks the labels %q, which are topology keys of %s, "+
				"so no volume can be provisioned for a Pod on it.", missing, driver.Name),
			Component: nodePlugin,
			Next:      "Restart the driver's node plugin on that node, so that the kubelet sets the labels again.",
			Driver:    driver.Name,
			about:     driver.Name,
		})
	}
}

func (d *diagnosis) staleOwner(csiNode *storagev1.CSINode) Finding {
	ref := snapshot.RefTo(snapshot.CSINode, csiNode)
	f := Finding{
		ID:         CSINodeStaleOwner,
		Object:     ref,
		Cause:      "An earlier Node of this name owns it, so it will be garbage collected with its drivers.",
		Component:  operator,
		Next:       "Replace it, and then restart the CSI node plugins on that node, so that they register again.",
		Command:    d.repairCommand(ref),
		Repairable: true,
	}
	if csiNode.DeletionTimestamp != nil {
		f.Next = fmt.Sprintf("It is being deleted: check the owners of its finalizers %q.", csiNode.Finalizers)
		f.Command = ""
		f.Repairable = false
	}
	return f
}
