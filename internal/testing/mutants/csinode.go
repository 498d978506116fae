package main

func csinodeGuards() []mutant {
	return []mutant{
		swap("the owner's UID", "csinode/ensure.go", " && owner.UID == node.UID", ""),
		swap("reading the CSINode before the Node", "csinode/ensure.go", "\n\tswitch {\n\tcase existing == nil:",
			"existing, err = csiNodes.Get(ctx, name, metav1.GetOptions{}); switch { case err != nil:"),
		off("refusing a terminating CSINode", "csinode/ensure.go", "existing.DeletionTimestamp != nil"),
		swap("converging after a lost race", "csinode/ensure.go", "maxAttempts = 100", "maxAttempts = 1"),
		swap("unregistering only our node ID", "csinode/register.go",
			"existing.NodeID == nodeID", `existing.NodeID != ""`),
		swap("not overwriting a newer machine", "csinode/keep.go", "else if registered {", "else if false {"),
		off("the owner in the reply", "csinode/ensure.go", "!OwnedBy(created, node)"),
		swap("the entry in the reply", "csinode/entry.go", "entry.Name); !ok {", "entry.Name); false && !ok {"),
		cut("the guard on an entry's patch", "csinode/entry.go",
			"p.Metadata.UID, p.Metadata.ResourceVersion = csiNode.UID, csiNode.ResourceVersion"),
		off("keeping the fields that are not given", "csinode/register.go", "existing.NodeID == driver.NodeID"),
		cut("restoring the kubelet's entry", "csinode/keep.go", "driver = *existing.DeepCopy()"),
		cut("the list of migrated plugins", "csinode/ensure.go", "Annotations:     r.annotations,"),
	}
}
