package claims

import (
	"fmt"
	"slices"
)

// A Verdict is what became of a claim.
type Verdict int

const (
	// Kept means that the holder is not known to be gone, or that the claim waits for something else.
	Kept Verdict = iota
	// Released means that the claim is freed, or in a dry run that it would be.
	Released
	// Failed means that the release has stopped at a checkpoint, or the record cannot be read.
	Failed
	// Absent means that the holder has no claim to release. Only [Release] reports it.
	Absent
)

func (v Verdict) String() string { return nameOf(v, []string{"kept", "released", "failed", "absent"}) }

// An Outcome is what became of one claim, and why. A failure that concerns a whole record has no
// Claim, and one that concerns the whole store has no Volume either.
type Outcome struct {
	Volume string
	// Claim has the last checkpoint that it is known to have reached.
	Claim   Claim
	Verdict Verdict
	Reason  string
	// Err is set for a failure, and for a claim that was kept because its liveness check failed.
	Err error
}

func (o Outcome) String() string {
	text := fmt.Sprintf("%v: %s", o.Verdict, o.Reason)
	if o.Claim.Holder != (Holder{}) {
		text = fmt.Sprintf("%v: %s", o.Claim.Holder, text)
	}
	if o.Volume != "" {
		text = fmt.Sprintf("volume %q: %s", o.Volume, text)
	}
	if o.Err != nil {
		text += ": " + o.Err.Error()
	}
	return text
}

// err returns Err with the rest of the outcome's text.
func (o Outcome) err() error {
	cause := o.Err
	o.Err = nil
	return fmt.Errorf("%v: %w", o, cause)
}

// A Report is the outcome of a pass.
type Report struct {
	Released, Failed []Outcome
	// Kept holds the first 1,000, so that a pass over a healthy store needs little memory.
	// [Config.Observe] sees them all.
	Kept []Outcome
	// KeptTotal counts them all.
	KeptTotal int
}

func (r *Report) add(o Outcome) {
	const maxKept = 1000
	switch o.Verdict {
	case Released:
		if len(r.Released) == cap(r.Released) { // doubling copies far less than append's own steps
			r.Released = slices.Grow(r.Released, len(r.Released))
		}
		r.Released = append(r.Released, o)
	case Failed:
		r.Failed = append(r.Failed, o)
	case Kept:
		r.KeptTotal++
		if r.KeptTotal <= maxKept {
			r.Kept = append(r.Kept, o)
		}
	}
}

// firstError keeps the first error among outcomes, and counts the rest.
type firstError struct {
	first Outcome
	count int
}

func (t *firstError) add(o Outcome) {
	if o.Err == nil {
		return
	}
	t.count++
	if t.count == 1 {
		t.first = o
	}
}

func (t *firstError) err() error {
	switch t.count {
	case 0:
		return nil
	case 1:
		return t.first.err()
	default:
		return fmt.Errorf("%w (and %d more)", t.first.err(), t.count-1)
	}
}
