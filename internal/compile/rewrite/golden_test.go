package rewrite_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/irtest"
	"github.com/tensortidy/tensortidy/internal/compile/rewrite"
)

// golden runs the cases of a file, and also checks that each program's results are the same afterwards.
func golden(t *testing.T, file string, transform func(p *ir.Program, args irtest.Args)) {
	irtest.Golden(t, file, func(t *testing.T, p *ir.Program, args irtest.Args) string {
		results := func() (all [][]float64) {
			inputs, random := make(backendtest.Data, len(p.Values)), rand.New(rand.NewPCG(1, 2))
			for id, v := range p.Values {
				for v.External && len(inputs[id]) < v.Len {
					inputs[id] = append(inputs[id], float64(random.IntN(9)-4))
				}
			}
			data, err := backendtest.Evaluate(p, inputs)
			require.NoError(t, err)
			for _, id := range p.Results {
				all = append(all, data[id])
			}
			return all
		}
		want := results()
		transform(p, args)
		for i, got := range results() {
			require.InDeltaSlice(t, want[i], got, 1e-5)
		}
		return p.String()
	})
}

// The arguments of a case name the instructions that its target lacks.
func TestDecompose(t *testing.T) {
	golden(t, "testdata/decompose.txt", func(p *ir.Program, args irtest.Args) {
		var target ir.Capabilities
		for kind := range ir.NumKinds {
			target.Lacks[kind] = args[kind.String()] != ""
		}
		rewrite.Decompose(p, target)
	})
}

// A case's instructions are offered to the rewrite one by one, as lowering offers them. Where it replaces one, a
// Copy takes its result to the original output. The arguments depth and row are the target's limits.
func TestConvolutions(t *testing.T) {
	golden(t, "testdata/convolutions.txt", func(p *ir.Program, args irtest.Args) {
		b := &build.Builder{Program: p}
		limits := &b.Target.Convolutions
		limits.MaxDepth, _ = strconv.Atoi(args["depth"])
		limits.MinRow, _ = strconv.Atoi(args["row"])
		limits.MinPlane = math.MaxInt
		rewriter := rewrite.Convolutions(b)
		original, renamed := p.Instrs, map[ir.ID]ir.ID{}
		p.Instrs = nil
		for _, in := range original {
			in.In = slices.Clone(in.In)
			for i, v := range in.In {
				if id, ok := renamed[v.Value]; ok {
					in.In[i].Value = id
				}
			}
			var result ir.View
			var ok bool
			switch op := in.Op.(type) {
			case ir.Unfold:
				result, ok = rewriter.Unfold(op, &in.In[0])
			case ir.Product:
				result, ok = rewriter.Product(op, in.In[0], in.In[1])
			case ir.Refold:
				result, ok = rewriter.Refold(op, in.Out[0].Shape, in.In[0])
			}
			switch {
			case !ok:
				p.Instrs = append(p.Instrs, in)
			case in.Op.Kind() == ir.KindUnfold:
				renamed[in.Out[0].Value] = result.Value
			default:
				b.Emit(ir.Copy{}, in.Out, result)
			}
		}
	})
}

func TestATargetThatWantsNoConvolutionsGetsNoRewrite(t *testing.T) {
	require.Nil(t, rewrite.Convolutions(&build.Builder{Program: new(ir.Program)}))
}

func TestChannelMajorImagesAreConvolvedWhereTheyLieAndGetAGradientLikeThem(t *testing.T) {
	b := &build.Builder{Program: new(ir.Program), Target: ir.Capabilities{Convolutions: ir.ConvolutionLimits{MaxDepth: 100}}}
	b.Rewriter = rewrite.Convolutions(b)
	w := ir.Window{Size: [2]int{2, 2}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Places: [2]int{2, 2}}
	images, filters := b.Images(ir.Float32, []int{2, 3, 3, 3}, true), b.Temp(ir.Float32, []int{1, 5, 12})

	columns := build.Factor{View: b.Unfold(new(images), w), Shape: []int{1, 8, 12}}
	result := b.Product(ir.Gemm, &columns, build.Matrices(filters, true))
	last := b.Instrs[len(b.Instrs)-1]
	require.Equal(t, ir.Convolve{Window: w, To: ir.ToResults}, last.Op)
	require.True(t, last.In[0].Equal(images))

	ofColumns := b.Product(ir.Gemm, build.Matrices(result, false), build.Matrices(filters, false))
	ofColumns = b.Reshape(&ofColumns, w.ColumnsShape(images.Shape))
	require.True(t, build.IsChannelMajor(b.Refold(&ofColumns, w, images.Shape)))
}

func TestAFastConvolutionIsWantedUnlessItsWindowIsLargeOrHasOnePlace(t *testing.T) {
	for _, c := range []struct {
		fast       bool
		side, taps int
		want       ir.Kind
	}{{true, 3, 4, ir.KindConvolve}, {false, 3, 4, ir.KindProduct}, {true, 2, 4, ir.KindProduct}, {true, 3, 3, ir.KindProduct}} {
		limits := ir.ConvolutionLimits{MaxDepth: 5, MinRow: 7, MinPlane: 16, MaxFastTaps: c.taps}
		b := &build.Builder{Program: new(ir.Program), Target: ir.Capabilities{Convolutions: limits}, Fast: c.fast}
		b.Rewriter = rewrite.Convolutions(b)
		places := c.side - 1
		w := ir.Window{Size: [2]int{2, 2}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Places: [2]int{places, places}}
		images, filters := b.Temp(ir.Float32, []int{2, 3, c.side, c.side}), b.Temp(ir.Float32, []int{1, 5, 12})

		columns := build.Factor{View: b.Unfold(&images, w), Shape: []int{1, 2 * places * places, 12}}
		b.Product(ir.Gemm, &columns, build.Matrices(filters, true))
		require.Equal(t, c.want, b.Instrs[len(b.Instrs)-1].Op.Kind(), "%+v", c)
	}
}
