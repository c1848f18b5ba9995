package rewrite

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func TestTheDecompositionsAreThoseThatTheTablePromises(t *testing.T) {
	for kind := range ir.NumKinds {
		assert.Equal(t, kind.Info().Composite, decompositions[kind] != nil,
			"%s needs an entry in internal/compile/rewrite/decompose.go just if it is Composite", kind)
	}
}
