package claims

import "container/list"

// A priority is why a volume is queued. The highest goes first.
type priority int

const (
	swept priority = iota
	changed
	notified
)

// lanes is the order of a workqueue, which calls it under its own lock. Each priority is first come,
// first served.
type lanes struct {
	priorityOf func(volume string) priority
	lanes      [notified + 1]list.List
	places     map[string]place
}

type place struct {
	lane    priority
	element *list.Element
}

func (l *lanes) Push(volume string) {
	lane := l.priorityOf(volume)
	l.places[volume] = place{lane: lane, element: l.lanes[lane].PushBack(volume)}
}

// Touch is called when a volume is added again.
func (l *lanes) Touch(volume string) {
	if at := l.places[volume]; l.priorityOf(volume) > at.lane {
		l.lanes[at.lane].Remove(at.element)
		l.Push(volume)
	}
}

func (l *lanes) Len() int { return len(l.places) }

func (l *lanes) Pop() string {
	lane := notified
	for l.lanes[lane].Len() == 0 {
		lane--
	}
	volume := l.lanes[lane].Remove(l.lanes[lane].Front()).(string)
	delete(l.places, volume)
	return volume
}
