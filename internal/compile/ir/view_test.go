package ir_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// positions lists where v's elements lie, in row-major order.
func positions(v ir.View) (list []int) {
	for i := range v.Size() {
		at := v.Offset
		for axis, length := range slices.Backward(v.Shape) {
			at, i = at+i%length*v.Strides[axis], i/length
		}
		list = append(list, at)
	}
	return list
}

func TestAReshapeKeepsTheElementsOrRefuses(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	shapes := [][]int{{24}, {2, 12}, {4, 6}, {6, 4}, {2, 3, 4}, {4, 1, 3, 2}, {1, 24, 1}, {3, 8}, {2, 2, 2, 3}}
	refused := 0
	for range 3000 {
		from, to := shapes[r.IntN(len(shapes))], shapes[r.IntN(len(shapes))]
		axis, changed := r.IntN(len(from)), slices.Clone(from)
		v := ir.Whole(0, from)
		switch r.IntN(4) {
		case 0:
			v = v.Permute(r.Perm(len(from)))
		case 1:
			changed[axis] *= 3
			v = ir.Whole(0, changed).Slice(axis, 1, from[axis], 1+r.IntN(2))
		case 2:
			changed[axis] = 1
			v = ir.Whole(0, changed).Broadcast(from)
		}
		list := positions(v)
		require.Equal(t, slices.Max(list)+1, v.Span())
		if reshaped, ok := v.Reshape(to); ok {
			require.Equal(t, list, positions(reshaped))
			continue
		}
		refused++
		// The strides are fixed by the first step along each axis, so no others could serve.
		only := ir.Whole(0, to)
		only.Offset = v.Offset
		for axis, stride := range only.Strides {
			only.Strides[axis] = list[stride%len(list)] - v.Offset
		}
		require.NotEqual(t, list, positions(only), "%v as %v", v, to)
	}
	require.InDelta(t, 1000, refused, 500)
}
