package mergepatch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/internal/mergepatch"
)

// The property tests of package preconditions check what a patch means. This one checks its size.
func TestQuotesAndBackslashesOnlyDouble(t *testing.T) {
	assert.Equal(t, `"\"\\<\u000a"`, string(mergepatch.String("k", "\"\\<\n").JSON))
}
