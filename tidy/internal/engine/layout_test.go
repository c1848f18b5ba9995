package engine

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"
)

func TestTheLayoutCheckRefusesAnotherLayout(t *testing.T) {
	require.NoError(t, checkLayout(reflect.TypeFor[tensor.Dense]()))
	require.ErrorContains(t, checkLayout(reflect.TypeFor[tensor.CS]()), "v0.9.24")
}
