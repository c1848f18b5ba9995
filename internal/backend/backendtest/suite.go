// Package backendtest is the suite that every back end must pass, and the programs and the interpreter that it is made of.
//
// The suite goes through the tables of package ir. It takes a [Sample] of every function and instruction, and many a
// [RandomProgram], through the planner and the back end, and compares the results with those of [Evaluate].
// The tests of passes can use those three too.
//
// A new ir.Func needs a row in functions.go. A new ir.Kind needs one in reference.go and one in instructions.go.
package backendtest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/plan"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
	"github.com/tensortidy/tensortidy/internal/testkit"
)

// Run runs the suite on a back end.
func Run(t *testing.T, b backend.Backend) {
	RequireComplete(t)
	testkit.Soil(t)
	defer func(was bool) { plan.VerifyPasses = was }(plan.VerifyPasses)
	plan.VerifyPasses = true
	s := suite{b, b.Capabilities()}
	t.Run("every function", s.everyFunction)
	t.Run("every kind", s.everyKind)
	t.Run("every decomposition", s.everyDecomposition)
	t.Run("ties and NaNs in folds", s.foldsOfSpecialValues)
	t.Run("no minus zero", s.noMinusZero)
	t.Run("a window over padding alone", s.windowOverPadding)
	t.Run("random programs", s.randomPrograms)
	t.Run("random numbers", s.randomNumbers)
	t.Run("errors", s.errors)
	t.Run("accumulation", s.accumulation)
	t.Run("several blocks", s.severalBlocks)
	t.Run("bad labels and positions", s.badLabelsAndPositions)
	t.Run("narrow values", s.narrowValues)
}

// RequireComplete ends the test, and names each file to edit, if this package lacks a row of ir's tables.
func RequireComplete(t testing.TB) {
	t.Helper()
	var missing []error
	for _, f := range Funcs() {
		if functions[f].eval == nil {
			missing = append(missing, missingRow(f, "functions", "functions.go"))
		}
	}
	for _, kind := range Kinds() {
		if references[kind] == nil {
			missing = append(missing, missingRow(kind, "references", "reference.go"))
		}
		if generators[kind] == nil {
			missing = append(missing, missingRow(kind, "generators", "instructions.go"))
		}
	}
	for fold := range ir.NumFolds {
		if folds[fold] == nil {
			missing = append(missing, missingRow(fold, "folds", "reference.go"))
		}
	}
	require.NoError(t, errors.Join(missing...))
}

type suite struct {
	backend.Backend
	target ir.Capabilities
}

// matcher reports whether a back end's element is close enough to the reference's. scale is the largest of its value, or 1.
type matcher func(got, want, scale float64) bool

func sameBits(got, want, _ float64) bool {
	return math.Float64bits(got) == math.Float64bits(want) || math.IsNaN(got) && math.IsNaN(want)
}

func within(tolerance float64) matcher {
	return func(got, want, scale float64) bool { return math.Abs(got-want) <= tolerance*scale }
}

// tolerances allow for some tens of roundings.
var tolerances = map[ir.Type]float64{ir.Float32: 4e-6, ir.Float64: 1e-13}

// agrees runs p on the back end, with the composite instructions that target lacks decomposed, and compares its results with the reference's.
func (s suite) agrees(t *testing.T, name string, p *ir.Program, inputs Data, target ir.Capabilities, matches matcher) {
	t.Helper()
	want, err := Evaluate(p, inputs)
	require.NoError(t, err, name)
	require.NoError(t, p.Verify(), name)
	results := slices.Clone(p.Results)
	rewrite.Decompose(p, target)
	got, err := s.execute(t, p, inputs)
	require.NoError(t, err, name)
	for i, id := range results {
		require.Len(t, got[i], len(want[id]), name)
		scale := max(slices.Max(want[id]), -slices.Min(want[id]), 1)
		for j, x := range want[id] {
			if !matches(got[i][j], x, scale) {
				t.Fatalf("%s: element %d of v%d is %v, and should be %v", name, j, id, got[i][j], x)
			}
		}
	}
}

// specialValues are the operands on which implementations tend to differ.
var specialValues = []float64{0, math.Copysign(0, -1), 1, -1, 2, math.Inf(1), math.Inf(-1), math.NaN()}

// special returns the choice of special value for one operand, such that the numbers i go through every combination.
func special(operand, i int) float64 {
	for range operand {
		i /= len(specialValues)
	}
	return specialValues[i%len(specialValues)]
}

// everyFunction uses enough elements for vector code, and a few more for the scalar code that follows it.
func (s suite) everyFunction(t *testing.T) {
	for _, float := range floatTypes {
		for _, f := range Funcs() {
			apply := func(shape []int, operand func(g *generator, i int) ir.View) *generator {
				g := newGenerator(testkit.Seed(t), float)
				g.isSample, g.low, g.high = true, functions[f].low, functions[f].high
				var in []ir.View
				for i := range f.Arity() {
					in = append(in, operand(g, i))
				}
				g.Results = []ir.ID{g.result(ir.Map{Expr: Applying(f)}, shape, in...).Value}
				return g
			}
			isClose := func(got, want, _ float64) bool {
				return got == want || sameBits(got, want, 0) || !math.IsInf(want, 0) && within(tolerances[float])(got, want, max(math.Abs(want), 1))
			}
			name, shape := fmt.Sprint(f, " in ", float), []int{517}
			g := apply(shape, func(g *generator, _ int) ir.View { return g.dense(shape...) })
			s.agrees(t, name, g.Program, g.inputs, s.target, isClose)

			g = apply(shape, func(g *generator, operand int) ir.View {
				return g.external(float, shape, func(i int) float64 { return special(operand, i) })
			})
			s.agrees(t, name+" of special values", g.Program, g.inputs, s.target, choose(functions[f].exact, sameBits, isClose))
		}
	}
}

// samples checks every variant of a kind, in every type.
func (s suite) samples(t *testing.T, kind ir.Kind, target ir.Capabilities) {
	for _, float := range floatTypes {
		for seed := range SampleSeeds(kind) {
			seed += testkit.Seed(t)
			p, inputs := Sample(kind, seed, float)
			s.agrees(t, fmt.Sprintf("Sample(%v, %d, %v)", kind, seed, float), p, inputs, target, within(tolerances[float]))
		}
	}
}

func (s suite) everyKind(t *testing.T) {
	for _, kind := range Kinds() {
		s.samples(t, kind, s.target)
	}
}

func (s suite) everyDecomposition(t *testing.T) {
	plain := s.target
	for _, kind := range Kinds() {
		plain.Lacks[kind] = kind.Info().Composite
	}
	for _, kind := range Kinds() {
		if plain.Lacks[kind] {
			s.samples(t, kind, plain)
		}
	}
}

// foldsOfSpecialValues reduces every pair of special values, along the last axis and along the first.
func (s suite) foldsOfSpecialValues(t *testing.T) {
	if !s.target.StockBits {
		return // it may break ties in any way
	}
	pairs := len(specialValues) * len(specialValues)
	for _, float := range floatTypes {
		for fold := range ir.NumFolds {
			g := newGenerator(0, float)
			op := ir.Reduce{Fold: fold}
			op.Results = []ir.Ref{op.Input(0)}
			rows := g.external(float, []int{pairs, 2}, func(i int) float64 { return special(i%2, i/2) })
			g.Results = []ir.ID{g.result(op, []int{pairs, 1}, rows).Value, g.result(op, []int{1, pairs}, rows.Permute([]int{1, 0})).Value}
			s.agrees(t, fmt.Sprint("fold ", fold, " in ", float), g.Program, g.inputs, s.target, sameBits)
		}
	}
}

// noMinusZero multiplies negative numbers by zeros, so that every term of every sum is -0.
func (s suite) noMinusZero(t *testing.T) {
	if !s.target.NoMinusZero {
		return
	}
	for _, kind := range []ir.Kind{ir.KindProduct, ir.KindConvolve} {
		for seed := range SampleSeeds(kind) {
			p, inputs := Sample(kind, seed, floatTypes[seed%2])
			in := p.Instrs[0]
			if op, ok := in.Op.(ir.Product); ok && op.Routine != ir.Gemm {
				continue
			}
			inputs[in.In[0].Value] = slices.Repeat([]float64{-1}, in.In[0].Size())
			clear(inputs[in.In[1].Value])
			s.agrees(t, fmt.Sprint(kind, " ", seed), p, inputs, s.target, sameBits)
		}
	}
}

func (s suite) windowOverPadding(t *testing.T) {
	w := ir.Window{Size: [2]int{1, 2}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{1, 0}, Places: [2]int{4, 2}}
	images := []int{1, 2, 2, 3}
	for _, float := range floatTypes {
		g, pooled := newGenerator(0, float), w.PooledShape(images)
		winners := g.temp(ir.Int32, pooled...)
		g.emit(ir.MaxPool{Window: w}, []ir.View{g.floatTemp(pooled...), winners}, g.dense(images...))
		g.Results = []ir.ID{winners.Value, g.result(ir.Unpool{Window: w}, images, g.integers(float, 1, 9, pooled...), winners).Value}
		s.agrees(t, float.String(), g.Program, g.inputs, s.target, sameBits)
	}
}

func (s suite) randomPrograms(t *testing.T) {
	testkit.Soil(t)
	for seed := range uint64(testkit.Trials(600)) {
		seed += testkit.Seed(t)
		p, inputs := RandomProgram(seed, s.target)
		s.agrees(t, fmt.Sprintf("RandomProgram(%d)", seed), p, inputs, s.target, within(1e-4))
	}
}

func (s suite) randomNumbers(t *testing.T) {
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

func (s suite) errors(t *testing.T) {
	fails := func(want string, g *generator, op ir.Op, out []ir.View, in ...ir.View) {
		t.Helper()
		g.Instrs = []ir.Instr{g.NewInstr(op, out, in...)}
		for _, v := range out {
			g.Results = append(g.Results, v.Value)
		}
		_, err := s.execute(t, g.Program, g.inputs)
		require.ErrorContains(t, err, want)
	}
	for _, index := range []int{-1, 3} {
		g := newGenerator(1, ir.Float32)
		fails("outside an axis", g, ir.Gather{}, []ir.View{g.floatTemp(1, 1, 1)}, g.dense(1, 3, 1), g.integers(ir.Int64, index, index+1, 1))
		g = newGenerator(1, ir.Float64)
		fails("outside an axis", g, ir.Scatter{}, []ir.View{g.floatTemp(1, 3, 1)}, g.dense(1, 1, 1), g.integers(ir.Int32, index, index+1, 1))
	}
	for want, op := range map[string]ir.Check{"holds a NaN": {NaN: true}, "holds an Inf": {Inf: true}} {
		g := newGenerator(1, ir.Float32)
		x := g.external(g.float, []int{2, 3}, func(i int) float64 { return []float64{1, math.Inf(1), 2, 3, 4, math.NaN()}[i] })
		fails(want, g, op, nil, x.Permute([]int{1, 0}))
	}

	// A back end must refuse even this, which the verifier would stop first.
	plan.VerifyPasses = false
	defer func() { plan.VerifyPasses = true }()
	g := newGenerator(1, ir.Float32)
	fails(errors.ErrUnsupported.Error(), g, ir.SoftMax{}, []ir.View{g.temp(ir.Int32, 1, 1, 1)}, g.integers(ir.Int32, 0, 1, 1, 1, 1))
}
