package preconditions

import (
	"context"
	"errors"
)

// ready returns the reason not to send a request, if there is one. Fake clients ignore their context.
func ready(ctx context.Context, hasClient bool) error {
	if !hasClient {
		return errors.New("the client is nil")
	}
	return ctx.Err()
}
