package main

import "slices"

// off returns a mutant in which a condition is never true.
func off(name, file, condition string) mutant {
	return mutant{name, file, condition, "false && (" + condition + ")"}
}

// cut returns a mutant that lacks some code.
func cut(name, file, code string) mutant { return mutant{name, file, code, ""} }

func mutants() []mutant {
	return slices.Concat(
		preconditionsGuards(), fakeAPIGuards(), explorerGuards(),
		csinodeGuards(), attachGuards(), resizeGuards(), claimsGuards(),
	)
}
