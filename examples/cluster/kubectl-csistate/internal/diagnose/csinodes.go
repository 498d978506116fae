package diagnose

import (
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/csistate/csistate/csinode"
	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

func (d *diagnosis) checkCSINodes() {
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
				Command:   d.kubectl("delete", argument(ref)),
			})
		case !hasOwner:
			d.add(since(snapshot.LastRequest(csiNode)), Finding{
				ID:        CSINodeNoOwner,
				Object:    ref,
				Cause:     "No Node owns it, so it would outlive its Node and pass its node IDs on to the next one.",
				Component: kubelet,
				Next: "When the node is next drained, delete it and restart the kubelet, " +
					"which creates it with an owner.",
			})
		case node != nil && !csinode.OwnedBy(csiNode, node):
			d.add(since(snapshot.LastRequest(csiNode), node.CreationTimestamp.Time), d.staleOwner(csiNode))
		}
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
		Command:    d.kubectl("csistate", "repair", argument(ref)),
		Repairable: true,
	}
	if csiNode.DeletionTimestamp != nil {
		f.Next = fmt.Sprintf("It is being deleted: see why the finalizers %q are still on it.", csiNode.Finalizers)
		f.Command = ""
		f.Repairable = false
	}
	return f
}
