package backendtest

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// This file has the cases that samples do not reach: sums into external values, operands of several blocks, and bad data.

// agreesOn compares the back end with the reference on the program that write adds to a generator, in each type.
func (s suite) agreesOn(t *testing.T, name string, write func(*generator)) {
	t.Helper()
	for i, float := range floatTypes {
		g := newGenerator(testkit.Seed(t)+uint64(i), float)
		g.isSample, g.low, g.high = true, -1, 1
		write(g)
		g.returnAll()
		s.agrees(t, fmt.Sprint(name, " in ", float), g.Program, g.inputs, s.target, within(4*tolerances[float]))
	}
}

func (s suite) accumulation(t *testing.T) {
	for _, size := range [][3]int{{1, 1, 1}, {3, 5, 2}, {37, 70, 9}, {8, 33, 300}} {
		for variant := range 8 {
			op, m, n, k := ir.Product{TransA: variant&1 != 0, TransB: variant&2 != 0, Accumulate: true}, size[0], size[1], size[2]
			s.agreesOn(t, fmt.Sprint(op, size), func(g *generator) {
				g.emit(op, []ir.View{g.updated(2, m, n)}, g.matrices(op.TransA, 2, m, k), g.matrices(op.TransB, 2, k, n))
				g.Instrs[0].Fast = variant&4 != 0
			})
		}
	}
	for _, size := range [][2]int{{1, 1}, {50, 9}, {7, 100}, {3, 2000}, {1, 700}} {
		for _, op := range []ir.Scatter{{}, {Accumulate: true}} {
			rows, picks := size[0], size[1]
			s.agreesOn(t, fmt.Sprint("scatter", op, size), func(g *generator) {
				table := choose(op.Accumulate, g.updated, g.floatTemp)(2, rows, 3)
				g.emit(op, []ir.View{table}, g.dense(2, picks, 3), g.integers(ir.Int32, 0, rows, picks))
			})
		}
	}
}

func (s suite) severalBlocks(t *testing.T) {
	for _, c := range []struct {
		op                   ir.Attention
		heads, queries, keys int
	}{
		{ir.Attention{Causal: true}, 1, 270, 270},
		{ir.Attention{Masked: true, Dropout: 0.25}, 3, 35, 260},
		{ir.Attention{Masked: true, Causal: true, Appended: 100}, 2, 100, 300},
		{ir.Attention{Appended: 1}, 2, 1, 600},
		{ir.Attention{Dropout: 1}, 1, 3, 3},
	} {
		c.op.Gradient = true
		s.agreesOn(t, fmt.Sprint(c), func(g *generator) { g.attend(c.op, []int{1, c.heads, c.queries, 5}, 1, c.keys, 3) })
	}
	s.agreesOn(t, "a loss", func(g *generator) { g.loss(ir.LinearCrossEntropy{ToX: true, ToW: true}, 45, 300, 17, 32, 130) })
	for _, to := range []ir.ConvolveOutput{ir.ToResults, ir.ToFilters, ir.ToImages} {
		for _, w := range []ir.Window{
			{Size: [2]int{3, 3}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{1, 1}, Places: [2]int{70, 67}},
			{Size: [2]int{2, 3}, Stride: [2]int{5, 3}, Dilation: [2]int{3, 2}, Pad: [2]int{9, 7}, Places: [2]int{17, 26}},
		} {
			op := ir.Depthwise{Window: w, To: to}
			s.agreesOn(t, fmt.Sprint(op), func(g *generator) { g.convolveDepthwise(op, []int{1, 2, 70, 67}, 1) })
		}
	}
}

func (s suite) badLabelsAndPositions(t *testing.T) {
	g := newGenerator(1, ir.Float32)
	labels := g.integers(ir.Int64, 3, 4, 2)
	g.Results = []ir.ID{g.floatTemp(2).Value, g.floatTemp(3).Value}
	g.Instrs = []ir.Instr{g.NewInstr(ir.Labels{}, []ir.View{ir.Whole(g.Results[0], []int{2}), ir.Whole(g.Results[1], []int{3})}, labels)}
	_, err := s.execute(t, g.Program, g.inputs)
	require.ErrorContains(t, err, "3 classes")

	for _, at := range []float64{-1, 4, math.MaxInt32, 1 << 32, 1 << 62} {
		g := newGenerator(1, ir.Float64)
		position := g.external(ir.Int64, nil, func(int) float64 { return at })
		g.Instrs = []ir.Instr{g.NewInstr(ir.CopyAt{}, []ir.View{g.updated(1, 1, 5, 3)}, g.dense(1, 1, 2, 3), position)}
		_, err := s.execute(t, g.Program, g.inputs)
		require.ErrorContains(t, err, "a cache of 5 positions")
	}
}
