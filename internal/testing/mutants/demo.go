package main

// demoGuards take each race's own function out of the demo's guarded version, and nothing else.
func demoGuards() []mutant {
	return []mutant{
		cut("the demo's EnsureCSINodeOwned", "examples/registration.go",
			`result, err := csinode.EnsureCSINodeOwned(ctx, csiNodes, client.CoreV1().Nodes(), "node-1")
			return result.CSINode, err`),
		swap("the demo's DeleteVAWithRV", "examples/deletion.go",
			"return attach.DeleteVAWithRV(ctx, vas, va)", "_ = attach.DeleteVAWithRV"),
		cut("the demo's MarkUncertainOnDetachError", "examples/detach.go",
			"_, err = attach.MarkUncertainOnDetachError(ctx, vas, va, detachErr)"),
		swap("the demo's PatchPVCStatusWithRV", "examples/resize.go",
			"return resize.PatchPVCStatusWithRV(ctx, pvcs, old, updated)", "_ = resize.PatchPVCStatusWithRV"),
		cut("the demo's ReapOnStart", "examples/release.go", "_, err = claims.ReapOnStart(ctx, config(client))"),
	}
}
