package main

// A mutant replaces the one occurrence of guard in file.
type mutant struct{ name, file, guard, without string }

// swap returns a mutant that has other code in place of a guard.
func swap(name, file, guard, without string) mutant {
	return mutant{name: name, file: file, guard: guard, without: without}
}

// off returns a mutant in which a condition is never true.
func off(name, file, condition string) mutant {
	return swap(name, file, condition, "false && ("+condition+")")
}

// cut returns a mutant that lacks some code.
func cut(name, file, code string) mutant { return swap(name, file, code, "") }

// guards returns a mutant for each guard that a guarantee in docs/reference.md rests on, by the package whose tests
// must notice it.
func guards() map[string][]mutant {
	return map[string][]mutant{
		"preconditions": preconditionsGuards(),
		"csinode":       csinodeGuards(),
		"attach":        attachGuards(),
		"resize":        resizeGuards(),
		"claims":        claimsGuards(),
	}
}

func preconditionsGuards() []mutant {
	return []mutant{
		cut("a patch's resourceVersion", "preconditions/patch.go",
			`metadata = append(metadata, mergepatch.String("resourceVersion", old.GetResourceVersion()))`),
		cut("a delete's resourceVersion", "preconditions/delete.go",
			"guard.ResourceVersion = ptr.To(obj.GetResourceVersion())"),
		off("the UID on a second read", "preconditions/reapply.go", "live.GetUID() != obj.GetUID()"),
		cut("a proxy's 404 proves nothing", "internal/object/errors.go", " || apierrors.IsUnexpectedServerError(err)"),
		off("the age of an authorization", "preconditions/call.go", "sent.Age() >= maxAge"),
		swap("the term before a call", "preconditions/call.go", "current, err := c.Term.Current()", "current := term"),
		off("a term runs out", "preconditions/term.go", "t.held.left() <= 0"),
		swap("a term waits for a new Lease", "preconditions/lease.go",
			"time.Now().Add(next.duration - age)", "time.Now()"),
		off("only a Lease that is held is released", "preconditions/lease.go", "name == t.lease && t.held == nil"),
		swap("work stops when its term ends", "preconditions/lead.go", "current != number", "current > 99"),
	}
}

func csinodeGuards() []mutant {
	return []mutant{
		cut("the owner's UID", "csinode/ensure.go", " && owner.UID == node.UID"),
		swap("the socket is offered again", "csinode/monitor.go", "|| lacksDriver", "|| false && lacksDriver"),
		off("a field that is not given stays", "csinode/register.go", "existing.NodeID == driver.NodeID"),
		off("the kubelet's entry is left to it", "csinode/keep.go", `m.Manager == "kubelet"`),
	}
}

func attachGuards() []mutant {
	const plan = "attach/internal/plan/"
	return []mutant{
		cut("a detach error makes it uncertain", "attach/state.go", " && va.Status.DetachError == nil"),
		off("the finalizer in the response", "attach/publish.go", "!hasFinalizer(written)"),
		off("the live read before an unpublish", "attach/attacher_unpublish.go", "!s.needsNoRead()"),
		cut("an attacher's term", "attach/attacher_call.go", "Term: s.a.Term,"),
		cut("a publish with no record is rolled back", "attach/attacher_publish.go",
			"s.entry.memory.Publishing(p.NodeID)"),
		swap("one that said attached is not", plan+"calls.go", "if !m.WasAttached() {", "if true {"),
		swap("a racing delete is rolled back", plan+"memory.go", "m.node(id).reason = Vanished", "_ = id"),
		swap("a finalizer removed by hand is no request", plan+"memory.go", "raced := o.Finalizer &&", "raced :="),
		cut("no unpublish from a node ID that is wanted", plan+"plan.go", " && !f.Others.want(nodeID)"),
		swap("a volume that is left attached is reported", plan+"memory.go", "givenUp = append(givenUp, id)", "_ = id"),
		cut("a late publish is followed up", plan+"calls.go", "m.node(p.NodeID).latePublish = c.Ended"),
		off("an attach that has begun keeps its PV", "attach/attacher_release.go",
			"a.memories.needs(spec.CSI.VolumeHandle, name)"),
		swap("an uncertain volume is not listed", "attach/tracker_report.go", "state != Attached", "state == Detached"),
		off("nor does it go to a second node", "attach/tracker.go", "elsewhere > 0"),
	}
}

func resizeGuards() []mutant {
	return []mutant{
		off("a finished PVC is not reopened", "resize/attempt.go", "!current(a, pvc)"),
		swap("no capacity falls", "resize/volume.go", "if less(capacity, size) ||", "if true ||"),
		cut("the size stays while a call may be running", "resize/plan.go", " && condition(pvc, resizing) == nil"),
		swap("so does the class", "resize/plan.go",
			"!drivererr.Named(failure.Reason).Final()", `drivererr.Named("") != 0`),
		swap("node_expansion_required is not lost", "resize/expand.go",
			"if nodeExpansionPending(attempt.PVC, pv) {", "if _ = pv; nodeExpansionRequired {"),
		off("the node expands no further than the PV", "resize/node.go", "less(pv.Spec.Capacity[storage], size)"),
		off("an update that makes a call due is queued", "resize/filter.go", "plansChange(old, pv, updated, pv)"),
		cut("an expansion's term", "resize/resizer_expand.go", "Term: o.Term,"),
	}
}

func claimsGuards() []mutant {
	const check, checkpoint = "claims/release_check.go", "claims/release_checkpoint.go"
	return []mutant{
		swap("the mode of an acquire", "claims/acquire.go", "case !other.shares(&claim):", "case false:"),
		off("the access mode of a publish", "claims/ledger_publish.go", "!has.shares(wanted)"),
		off("a newer format is left alone", "claims/store_format.go", "s.Version > formatVersion"),
		cut("an unknown holder is alive", check, `it.keep("its holder's state is unknown", err)`),
		cut("a mounted volume stays", check, "it.holderGone = true"),
		off("a new Node may have it mounted", "claims/checks.go", "isNew && !csi.OutOfService(node)"),
		off("acquiring again defeats a release", checkpoint, "w.draft.base.Version != w.record.Version"),
		off("a node that another claim uses is spared", checkpoint, "it.reached == NodeDetached"),
		off("a release leaves a fence", checkpoint, "w.now.Before(it.landsBy)"),
		off("a publish waits for a fence", "claims/ledger_publish.go", "!p.releaser.expired(p.volume, other)"),
		off("a release belongs to its caller", check, "!b.calls.passed(calls.abandoned)"),
		swap("a new leader sweeps the store", "claims/watcher_loop.go", "l.sweep(ctx);", "error(nil);"),
		swap("a stale claim blocks no other node", "claims/cluster_publish.go", "len(inTheWay) == 0", "true"),
		swap("a VolumeAttachment counts without its claim", "claims/cluster_publish.go",
			"p.claim.Mode != SingleNode", "true"),
	}
}
