package attach

import (
	"fmt"
	"reflect"
)

// Memory describes what an Attacher remembers about a name, for the explorer.
func (a *Attacher) Memory(name string) string {
	p, _ := a.publication(name)
	last := reflect.ValueOf(&a.writes).Elem().FieldByName("last").MapRange()
	if last.Next() {
		return p.nodeID + " " + last.Value().String()
	}
	return p.nodeID
}

// Memory describes what a Tracker, which may be nil, remembers.
func (t *Tracker) Memory() string {
	if t == nil {
		return "none"
	}
	return fmt.Sprint(t.byNode)
}
