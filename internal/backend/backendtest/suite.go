// Package backendtest is the suite that every back end must pass. It takes random
// programs through the planner and the back end, and compares the results with plain loops.
package backendtest

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// Run runs the suite.
func Run(t *testing.T, s Subject) {
	t.Run("random programs", s.randomPrograms)
	t.Run("random numbers", s.randomNumbers)
	t.Run("errors", s.errors)
}

func (s Subject) randomPrograms(t *testing.T) {
	testkit.Soil(t)
	for seed := range uint64(testkit.Trials(600)) {
		seed += testkit.Seed(t)
		g := newGenerator(seed)
		shape := g.shape()
		for range g.upTo(14) {
			g.instruction(shape)
		}
		var want [][]float64
		for id, v := range g.Values {
			if !v.External && (g.IntN(2+int(seed%8)) == 0 || id == len(g.Values)-1) {
				g.Results, want = append(g.Results, ir.ID(id)), append(want, g.data[id])
			}
		}
		got, err := s.execute(t, g.Program, g.data)
		require.NoError(t, err, "seed %d", seed)
		for i := range want {
			scale := max(slices.Max(want[i]), -slices.Min(want[i]), 1)
			if !slices.EqualFunc(got[i], want[i], func(x, y float64) bool { return math.Abs(x-y) <= 1e-4*scale }) {
				t.Fatalf("seed %d, result %d:\ngot  %.60v\nwant %.60v", seed, i, got[i][:min(len(got[i]), 60)], want[i][:min(len(want[i]), 60)])
			}
		}
	}
}

func (s Subject) randomNumbers(t *testing.T) {
	draw := func(key float64, stream uint64, n int) []float64 {
		p := new(ir.Program)
		in, out := ir.View{Value: p.Add(ir.Value{Type: ir.Int64, Len: 1, External: true})}, p.Temp(ir.Float64, []int{n})
		p.Instrs, p.Results = []ir.Instr{p.NewInstr(ir.Random{B: 1, Stream: stream}, []ir.View{out}, in)}, []ir.ID{out.Value}
		results, err := s.execute(t, p, [][]float64{{key}})
		require.NoError(t, err)
		return results[0]
	}
	first := draw(1, 1, 100_000)
	require.Equal(t, first[:10], draw(1, 1, 10), "an element depends on nothing but its position")
	for _, other := range [][]float64{draw(2, 1, len(first)), draw(1, 2, len(first)), first[1:]} {
		var covariance float64
		for i, x := range other {
			covariance += (x - 0.5) * (first[i] - 0.5) / float64(len(other))
		}
		require.InDelta(t, 0, covariance, 0.002) // seven standard errors
	}
	require.InDeltaSlice(t, []float64{0, 1}, []float64{slices.Min(first), slices.Max(first)}, 1e-3)
}

func (s Subject) errors(t *testing.T) {
	fails := func(want string, write func(g *generator) ir.Instr) {
		g := newGenerator(1)
		in := write(g)
		g.Instrs = []ir.Instr{g.NewInstr(in.Op, in.Out, in.In...)}
		for _, v := range in.Out {
			g.Results = append(g.Results, v.Value)
		}
		_, err := s.execute(t, g.Program, g.data)
		require.ErrorContains(t, err, want)
	}
	fails("outside an axis", func(g *generator) ir.Instr {
		return ir.Instr{Op: ir.Gather{}, In: []ir.View{g.dense(1, 3, 1), g.external(ir.Int64, 3, 4, 1)}, Out: []ir.View{g.temp(g.float, 1, 1, 1)}}
	})
	fails("holds a NaN", func(g *generator) ir.Instr {
		x := g.dense(2, 3)
		g.data[x.Value][1], g.data[x.Value][5] = math.Inf(1), math.NaN()
		return ir.Instr{Op: ir.Check{NaN: true}, In: []ir.View{x.Permute([]int{1, 0})}}
	})
	fails(errors.ErrUnsupported.Error(), func(g *generator) ir.Instr {
		return ir.Instr{Op: ir.SoftMax{}, In: []ir.View{g.external(ir.Int32, 0, 1, 1, 1, 1)}, Out: []ir.View{g.temp(ir.Int32, 1, 1, 1)}}
	})
}

func encode(t ir.Type, numbers []float64) []byte {
	raw := make([]byte, len(numbers)*int(t.Size), (len(numbers)*int(t.Size)+31)&^31)
	switch t {
	case ir.Float32:
		kernel.Convert(kernel.Elements[float32](raw), numbers)
	case ir.Float64:
		copy(kernel.Elements[float64](raw), numbers)
	case ir.Int32:
		kernel.Convert(kernel.Elements[int32](raw), numbers)
	case ir.Int64:
		kernel.Convert(kernel.Elements[int64](raw), numbers)
	}
	return raw
}

func decode(t ir.Type, raw []byte) []float64 {
	numbers := make([]float64, len(raw)/int(t.Size))
	switch t {
	case ir.Float32:
		kernel.Convert(numbers, kernel.Elements[float32](raw))
	case ir.Float64:
		copy(numbers, kernel.Elements[float64](raw))
	case ir.Int32:
		kernel.Convert(numbers, kernel.Elements[int32](raw))
	case ir.Int64:
		kernel.Convert(numbers, kernel.Elements[int64](raw))
	case ir.Bool:
		for i, b := range raw {
			numbers[i] = float64(b)
		}
	}
	return numbers
}
