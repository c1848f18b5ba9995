package graph_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests are of the norms in float32, on images of two channels whose means are large beside their spreads.

const normEpsilon = 1e-5

// imageNorm is a batch norm or a group norm with a group for each channel, with no scale or bias.
type imageNorm struct {
	*builder
	x, y, cost node
	op         *G.BatchNormOp
	isBatch    bool
	weights    *tensor.Dense
}

func newImageNorm(isBatch bool, x *tensor.Dense) (n imageNorm) {
	n.builder, n.isBatch = newBuilder(G.Float32), isBatch
	n.x = n.bound(x)
	scale, bias := n.fixed(filled([]int{1, 2, 1, 1}, always(1))), n.fixed(filled([]int{1, 2, 1, 1}, always(0)))
	var err error
	if isBatch {
		n.y, _, _, n.op, err = G.BatchNorm(n.x, scale, bias, 1, normEpsilon)
	} else {
		n.y, err = G.GroupNorm(n.x, scale, bias, 2, 2, normEpsilon)
	}
	n.weights = filled(x.Shape(), func(i int) float64 { return 1 + math.Sin(float64(i)) })
	n.cost = sumOf(G.HadamardProd(must(n.y, err), n.fixed(n.weights)))
	return n
}

// plain returns the output and the gradient in float64.
func (n imageNorm) plain() (y, slopes []float64) {
	x, weights, shape := floats32(n.x.Value()), n.weights.Float32s(), n.x.Shape()
	plane := shape[2] * shape[3]
	groupOf := func(i int) int {
		if n.isBatch {
			return i / plane % 2
		}
		return i / plane
	}
	meanOf := func(f func(i int) float64) []float64 {
		means := make([]float64, groupOf(len(x)-1)+1)
		for i := range x {
			means[groupOf(i)] += f(i)
		}
		for g := range means {
			means[g] /= float64(len(x) / len(means))
		}
		return means
	}
	mean := meanOf(func(i int) float64 { return float64(x[i]) })
	distance := func(i int) float64 { return float64(x[i]) - mean[groupOf(i)] }
	variance := meanOf(func(i int) float64 { return distance(i) * distance(i) })
	y, slopes = make([]float64, len(x)), make([]float64, len(x))
	for i := range x {
		y[i] = distance(i) / math.Sqrt(variance[groupOf(i)]+normEpsilon)
	}
	meanWeight, meanProduct := meanOf(func(i int) float64 { return float64(weights[i]) }), meanOf(func(i int) float64 { return float64(weights[i]) * y[i] })
	for i := range x {
		g := groupOf(i)
		slopes[i] = (float64(weights[i]) - meanWeight[g] - y[i]*meanProduct[g]) / math.Sqrt(variance[g]+normEpsilon)
	}
	return y, slopes
}

func farthest(got []float32, want []float64) (most float64) {
	for i, x := range got {
		most = max(most, math.Abs(float64(x)-want[i]))
	}
	return most
}

func normsAreRightWhereTheMeanDwarfsTheSpread(t *testing.T, d *cuda.Device) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, c := range []struct {
		shape        []int
		mean, spread float64
	}{
		{[]int{64, 2, 56, 56}, 0.7, 0}, {[]int{4, 2, 28, 28}, 100.1, 0}, {[]int{4, 2, 28, 28}, 1000, 0.01},
		{[]int{1, 2, 256, 256}, 50, 0.1}, {[]int{8, 2, 2, 2}, -3000, 0.02}, {[]int{4, 2, 256, 256}, 30_000.3, 0},
	} {
		x := filled(c.shape, func(int) float64 { return c.mean + c.spread*r.NormFloat64() })
		for _, isBatch := range []bool{true, false} {
			y, slopes := newImageNorm(isBatch, x).plain()
			for way := range 3 {
				n, opt := newImageNorm(isBatch, x), []graph.Option{{}, graph.Fast(), {}}[way]
				if way == 2 {
					opt = graph.Backprop(n.cost, n.x)
				} else {
					must(G.Grad(n.cost, n.x))
				}
				run(t, must(graph.NewMachine(n.g, opt, graph.On(d), graph.Outputs(n.y))))
				require.Less(t, farthest(floats32(n.y.Value()), y), 1e-3, "%+v, batch norm: %v, way %d", c, isBatch, way)
				// The mean's error reaches the gradient times the output, which is up to 5.
				require.Less(t, farthest(floats32(must(n.x.Grad())), slopes), 5e-3*slices.Max(slopes), "the gradient of %+v, batch norm: %v, way %d", c, isBatch, way)
			}
		}
	}
}

func TestNormsAreRightWhereTheMeanDwarfsTheSpread(t *testing.T) {
	normsAreRightWhereTheMeanDwarfsTheSpread(t, host)
}

func TestOnAGPUNormsAreRightWhereTheMeanDwarfsTheSpread(t *testing.T) {
	gputest.Need(t)
	normsAreRightWhereTheMeanDwarfsTheSpread(t, gputest.Open(t))
}

func TestOnlyTheChannelsThatStockGetsWrongLoseItsBits(t *testing.T) {
	r, shape := rand.New(rand.NewPCG(5, 6)), []int{16, 2, 32, 32}
	isConstant := func(i int) bool { return i/(32*32)%2 == 1 }
	n := newImageNorm(true, filled(shape, func(i int) float64 { return 100.1*truth(isConstant(i)) + (3+r.NormFloat64())*truth(!isConstant(i)) }))
	run(t, must(graph.NewMachine(n.g, graph.Outputs(n.y))))
	mean, variance := n.op.Stats()
	require.InDelta(t, float32(100.1), floats32(mean)[1], 0, "the running statistics are mended too")
	require.InDelta(t, 0, floats32(variance)[1], 1e-9)

	got := slices.Clone(floats32(n.y.Value()))
	run(t, must(graph.NewMachine(n.g, graph.Outputs(n.y), graph.EvalMode())))
	inEval, onStock := floats32(n.y.Value()), floats32(reference(n.y, map[node]G.Value{}))
	for i, y := range got {
		if isConstant(i) && max(math.Abs(float64(y)), math.Abs(float64(inEval[i]))) > 1e-5 || !isConstant(i) && y != onStock[i] && !kernel.MayFuse {
			t.Fatalf("element %d is %v, in eval mode %v, and on stock %v", i, y, inEval[i], onStock[i])
		}
	}
}

func TestABatchNormInEvalModeIsRightFarFromZero(t *testing.T) {
	n := newImageNorm(true, filled([]int{2, 2, 4, 4}, func(i int) float64 { return 1000 + float64(i)/1024 }))
	require.NoError(t, n.op.SetStats(filled([]int{2}, always(1000)), filled([]int{2}, always(0))))
	for i, y := range valueOf(t, n.y, graph.EvalMode()) {
		require.InDelta(t, float64(i)/1024/math.Sqrt(normEpsilon), y, 1e-5)
	}
}
