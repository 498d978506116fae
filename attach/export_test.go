package attach

import (
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Memory describes what an Attacher remembers about a name, for the explorer. Time stands still there,
// so of each time it gives only whether it is set.
func (a *Attacher) Memory(name string) string {
	var text strings.Builder
	fmt.Fprint(&text, a.floor.term, " ", a.floor.version)
	if last := reflect.ValueOf(&a.writes).Elem().FieldByName("last"); last.Len() > 0 {
		fmt.Fprint(&text, " wrote ", last)
	}
	e := a.memories.byName[name]
	if e == nil {
		return text.String()
	}
	set := func(t time.Time) bool { return !t.IsZero() }
	if e.va != nil {
		fmt.Fprint(&text, " saw ", e.va.resourceVersion)
	}
	fmt.Fprintln(&text, e.attached, e.finished, e.term, e.source != nil)
	fmt.Fprintln(&text, set(e.raceEnds), set(e.lateUnpublish), len(e.publishAgain))
	for _, n := range e.nodes {
		fmt.Fprintln(&text, n.id, n.pending, n.failures, set(n.latePublish), len(n.unpublishAgain))
	}
	return text.String()
}

// Remembered returns how many names and volumes an Attacher has a memory of.
func (a *Attacher) Remembered() int { return len(a.memories.byName) + len(a.memories.byHandle) }

// Memory describes what a Tracker, which may be nil, remembers.
func (t *Tracker) Memory() string {
	if t == nil {
		return "none"
	}
	return fmt.Sprint(t.byNode)
}
