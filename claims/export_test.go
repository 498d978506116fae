package claims

import (
	"fmt"
	"slices"
	"time"
)

// Steer gives a Ledger a clock and a source of IDs.
func (l *Ledger) Steer(now func() time.Time, newID func() string) {
	l.releaser.sightings.now, l.newID = now, newID
}

// Memory describes what a Ledger remembers between calls.
func (l *Ledger) Memory() string {
	var lines []string
	for key, known := range l.releaser.sightings.seen {
		lines = append(lines, fmt.Sprint(key, known.abandoned.Unix(), known.quiet.Unix()))
	}
	slices.Sort(lines)
	return fmt.Sprint(lines)
}
