package backendtest_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func TestTheSuiteHasEveryRowOfTheTables(t *testing.T) { backendtest.RequireComplete(t) }

func TestSamplesGoThroughEveryVariantFromAnySeed(t *testing.T) {
	backendtest.RequireComplete(t)
	variants := map[ir.Kind]int{
		ir.KindMap: len(backendtest.Funcs()), ir.KindReduce: int(ir.NumFolds), ir.KindConvolve: 3 * 2, ir.KindSoftMax: 8, ir.KindRandom: 3, ir.KindProduct: 4 + 2 + 1,
	}
	for _, kind := range backendtest.Kinds() {
		seen := map[string]bool{}
		for seed := range backendtest.SampleSeeds(kind) {
			p, _ := backendtest.Sample(kind, 1234+seed, ir.Float64)
			require.NoError(t, p.Verify())
			in := &p.Instrs[len(p.Instrs)-1]
			require.Equal(t, kind, in.Op.Kind(), "its row in instructions.go adds another instruction")
			seen[variantOf(in)] = true
		}
		assert.Len(t, seen, max(variants[kind], 1), "%v", kind)
	}
}

func variantOf(in *ir.Instr) string {
	switch op := in.Op.(type) {
	case ir.Map:
		return op.Terms[op.Results[0]].Func.String()
	case ir.Reduce:
		return fmt.Sprint(op.Fold)
	case ir.Convolve:
		images, _, _ := op.Operands(in)
		return fmt.Sprint(op.To, images.Dense())
	case ir.Random:
		return fmt.Sprint(op.Distribution)
	case ir.SoftMax, ir.Product:
		return fmt.Sprint(op)
	}
	return ""
}

func TestRandomProgramsHaveEveryKindAndOnlyTheTargetsPromises(t *testing.T) {
	backendtest.RequireComplete(t)
	for _, promised := range []bool{false, true} {
		var kinds []ir.Kind
		isUsed := false
		for seed := range uint64(60) {
			p, _ := backendtest.RandomProgram(seed, ir.Capabilities{NoMinusZero: promised})
			require.NoError(t, p.Verify())
			for _, in := range p.Instrs {
				kinds = append(kinds, in.Op.Kind())
				product, _ := in.Op.(ir.Product)
				convolve, _ := in.Op.(ir.Convolve)
				isUsed = isUsed || product.NoMinusZero || convolve.NoMinusZero
			}
		}
		assert.Subset(t, kinds, backendtest.Kinds())
		assert.Equal(t, promised, isUsed)
	}
}

func TestEvaluateLeavesItsInputsAlone(t *testing.T) {
	p := new(ir.Program)
	x := ir.Whole(p.Add(ir.Value{Type: ir.Float64, Len: 2, External: true}), []int{2})
	p.Instrs = []ir.Instr{p.NewInstr(ir.Map{Expr: backendtest.Applying(ir.Neg)}, []ir.View{x}, x)}
	inputs := backendtest.Data{{1, 2}}
	before := slices.Clone(inputs[0])
	values, err := backendtest.Evaluate(p, inputs)
	require.NoError(t, err)
	assert.Equal(t, []float64{-1, -2}, values[0])
	assert.Equal(t, before, inputs[0])
}
