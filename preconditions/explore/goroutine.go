package explore

import (
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
)

// A role is what a goroutine is doing for the explorer. Go gives a goroutine no identity, so the
// role is read from its stack: it is that of the innermost of the three functions below.
type role int

const (
	otherRole role = iota
	explorerRole
	actorRole
	stepRole
)

//go:noinline
func asExplorer(f func()) { f() }

//go:noinline
func asActor(f func()) { f() }

//go:noinline
func asStep(f func()) { f() }

// returnAddress returns what stands for a call of as in a stack.
func returnAddress(as func(func())) uintptr {
	var pc [1]uintptr
	as(func() { runtime.Callers(2, pc[:]) })
	return pc[0]
}

var explorerPC, actorPC, stepPC = returnAddress(asExplorer), returnAddress(asActor), returnAddress(asStep)

func roleOfCaller() role {
	var pcs [32]uintptr
	for skip := 2; ; skip += len(pcs) {
		n := runtime.Callers(skip, pcs[:])
		for _, pc := range pcs[:n] {
			switch pc {
			case explorerPC:
				return explorerRole
			case actorPC:
				return actorRole
			case stepPC:
				return stepRole
			}
		}
		if n < len(pcs) {
			return otherRole
		}
	}
}

var profiling sync.Mutex

// allStacks returns the stack of each goroutine, with its profiler labels. It is slow.
func allStacks() []string {
	profiling.Lock()
	defer profiling.Unlock()
	var text strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&text, 1) // a Builder does not fail
	return strings.Split(text.String(), "\n\n")
}

// ownStack returns the caller's entry in allStacks, which is the one that is taking the profile.
func ownStack() string {
	for _, stack := range allStacks() {
		if strings.Contains(stack, "pprof.writeGoroutine") && strings.Contains(stack, "explore.allStacks") {
			return stack
		}
	}
	return ""
}
