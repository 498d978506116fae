package claims

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/csistate/csistate/claims/internal/caches"
)

// Steer gives a Ledger a clock and a source of IDs.
func (l *Ledger) Steer(now func() time.Time, newID func() string) {
	l.releaser.calls.clock = now
	l.newID = newID
}

// NewLedgerOn returns a Ledger with these caches in place of those that Run keeps.
func (c Cluster) NewLedgerOn(filled *caches.Caches, cfg Config) (*Ledger, error) {
	l, err := c.newLedger(cfg, Schedule{})
	if err == nil {
		l.cluster.caches.Store(filled)
	}
	return l, err
}

// Memory describes what a Ledger remembers between calls.
func (l *Ledger) Memory(now time.Time) string {
	var lines []string
	for id, known := range l.releaser.calls.known {
		age := min(now.Sub(known.firstSeen), 2*l.releaser.Timeout)
		lines = append(lines, fmt.Sprint(id, age, known.own, known.retry, max(0, known.landsBy.Sub(now))))
	}
	slices.Sort(lines)
	return fmt.Sprint(lines)
}

// Sync does what Run does for one volume, with no goroutine that makes a request.
func (l *Ledger) Sync(ctx context.Context, volume string) error {
	leader := newLeader(l.watcher)
	defer leader.backlog.ShutDown()
	return leader.sync(ctx, volume, task{Swept: true})
}
