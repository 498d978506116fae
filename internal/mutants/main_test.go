package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryMutantStillFitsTheCode(t *testing.T) {
	for _, m := range mutants() {
		_, err := m.apply("../..")
		assert.NoError(t, err, m.name)
	}
}
