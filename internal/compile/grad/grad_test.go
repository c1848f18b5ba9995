package grad

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
)

func TestTheRulesAreThoseThatTheTablePromises(t *testing.T) {
	for kind := range ir.NumKinds {
		info := kind.Info()
		assert.Equal(t, info.Differentiable && info.Adjoint == nil, rules[kind] != nil,
			"%s needs an entry in internal/compile/grad/rules.go just if it is Differentiable and has no Adjoint", kind)
	}
}

func whole(p *ir.Program, id ir.ID) ir.View { return ir.Whole(id, []int{p.Values[id].Len}) }

// The cost of a case is its one result, whose gradient is a new external value.
// The argument wrt lists the values whose gradients become the results, and depth is the target's MaxDepth.
func TestGolden(t *testing.T) {
	irtest.Golden(t, "testdata", func(t *testing.T, p *ir.Program, args irtest.Args) string {
		b := &build.Builder{Program: p}
		b.Target.Convolutions.MaxDepth, _ = strconv.Atoi(args["depth"])
		var wrt []ir.View
		for name := range strings.SplitSeq(args["wrt"], ",") {
			id, err := strconv.Atoi(strings.TrimPrefix(name, "v"))
			require.NoError(t, err)
			wrt = append(wrt, whole(p, ir.ID(id)))
		}
		cost := whole(p, p.Results[0])
		seed := whole(p, p.Add(ir.Value{Type: p.TypeOf(cost), Len: cost.Size(), External: true}))
		pass, err := Differentiate(b, cost, seed, wrt, nil)
		if err != nil {
			return fmt.Sprintf("error at source %d: %v", b.Source.Index(), err)
		}
		p.Results = nil
		for _, v := range wrt {
			if pass.Has(v) {
				p.Results = append(p.Results, pass.Of(v).Value)
			}
		}
		return p.String()
	})
}

// withCost appends to p a randomly weighted sum of all its results of floats. It returns that, and the inputs with the weights added.
func withCost(b *build.Builder, inputs backendtest.Data, random *rand.Rand) (ir.View, backendtest.Data) {
	total := b.Formula(ir.Float64, nil)
	sum := total.Constant(0)
	for _, id := range b.Results {
		result := whole(b.Program, id)
		if !b.TypeOf(result).IsFloat() {
			continue
		}
		weights := whole(b.Program, b.Add(ir.Value{Type: ir.Float64, Len: result.Size(), External: true}))
		inputs = append(inputs, make(backendtest.Data, len(b.Values)-len(inputs))...)
		for range weights.Size() {
			inputs[weights.Value] = append(inputs[weights.Value], random.NormFloat64())
		}
		f := b.Like(weights)
		sum = total.Add(sum, total.Read(f.Sum(f.Mul(f.Read(b.Convert(&result, ir.Float64)), f.Read(weights)), 0)))
	}
	return total.Value(sum), inputs
}

// agreesWithFiniteDifferences differentiates a sample, and compares the derivative along a random direction for each input.
// It reports false if the sample has no derivative.
func agreesWithFiniteDifferences(t *testing.T, kind ir.Kind, seed uint64) bool {
	p, inputs := backendtest.Sample(kind, seed, ir.Float64)
	// A float32 result would drown the differences in its rounding.
	for id, v := range p.Values {
		if v.Type == ir.Float32 {
			p.Values[id].Type = ir.Float64
		}
	}
	b, random := &build.Builder{Program: p}, rand.New(rand.NewPCG(seed, 3))
	b.Target.Convolutions.MaxDepth = int(seed%2) * math.MaxInt
	var wrt []ir.View
	for id, v := range p.Values {
		if v.External && v.Type.IsFloat() {
			wrt = append(wrt, whole(p, ir.ID(id)))
		}
	}
	cost, inputs := withCost(b, inputs, random)
	forward := &ir.Program{Values: slices.Clone(p.Values), Instrs: slices.Clone(p.Instrs)}

	one := b.Formula(ir.Float64, nil)
	pass, err := Differentiate(b, cost, one.Value(one.Constant(1)), wrt, nil)
	if errors.Is(err, ErrNoDerivative) {
		return false
	}
	require.NoError(t, err)
	gradients := map[ir.ID]ir.ID{}
	for _, v := range wrt {
		if pass.Has(v) {
			gradients[v.Value] = pass.Of(v).Value
		}
	}
	require.NoError(t, p.Verify())
	evaluate := func(p *ir.Program, inputs backendtest.Data) backendtest.Data {
		data, err := backendtest.Evaluate(p, append(inputs, make(backendtest.Data, len(p.Values)-len(inputs))...))
		require.NoError(t, err)
		return data
	}
	data := evaluate(p, inputs)

	const step = 1e-6
	for _, v := range wrt {
		above, below := slices.Clone(inputs), slices.Clone(inputs)
		above[v.Value], below[v.Value] = nil, nil
		var derivative float64
		for i, x := range inputs[v.Value] {
			direction := random.NormFloat64()
			above[v.Value], below[v.Value] = append(above[v.Value], x+step*direction), append(below[v.Value], x-step*direction)
			if id, ok := gradients[v.Value]; ok {
				derivative += direction * data[id][i]
			}
		}
		want := (evaluate(forward, above)[cost.Value][0] - evaluate(forward, below)[cost.Value][0]) / (2 * step)
		require.InDelta(t, want, derivative, 1e-5*(1+math.Abs(want)),
			"the gradient of v%d is wrong: see %s\n%s", v.Value, gradientSource(kind), p)
	}
	return true
}

// gradientSource says where the gradient of a kind of instruction is defined.
func gradientSource(kind ir.Kind) string {
	if kind == ir.KindMap {
		return "the row of the first map's function in funcTable, in internal/compile/ir/func.go, and then internal/compile/grad/rules.go"
	}
	return "the instruction's row in internal/compile/ir/kind.go, and internal/compile/grad/rules.go"
}

func TestEveryDerivativeAgreesWithFiniteDifferences(t *testing.T) {
	backendtest.RequireComplete(t)
	for _, kind := range backendtest.Kinds() {
		if !kind.Info().Differentiable {
			continue
		}
		t.Run(kind.String(), func(t *testing.T) {
			differentiated := 0
			for seed := range 2 * backendtest.SampleSeeds(kind) {
				if agreesWithFiniteDifferences(t, kind, seed) {
					differentiated++
				}
			}
			require.Positive(t, differentiated)
		})
	}
}

func TestACustomRuleStandsForAnInstructionsOwn(t *testing.T) {
	p := irtest.MustParse(t, `
		v0: f64[2] external
		v1: f64[2] external
		v2: f64[2] = call(v0)
		v3: f64[2] = map(v2) {neg($0)}`)
	x, seed, cost := whole(p, 0), whole(p, 1), whole(p, 3)
	_, err := Differentiate(&build.Builder{Program: new(*p)}, cost, seed, []ir.View{x}, nil)
	require.ErrorIs(t, err, ErrNoDerivative)

	pass, err := Differentiate(&build.Builder{Program: p}, cost, seed, []ir.View{x}, func(pass *Pass, in *ir.Instr) (bool, error) {
		if in.Op.Kind() != ir.KindCall {
			return false, nil
		}
		pass.Add(in.In[0], pass.Of(in.Out[0]))
		return true, nil
	})
	require.NoError(t, err)
	gradient := pass.Of(x).Value
	p.Instrs = p.Instrs[2:] // the backward pass reads nothing of the forward one
	data, err := backendtest.Evaluate(p, append(backendtest.Data{{0, 0}, {3, 4}}, make(backendtest.Data, len(p.Values)-2)...))
	require.NoError(t, err)
	require.Equal(t, []float64{-3, -4}, data[gradient])
}
