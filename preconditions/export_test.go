package preconditions

import "time"

// Suspend makes it seem that the machine has slept: only the wall clock has moved on.
func (t *Term) Suspend(d time.Duration) { t.held.renewed.Wall = t.held.renewed.Wall.Add(-d) }
