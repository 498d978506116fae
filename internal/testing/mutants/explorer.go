package main

func explorerGuards() []mutant {
	const dir = "preconditions/explore/"
	return []mutant{
		swap("the explorer sees memory that a pass takes up", dir+"process.go", "a.seen = s.memory()", "a.seen = 0"),
		off("the explorer sees what an invariant remembers", dir+"schedule.go", "present != s.checked"),
		off("the explorer crashes an actor after its last step", dir+"process.go", "s.Kinds&Crash != 0"),
		cut("a request inside a step is part of it", dir+"operation.go", "p.inStep.Load() || "),
		off("a step's requests are among what it learns", dir+"operation.go", "s.server.Requests() != requests"),
		swap("a page says what the rest will be", "internal/apiserver/read.go",
			"sum = Mix(sum, s.replays.Sum(objects[key]))", "_ = key"),
		swap("all the reruns without State", dir+"settle.go", "if !blind || err != nil {", "if true {"),

		swap("a client of Setup", dir+"schedule.go", "NewServer(s.guardServer)", "NewServer(nil)"),
		swap("a context that is not the actor's", dir+"scenario.go", "checkForeignContext(operation{step: name})", ""),
		swap("an actor's goroutine", dir+"sight.go", "case role == actorRole && running:", "case running:"),
		swap("the client of another pass", dir+"sight.go",
			"case role == actorRole && running:", "case role == actorRole:"),
		swap("a goroutine that outlives its pass", dir+"sight.go", `case left == "":`, "case true:"),
		swap("a cached config", dir+"config.go", "Config(cached{p})", "Config(p)"),
		swap("a warning fails the test", dir+"check.go", `case result.Warnings != "":`, "case false:"),
		swap("a pass with a fault is no success", dir+"warnings.go", "case p.faulted:", "case false:"),
		swap("a kind that was not defined", dir+"warnings.go",
			"case meta.IsNoMatchError(p.err):", "case false && meta.IsNoMatchError(p.err):"),
		off("no actor writes", dir+"warnings.go", "!t.wrote"),
		cut("a refusal in the transport", "internal/apiserver/transport.go", "t.server.noteRefusal(err)"),
		swap("the stack of a blocked actor", dir+"process.go", "s.sight.runningStack()", `""`),
		swap("a time in an annotation", "internal/apiserver/freeze.go", "= r.freezeText(value)", "= value"),
		swap("a batch is the same on any number of workers", dir+"search.go", "16+se.played/32", "4*len(se.players)"),
		swap("a panic on another worker", dir+"lesson.go", "e.repeat()", "_ = e"),
	}
}
