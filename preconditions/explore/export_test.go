package explore

import "context"

// RunUnpruned plays every schedule in full.
func RunUnpruned(ctx context.Context, s Scenario) (Result, error) {
	e, err := newExplorer(ctx, s)
	if err != nil {
		return Result{}, err
	}
	defer e.close()
	e.unpruned = true
	return e.run()
}
