package main

func fakeAPIGuards() []mutant {
	const dir = "internal/apiserver/"
	return []mutant{
		swap("a finalizer's domain", dir+"validate.go", "!k.is(anyFinalizer)", "false"),
		swap("an object's name", dir+"validate.go", "k.validName", "func(string, bool) []string { return nil }"),
		swap("a negative count", dir+"validate.go", "*value >= least", "true"),
		swap("a fault that the object had already", dir+"validate.go", "o.Error() == e.Error()", "false"),
		swap("a topology key", dir+"validatestorage.go", "range driver.TopologyKeys", "range driver.TopologyKeys[:0]"),
		off("a negative size", dir+"validatestorage.go", "quantity.Sign() < 0"),
		off("a kind with no status subresource", dir+"supported.go", `subresource == "status" && !t.is(hasStatus)`),
		off("a list at an exact version", dir+"read.go",
			"opts.ResourceVersionMatch == metav1.ResourceVersionMatchExact"),
		swap("a streaming list", dir+"read.go", "streamingLists = false", "streamingLists = true"),
		off("a patch of the kind", dir+"write.go", "named != t.GroupVersionKind"),
		cut("one object added twice", dir+"add.go", "taken[at] || "),
	}
}
