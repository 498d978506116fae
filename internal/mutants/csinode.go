package main

func csinodeGuards() []mutant {
	return []mutant{
		{"the owner's UID", "csinode/ensure.go", " && owner.UID == node.UID", ""},
		{"reading the CSINode before the Node", "csinode/ensure.go", "\n\tswitch {\n\tcase existing == nil:",
			"existing, err = csiNodes.Get(ctx, name, metav1.GetOptions{}); switch { case err != nil:"},
		off("refusing a terminating CSINode", "csinode/ensure.go", "existing.DeletionTimestamp != nil"),
		{"converging after a lost race", "csinode/ensure.go", "maxAttempts = 100", "maxAttempts = 1"},
		{"unregistering only our node ID", "csinode/register.go", " && csiNode.Spec.Drivers[i].NodeID == nodeID", ""},
		{"not overwriting a newer machine", "csinode/keep.go", "driver, !registered)", "driver, true)"},
		off("the owner in the reply", "csinode/ensure.go", "!OwnedBy(created, node)"),
		off("the entry in the reply", "csinode/register.go", "indexOf(result.CSINode, driver.Name) < 0"),
	}
}
