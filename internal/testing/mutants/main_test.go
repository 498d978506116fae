package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/csistate/csistate/internal/testing/overlay"
)

func TestEveryMutantStillFitsTheCode(t *testing.T) {
	for _, mutants := range guards() {
		for _, m := range mutants {
			_, err := overlay.Mutate(filepath.Join("../../..", m.file), m.guard, m.without)
			assert.NoError(t, err, "give %q its guard's present text in guards.go", m.name)
		}
	}
}
