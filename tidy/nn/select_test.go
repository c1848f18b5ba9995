package nn_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// Gorgonia merges these three slices, whose bounds differ by multiples of 256.
func TestThePartsOfAWideSplitAreNotMerged(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		const width = 768
		x, weights := f.drawn(1, 3*width), f.draw(3*width)
		parts := must(nn.Split(x, -1, 3))
		var terms G.Nodes
		for i, part := range parts {
			terms = append(terms, f.weighted(part, weights[i*width:][:width]))
		}
		f.run(graph.Outputs(parts...), gradients(G.Must(G.ReduceAdd(terms)), x))
		for i, part := range parts {
			require.Equal(f, elements(x)[i*width:][:width], elements(part))
		}
		require.Equal(f, weights, gradient(x))
	})
}

func TestNarrowsThatOverlapOrLeaveGapsAddTheirGradients(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for _, alsoWhole := range []float64{0, 1000} {
			f := f.afresh()
			x := f.drawn(3, 4)
			var terms G.Nodes
			for _, c := range [][4]int{{1, 0, 2, 1}, {1, 1, 2, 10}, {1, 1, 2, 10}, {0, 2, 1, 100}} { // axis, start, length and weight
				terms = append(terms, f.weighted(G.Must(nn.Narrow(x, c[0], c[1], c[2])), []float64{float64(c[3])}))
				if len(terms) == 2 && alsoWhole > 0 {
					terms = append(terms, f.weighted(x, []float64{alsoWhole}))
				}
			}
			f.run(gradients(G.Must(G.ReduceAdd(terms)), x))
			want := []float64{1, 21, 20, 0, 1, 21, 20, 0, 101, 121, 120, 100}
			for i := range want {
				want[i] += alsoWhole
			}
			require.Equal(f, want, gradient(x))
		}
	})
}

func TestNarrowTakesIntegers(t *testing.T) {
	everywhere(t, func(f *fixture) {
		for _, dt := range integerTypes {
			f := f.afresh()
			ids := G.Must(nn.Narrow(f.bound(valueOf(dt, []float64{9, 2, 0, 9, 1, 2}, 2, 3)), 1, 1, 2))
			rows := G.Must(nn.Embedding(f.floats([]float64{10, 11, 12}, 3, 1), ids))
			loss := G.Must(nn.CrossEntropy(f.floats([]float64{0, -1000, -1000}, 2, 2, 3), ids))
			f.run(graph.Outputs(ids))
			require.Equal(f, dt, ids.Value().Dtype())
			require.Equal(f, []float64{2, 0, 1, 2}, elements(ids))
			require.Equal(f, []float64{12, 10, 11, 12}, elements(rows))
			f.near([]float64{750}, elements(loss))
		}
	})
}

// writtenBy returns how many elements the steps of a plan write, by what it prints for their buffers.
func writtenBy(plan graph.Plan) (elements int) {
	lengths := regexp.MustCompile(`\d+`)
	for _, shape := range regexp.MustCompile(`, shape \(([\d, ]*)\)`).FindAllStringSubmatch(plan.String(), -1) {
		size := 1
		for _, length := range lengths.FindAllString(shape[1], -1) {
			size *= must(strconv.Atoi(length))
		}
		elements += size
	}
	return elements
}

func TestTheGradientOfALongSplitTakesLinearWork(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		for _, alsoWhole := range []bool{false, true} {
			work := func(parts int) int {
				f := f.afresh()
				x := f.drawn(parts, 32)
				y := G.Must(G.Neg(x))
				sum, factor := f.filled(0, 1, 32), 2.0
				for _, part := range must(nn.Split(y, 0, parts)) {
					sum = G.Must(nn.Add(sum, G.Must(nn.Mul(part, part))))
				}
				cost := G.Must(G.Sum(sum))
				if alsoWhole {
					cost, factor = G.Must(G.Add(cost, G.Must(G.Sum(G.Must(G.Square(y)))))), 4
				}
				vm := f.machine(gradients(cost, x))
				require.NoError(f, vm.RunAll())
				want := elements(x)
				for i := range want {
					want[i] *= factor
				}
				f.near(want, gradient(x))
				return writtenBy(vm.Plan())
			}
			require.Less(f, work(80), 5*work(20), "with another use of the whole: %v", alsoWhole)
		}
	})
}
