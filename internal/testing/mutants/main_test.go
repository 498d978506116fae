package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

func TestEveryMutantStillFitsTheCode(t *testing.T) {
	if err := stale(root, mutants()); err != nil {
		t.Error(err)
	}
}

func TestAStaleMutantSaysWhatToUpdate(t *testing.T) {
	require.NoError(t, stale(root, []mutant{cut("wrapped anew", "doc.go", "package \n\t csistate")}))

	err := stale(root, []mutant{cut("renamed", "doc.go", "no such guard")})
	assert.ErrorContains(t, err, `internal/testing/mutants/main_test.go:21: the mutant "renamed" is stale`)
	assert.ErrorContains(t, err, `doc.go has "no such guard" 0 times`)
}
