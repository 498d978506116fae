package main

func preconditionsGuards() []mutant {
	return []mutant{
		swap("a patch's resourceVersion", "preconditions/patch.go", `metadata = append(metadata, mergepatch.String("resourceVersion", old.GetResourceVersion()))`, ""),
		swap("a patch's UID", "preconditions/patch.go", `metadata = append(metadata, mergepatch.String("uid", string(old.GetUID())))`, ""),
		swap("a delete's resourceVersion", "preconditions/delete.go", "guard.ResourceVersion = ptr.To(obj.GetResourceVersion())", ""),
		swap("a delete's UID", "preconditions/delete.go", "guard.UID = ptr.To(obj.GetUID())", ""),
		off("refusing a change that would be dropped", "preconditions/patch.go", "!allowed(m.Name, false)"),
		off("the UID on a re-read", "preconditions/reapply.go", "live.GetUID() != obj.GetUID()"),
		swap("adding a finalizer once", "preconditions/finalizer.go", "if slices.Contains(updated.GetFinalizers(), finalizer)", "if false"),
		swap("shortening a driver's error", "internal/drivererr/message.go", "len(s) <= MaxMessage", "true"),
		swap("a patch full of quotes stays small", "internal/mergepatch/patch.go", "case c < ' ':", `case c < ' ', c == '"':`),

		off("a finalizer edit's reply", "preconditions/finalizer.go", "slices.Contains(written.GetFinalizers(), finalizer) != slices.Contains(updated.GetFinalizers(), finalizer)"),
		cut("a proxy's 404", "internal/object/errors.go", " || apierrors.IsUnexpectedServerError(err)"),
		off("another object's NotFound", "internal/object/errors.go", `missing != "" && missing != name`),
		swap("a driver's error is not the object's", "preconditions/call.go", "object.Unrelated(c.Send(ctx))", "c.Send(ctx)"),
		swap("a prepare error is not the object's", "preconditions/call.go", "deadline, object.Unrelated(err)", "deadline, err"),

		swap("the clock starts after the rate limiter", "internal/stopwatch/request.go", "\tw.sent = Now()\n", ""),
		swap("a request that hangs", "internal/stopwatch/request.go", "func() { w.cancel(errUnanswered) }", "func() {}"),
		swap("the wall clock", "internal/stopwatch/stopwatch.go", "max(now.Sub(i.Monotonic), now.Sub(i.Wall))", "now.Sub(i.Monotonic)"),
		swap("a patch descends into an encoded object", "internal/mergepatch/encoded.go", "case !isObject(before) || !isObject(after):", "case true:"),
		swap("only the API's own types are walked", "internal/mergepatch/diff.go", "return known &&", "return (known || true) &&"),
		off("labels go key by key", "internal/mergepatch/encoded.go", "isObject(before) && removedByKey(path)"),
		off("new text that is not UTF-8", "internal/mergepatch/encoded.go", "!slices.Contains(old, text)"),
		off("the age of an authorisation", "preconditions/call.go", "sent.Age() >= c.Timeout"),
		off("the same term throughout a call", "preconditions/call.go", "current != term"),
		swap("the term before a call", "preconditions/call.go", "current, err := c.Term.Current()", "current := term"),
		swap("reading the clock before a call", "internal/stopwatch/stopwatch.go", "ok && !time", "false && ok && !time"),

		off("a term runs out", "preconditions/term.go", "t.held.renewed.Age() >= t.held.duration-t.held.duration/10"),
		swap("a term's margin", "preconditions/term.go", "t.held.duration-t.held.duration/10", "t.held.duration"),
		swap("a term waits for a new Lease", "preconditions/term.go", "time.Now().Add(next.duration - age)", "time.Now()"),
		swap("a second's renewals are one", "preconditions/term.go", "second != t.second {", "true {"),
		off("a term ends before its release is sent", "preconditions/term.go", "next.holder != t.held.holder"),
		cut("a new Lease is a new term", "preconditions/term.go", " && t.uid == next.uid"),
		cut("a transition is a new term", "preconditions/term.go", " && t.transitions == next.transitions"),
		off("a term ends when its Lease is gone", "preconditions/transport.go", "reply.StatusCode == http.StatusNotFound"),
		off("one Term serves one Lease", "preconditions/term.go", "t.count > 0 && name != t.lease"),
	}
}
