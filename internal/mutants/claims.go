package main

func claimsGuards() []mutant {
	return []mutant{
		{"the pass at start", "claims/term.go", "t.cfg.pass(", "func(...any) error { return nil }("},
		{"subscribing before the pass", "claims/term.go", "\t<-tried\n", ""},
		off("a release's backoff", "claims/term.go", "wait > 0"),
		{"acquiring again defeats a release", "claims/acquire.go", "held.Acquired++", ""},
		{"acquiring again defeats the rest of a release", "claims/release.go", "if stored.Acquired !=", "if r.conflicts > 0 && stored.Acquired !="},
		off("refusing an acquire during a release", "claims/acquire.go", "c.Checkpoint != Held"),
		{"the access mode", "claims/acquire.go", "case !shares:", "case false:"},
		{"a claim does not count itself", "claims/release.go", "c.Checkpoint < NodeDetached", "true"},
		{"a terminating Pod is alive", "claims/liveness.go", "return pod.Status.Phase ==", "return pod.DeletionTimestamp != nil || pod.Status.Phase =="},
		{"a store's conflict reads as stale", "claims/store.go", "metav1.StatusReasonConflict", "metav1.StatusReasonUnknown"},
		off("a newer format is left alone", "claims/format.go", "s.Version > formatVersion"),
		{"room for every release", "claims/format.go", "size += len(`,\"release\":\"\"`) + releaseIDLength", ""},
		{"an unknown holder is alive", "claims/release.go", "return false, object.Unrelated(err)", "return object.Unrelated(err) != nil, nil"},
		off("the same-release check", "claims/release.go", `r.claim.Release != ""`),
		{"reading again before resuming", "claims/release.go", "return r.confirm(ctx) //", "return nil //"},
		off("sparing a node that is still used", "claims/release.go", "r.nodeStillUsed()"),
		cut("a reaper's term", "claims/release.go", "Term:    r.Term,"),
		cut("a Release needs no term", "claims/release.go", "cfg.Term = nil"),
		off("the label in the reply", "claims/configmap.go", "cm.Labels[driverLabel] != s.driver"),
		off("the record in the reply", "claims/configmap.go", "cm.Data[recordKey] != data"),
	}
}
