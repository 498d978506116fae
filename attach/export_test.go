package attach

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// The steps of a Tracker that wait.
var (
	WaitAttached = waitAttached
	WaitGone     = waitGone
)

// Memory describes what an Attacher remembers about a name, for the explorer.
func (a *Attacher) Memory(name string) string {
	var text strings.Builder
	fmt.Fprint(&text, a.firstVersion.term, " ", a.firstVersion.version)
	if e := a.memories.byName[name]; e != nil {
		fmt.Fprintln(&text, "", e.version, e.wrote.IsZero(), e.source != nil, len(e.deletions), e.wantedIn)
		describe(&text, reflect.ValueOf(e.memory))
	}
	return text.String()
}

// describe writes every field of v. Time stands still in the scenarios, so of a time it gives only whether it is set.
func describe(text *strings.Builder, v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]():
		text.WriteString(strconv.FormatBool(v.IsZero()))
	case v.Type() == reflect.TypeFor[time.Duration]():
	case v.Kind() == reflect.Pointer:
		describe(text, v.Elem())
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			describe(text, v.Field(i))
		}
	case v.Kind() == reflect.Slice:
		text.WriteString(strconv.Itoa(v.Len()) + ": ")
		for i := range v.Len() {
			describe(text, v.Index(i))
		}
	case v.IsZero(): // most fields are, and fmt is slow
		text.WriteString("- ")
	case v.Kind() == reflect.String:
		text.WriteString(v.String())
		text.WriteString(" ")
	default:
		fmt.Fprint(text, v, " ")
	}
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
