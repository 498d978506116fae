package claims

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// Steer gives a Ledger a clock and a source of IDs.
func (l *Ledger) Steer(now func() time.Time, newID func() string) {
	l.releaser.sightings.now = now
	l.newID = newID
}

// Memory describes what a Ledger remembers between calls.
func (l *Ledger) Memory(now time.Time) string {
	var lines []string
	for key, known := range l.releaser.sightings.seen {
		lines = append(lines, fmt.Sprint(key, max(0, known.abandoned.Sub(now)), max(0, known.quiet.Sub(now))))
	}
	slices.Sort(lines)
	return fmt.Sprint(lines)
}

// Look does what Run does for one volume, with no goroutine that makes a request.
func (l *Ledger) Look(ctx context.Context, volume string) error {
	t := newTerm(l.releaser, l.watcher.schedule)
	defer t.queue.ShutDown()
	return t.look(ctx, volume, task{sweep: true})
}
