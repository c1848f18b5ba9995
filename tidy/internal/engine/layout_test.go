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

func TestHasTypeAgreesWithEquality(t *testing.T) {
	type celsius float32
	types := []tensor.Dtype{tensor.Float32, tensor.Float64, tensor.Int32, {Type: reflect.TypeFor[float32]()}, {Type: reflect.TypeFor[celsius]()}, {}}
	for _, a := range types {
		for _, b := range types {
			require.Equal(t, a == b, hasType(blank(a, nil, 0), &b), "%v and %v", a.Type, b.Type)
		}
	}
}
