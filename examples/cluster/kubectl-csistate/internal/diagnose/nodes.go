package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/csistate/csistate/examples/cluster/kubectl-csistate/internal/snapshot"
)

// checkNodes finds the nodes that keep volumes and are down, and those that are back but still tainted.
func (d *diagnosis) checkNodes() {
	for name, node := range d.Nodes {
		ready := readyCondition(node)
		changed := since(ready.LastTransitionTime.Time, node.CreationTimestamp.Time)
		switch tainted := hasTaint(node, corev1.TaintNodeOutOfService); {
		case tainted && isReady(node):
			_, untaint := d.taintCommands(name)
			d.add(changed, Finding{
				ID:     NodeOutOfService,
				Object: nodeRef(name),
				Cause: "It is Ready but still has the out-of-service taint, so its Pods are deleted by force, " +
					"and their volumes are detached while they are mounted.",
				Component: operator,
				Next:      "Once its earlier Pods run elsewhere, remove the taint:",
				Command:   untaint,
			})
		case !tainted && isDown(node):
			d.nodeDown(node, changed)
		}
	}
}

func (d *diagnosis) nodeDown(node *corev1.Node, began start) {
	_, inUse := volumesOn(node)
	pods := unfinished(d.podsOn[node.Name])
	if len(inUse)+len(pods) == 0 {
		return
	}
	f := Finding{ID: NodeNotReady, Object: nodeRef(node.Name), Pods: podsNamed(pods)}
	message := readyCondition(node).Message
	f.Cause = "It is not Ready" + when(message != "", fmt.Sprintf(" (%q)", message))
	if d.mayBeDead(node) {
		f.Cause += ", so its Pods cannot be stopped, nor their volumes unmounted and moved."
		d.adviseTheTaint(&f, node.Name)
	} else {
		f.Cause += ", so it may not start or stop Pods with volumes."
		f.Component = operator
		f.Next = "Its kubelet still reports, so the machine runs: fix what its Ready condition reports."
	}
	d.add(began, f)
}

// mayBeDead is false for a Node whose own kubelet has lately said that it is not Ready.
func (d *diagnosis) mayBeDead(node *corev1.Node) bool {
	const twoReports = 10 * time.Minute
	ready := readyCondition(node)
	reports := ready.Status == corev1.ConditionFalse && d.Now.Sub(ready.LastHeartbeatTime.Time) < twoReports
	return isDown(node) && !reports
}

func (d *diagnosis) adviseTheTaint(f *Finding, node string) {
	f.Component = operator
	f.Next = "If the machine of Node " + node + " runs, repair its kubelet. Only if it is shut down, give it the " +
		"out-of-service taint, which you must remove once it is back:"
	f.Command, f.Undo = d.taintCommands(node)
}

// nodeFault returns the finding that keeps a node's kubelet from calling a driver, or nil.
func (d *diagnosis) nodeFault(node string, drivers ...string) *Finding {
	fault := cmp.Or(d.find(nodeRef(node), "", NodeNotReady), d.find(csiNodeRef(node), "", CSINodeMissing))
	for _, driver := range drivers {
		fault = cmp.Or(fault, d.find(csiNodeRef(node), driver, DriverUnregistered))
	}
	return fault
}

func (x *index) isGone(node string) bool { return x.Nodes[node] == nil && x.Knows(snapshot.Node) }

// readyCondition returns a zero condition for a Node that is nil or has none.
func readyCondition(node *corev1.Node) (ready corev1.NodeCondition) {
	if node != nil {
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				ready = condition
			}
		}
	}
	return ready
}

func isReady(node *corev1.Node) bool { return readyCondition(node).Status == corev1.ConditionTrue }

func isDown(node *corev1.Node) bool { return readyCondition(node).Status != "" && !isReady(node) }

// isVirtual reports whether something else than a kubelet serves a Node, and so keeps no CSINode.
func isVirtual(node *corev1.Node) bool {
	return node != nil && hasTaint(node, "virtual-kubelet.io/provider", "eks.amazonaws.com/compute-type")
}

func hasTaint(node *corev1.Node, keys ...string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(keys, t.Key) })
}
