package main

import "slices"

func claimsGuards() []mutant {
	return slices.Concat(claimStoreGuards(), releaseGuards(), watcherGuards(), ledgerGuards())
}

func claimStoreGuards() []mutant {
	return []mutant{
		cut("acquiring again defeats a release", "claims/acquire.go", "held.Acquired++"),
		off("refusing an acquire during a release", "claims/acquire.go", "other.Checkpoint != Held"),
		swap("the access mode", "claims/acquire.go", "case !other.shares(&claim):", "case false:"),
		off("a fence concerns only its node", "claims/acquire.go", "other.isFence()"),
		swap("a store's conflict reads as stale", "claims/store.go",
			"metav1.StatusReasonConflict", "metav1.StatusReasonUnknown"),
		off("a newer format is left alone", "claims/format.go", "s.Version > formatVersion"),
		cut("room for every release", "claims/format.go", "size += len(`,\"release\":\"\"`) + idLength"),
		swap("the ledger's attributes stay out of the record", "claims/format.go",
			"= c.ownAttributes()", "= c.Attributes"),
		off("the label in the response", "claims/configmap_put.go", "cm.Labels[ConfigMapLabel] != s.driver"),
		off("the record in the response", "claims/configmap_put.go", "cm.Data[recordKey] != data[recordKey]"),
		off("the ledger's attributes in the response", "claims/configmap_put.go",
			"cm.Data[ledgerKey] != data[ledgerKey]"),
		cut("no delete under a finalizer", "claims/configmap_put.go", ` && old.state == ""`),
		cut("an emptied ConfigMap's label", "claims/configmap_put.go",
			"cm.Labels = map[string]string{emptyLabel: s.driver}"),
		cut("a ConfigMap with claims loses that label", "claims/configmap_put.go", `, emptyLabel: ""`),
		off("no acquire on a terminating ConfigMap", "claims/configmap_put.go", "acquires(current, r)"),
		off("comparing before an emptied ConfigMap is used again", "claims/configmap_put.go",
			"current.Version != r.Version"),
		swap("sharing a store's queues", "claims/queue.go",
			"case *configMapStore: return &store.queues", "case *configMapStore: return &queues{}"),
		cut("an update's clock starts with the shared request", "claims/queue.go",
			"stopwatch.RestsOn(ctx, u.result.sent)"),
		swap("a refusal rests on a live read", "claims/commit.go", "(d.changed || c.live)", "true"),
		off("one caller's context ends no other's update", "claims/commit.go", "stopwatch.Ended(c.own.ctx) != nil"),
		cut("one caller's deadline fails no other's update", "claims/commit.go", "ctx = withoutDeadline{ctx}"),
		off("one claim that has no room fails no other", "claims/commit.go", "noRoom(err) && len(batch) > 1"),
		swap("no write after the caller's deadline", "claims/commit.go", "stopwatch.Ended(u.ctx)", "u.ctx.Err()"),
	}
}

func releaseGuards() []mutant {
	return []mutant{
		swap("a terminating Pod is alive", "claims/liveness.go",
			"return pod.Status.Phase ==", "return pod.DeletionTimestamp != nil || pod.Status.Phase =="),
		swap("an unknown holder is alive", "claims/releaser.go", `it.keep("its holder's state is unknown", err)`, ""),
		off("a mounted volume stays", "claims/releaser.go", "r.InUse != nil"),
		cut("a volume stays while its Node is unknown", "claims/releaser.go",
			`it.keep("its holder is gone, but its node's state is unknown", err)`),
		off("a use may be another claim's", "claims/releaser.go", "held[nodeID] > len(leaving[nodeID])"),
		off("acquiring again defeats the rest of a release", "claims/checkpoint.go",
			"stored.Checkpoint == Held && !same"),
		off("the version from before the liveness check", "claims/checkpoint.go", "d.base.Version != b.record.Version"),
		off("the same-release check", "claims/checkpoint.go", "stored.Release != seen.Release"),
		off("sparing a node that is still used", "claims/checkpoint.go", "it.reached == NodeDetached"),
		swap("two claims do not each skip the unpublish", "claims/checkpoint.go",
			"other.Checkpoint < NodeDetached", "true"),
		cut("each attempt changes the claim", "claims/checkpoint.go", "\tc.Acquired++"),
		off("an attempt fits in a full record", "claims/checkpoint.go", "errors.Is(saved.err, ErrFull)"),
		cut("a reaper's term", "claims/batch.go", "Term:    b.leaderTerm(),"),
		swap("a Release needs no term", "claims/batch.go", "return nil // any replica", "return b.Term // any replica"),
		swap("a write authorizes calls for half a Timeout", "claims/batch.go",
			"term && p.sent.Age() < b.Timeout/2", "term"),
		off("reading before a later call", "claims/batch.go", "p.seen.Age() >= moment"),
		off("a holder without its UID", "claims/release.go", `holder.UID == ""`),
		off("a dry run that tells nobody", "claims/release.go", "cfg.Observe == nil"),
	}
}

func watcherGuards() []mutant {
	return []mutant{
		swap("the sweep at start", "claims/term.go", "t.sweep(ctx);", "error(nil);"),
		cut("subscribing before the sweep", "claims/term.go", "<-tried"),
		swap("a release's backoff", "claims/look.go", "Add(t.backoff.When(volume))", "Add(time.Second)"),
		swap("only a changed claim is checked", "claims/look.go", "return todo.sweep", "return true"),
		cut("a mounted volume is looked at again", "claims/look.go", " || it.inUse"),
		off("a release belongs to its caller", "claims/releaser.go", "!r.sightings.passed(known.abandoned)"),
		swap("a notified holder goes first", "claims/agenda.go", "return notified", "return swept"),
		off("a notification before the first listing", "claims/agenda.go", "a.listing.notified[c.Holder]"),
		swap("a listed copy does not replace a change", "claims/agenda.go",
			"if !a.listing.seen[r.Volume] {", "if true {"),
	}
}

func ledgerGuards() []mutant {
	return []mutant{
		off("a fence after a takeover", "claims/checkpoint.go", "b.fences"),
		off("giving way to a takeover", "claims/checkpoint.go", "!same && b.sightings != nil"),
		swap("a deadline is two Timeouts away", "claims/sightings.go",
			"known.abandoned.Add(s.timeout)", "known.abandoned"),
		off("an unpublish with no response may land", "claims/batch.go", "!responded"),
		off("a publish waits for a fence", "claims/ledger_publish.go", "other.covers(p.claim.NodeID)"),
		off("a publish waits for a release", "claims/ledger_publish.go", "here && other.Checkpoint != Held"),
		off("the capability on the same node", "claims/ledger_publish.go", "!has.matches(wanted)"),
		off("the access mode across nodes", "claims/ledger_publish.go", "!has.shares(wanted)"),
		off("the mode of an acquired claim", "claims/ledger_publish.go", "!other.shares(&p.claim)"),
		swap("an earlier publish stays pending", "claims/ledger_publish.go",
			"case !same, !p.sightings.passed(p.quiet):", "case !same:"),
		cut("a publish with no response may land", "claims/ledger_publish.go",
			"p.quiet = latest(p.quiet, quietAfter(ctx, err))"),
		off("a publish may have been undone", "claims/ledger_publish.go", "!time.Now().Before(p.deadline)"),
		off("a publish knows its own write", "claims/ledger_publish.go", "renewed && held.isPending()"),
		cut("a claim that the volume is left for stays", "claims/checkpoint.go", "keepPending(d, c.NodeID)"),
		cut("only a first publish loses its claim", "claims/ledger_publish.go", "p.first && "),
		off("a release waits for a publish", "claims/releaser.go", "!r.sightings.passed(known.quiet)"),
		off("a publication without a holder is never reaped", "claims/releaser.go", "c.Holder.Kind == publishKind"),
		cut("each publish has its own ID", "claims/marks.go", "r.id = c.Attributes[publishKey]"),
		off("an unpublish acts on what it first read", "claims/ledger_unpublish.go", "u.concerns(c)"),
		off("an unpublish needs the backend's success", "claims/ledger_unpublish.go", "!u.called[it.Claim.NodeID]"),
		swap("a fence outlasts the one it replaces", "claims/ledger_unpublish.go",
			"quiet = u.sightings.of(", "_ = u.sightings.of("),
	}
}
