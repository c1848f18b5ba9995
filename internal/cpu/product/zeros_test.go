package product

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// Every term here is negative and too small for a float32, so a fused multiply-add would leave -0.
func TestASumThatUnderflowsIsNotMinusZero(t *testing.T) {
	const side = 5
	filled := func(x float32) Matrix[float32] {
		return Matrix[float32]{Data: slices.Repeat([]float32{x}, side*side), Row: side, Col: 1}
	}
	zeros := filled(0).Data

	p := Product[float32]{Product: ir.Product{NoMinusZero: true}, Batch: 1, M: side, N: side, K: side, A: filled(1e-30), B: filled(-1e-30)}
	require.True(t, sameBits(zeros, result(t, p, func(p *Product[float32]) { p.Run(gonum.Implementation{}) })))
	require.True(t, sameBits(zeros, result(t, p, func(p *Product[float32]) { p.runInPieces(gonum.Implementation{}) })))

	window := ir.Window{Size: [2]int{1, 1}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Places: [2]int{1, side}}
	for _, fast := range []bool{false, true} {
		for _, to := range []ir.ConvolveOutput{ir.ToResults, ir.ToFilters, ir.ToImages} {
			images := kernel.Images[float32]{Data: filled(1e-30).Data, Count: 1, Channels: side, NextChannel: side, Plane: kernel.Plane{1, side}, Window: window}
			c := Convolution[float32]{Images: images, Filters: filled(-1e-30), Results: filled(-1e-30), Count: side, Fast: fast}
			if to == ir.ToImages {
				c.Results = filled(1e-30)
			}
			c.Run(to)
			got := map[ir.ConvolveOutput][]float32{ir.ToResults: c.Results.Data, ir.ToFilters: c.Filters.Data, ir.ToImages: c.Images.Data}[to]
			require.True(t, sameBits(zeros, got), "to %d, fast %v", to, fast)
		}
	}
}
