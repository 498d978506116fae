package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/internal/overlay"
)

func TestEveryMutantStillFitsTheCode(t *testing.T) {
	for _, m := range mutants() {
		_, err := overlay.Replace(t.TempDir(), "../../"+m.file, m.guard, m.without)
		assert.NoError(t, err, m.name)
	}
}
