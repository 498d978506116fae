package main

func resizeGuards() []mutant {
	return []mutant{
		off("the same-operation check on a claim", "resize/attempt.go", "!current(a, pvc)"),
		{"telling attempts apart", "resize/attempt.go", "judged.ResourceVersion", "judged.Name"},
		off("the claimRef's UID", "resize/attempt.go", "pv.Spec.ClaimRef.UID != pvc.UID"),
		{"a volume's capacity never falls", "resize/volume.go", "if less(pv.Spec.Capacity[storage], size) {", "if true {"},
		{"the size stays until the attempt is over", "resize/plan.go", " && condition(pvc, resizing) == nil", ""},
		off("the live volume before taking a claim from the node", "resize/expand.go", "awaitsNode(pvc)"),
		off("refusing too small an answer", "resize/expand.go", "less(size, attempt.Size)"),
		{"remembering a node step", "resize/expand.go", "if nodeStepOwed(attempt.Claim, pv) {", "if _ = pv; nodeStep {"},
		{"keeping a node step's record", "resize/volume.go", "preResizeAnnotation) && !nodeStepOwed(pvc, pv)", "preResizeAnnotation)"},
		off("looking again when the volume's cache catches up", "resize/filter.go", "recordIsSpent(pvc, updated)"),
		{"looking again when the volume's binding arrives", "resize/filter.go", "return justBound ||", "return false && justBound ||"},
		off("the node expands no further than the volume", "resize/node.go", "less(pv.Spec.Capacity[storage], size)"),
		{"a node sends no resize status to an old server", "resize/node.go", `phase(d.PersistentVolumeClaim) != ""`, "true"},
		{"the class stays until the attempt is over", "resize/plan.go", " && drivererr.Named(failure.Reason).Final()", ` && drivererr.Named("") == 0`},
		{"a retry is not over", "resize/modify.go", "d.drop(modifyError) //", "//"},
		off("a late class never undoes a later one", "resize/modify.go", "!a.sameModification(pvc)"),
		{"an expansion's term", "resize/resizer.go", "Term:    r.Term,\n\t\tPrepare: func(ctx context.Context) (err error) {\n\t\t\tif expand", "Prepare: func(ctx context.Context) (err error) {\n\t\t\tif expand"},
		{"a modification's term", "resize/resizer.go", "Term:    r.Term,\n\t\tPrepare: func(ctx context.Context) (err error) {\n\t\t\tif modify", "Prepare: func(ctx context.Context) (err error) {\n\t\t\tif modify"},
		off("a PVC gets only the driver's errors", "resize/failure.go", "preconditions.IsNotSent(driverErr)"),
		off("an expansion in the reply", "resize/expand.go", "condition(pvc, resizing) == nil"),
		off("a modification in the reply", "resize/modify.go", "!attempt.sameModification(pvc)"),
	}
}
