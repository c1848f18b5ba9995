package graph_test

import (
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// These tests are of memory and work that must stay in proportion to the job.

func TestBackpropGivesAViewAGradientOfItsOwnSize(t *testing.T) {
	const steps = 100
	peakOf := func(isView bool) int64 {
		b := newBuilder(G.Float64)
		all, terms := b.value(-1, 8, steps, 6), G.Nodes{}
		for step := range steps {
			view := must(all.Slice(nil, tensor.S(step))).(*tensor.Dense)
			if !isView {
				view = view.Materialize().(*tensor.Dense)
			}
			x := b.bound(view)
			corner := G.Must(G.Slice(G.Must(G.Transpose(x)), G.S(2, 4), G.S(1, 7, 2)))
			terms = append(terms, G.Must(G.Add(cost(x), G.Must(G.Sum(corner)))))
		}
		vm := must(graph.NewMachine(b.g, graph.Backprop(G.Must(G.ReduceAdd(terms)), b.vars...)))
		run(t, vm)
		for step, x := range b.vars {
			require.Equal(t, tabulate([]int{8, 6}, func(i []int) float64 {
				return 2*must(all.At(i[0], step, i[1])).(float64) + truth(i[0]%2 == 1 && i[0] < 7 && i[1]/2 == 1)
			}).data, gradOf(x))
		}
		return vm.Plan().PeakBytes
	}
	require.InEpsilon(t, peakOf(false), peakOf(true), 0.05)
}

func TestASmallResultDoesNotHoldTheBufferThatItIsASliceOf(t *testing.T) {
	const steps, classes = 200, 250
	for name, keep := range map[string]func(logs node) node{
		"a scalar": func(logs node) node { return G.Must(G.Slice(logs, G.S(7))) },
		"a slice that is read": func(logs node) node {
			few := G.Must(G.Slice(logs, G.S(7, 9)))
			G.Read(few, new(G.Value))
			return G.Must(G.Sum(few))
		},
	} {
		b := newBuilder(G.Float32)
		var picked G.Nodes
		for range steps {
			picked = append(picked, keep(G.Must(G.LogSoftMax(b.v(classes)))))
		}
		G.Must(G.ReduceAdd(picked))
		vm := must(graph.NewMachine(b.g))
		require.Less(t, vm.Plan().PeakBytes, int64(6*classes*4), name)
		run(t, vm)
	}
}

// writtenBy returns how many elements the steps of a plan write, by what it prints for their buffers.
func writtenBy(plan graph.Plan) (elements int) {
	for _, shape := range regexp.MustCompile(`, shape \(([\d, ]*)\)`).FindAllStringSubmatch(plan.String(), -1) {
		size := 1
		for _, length := range regexp.MustCompile(`\d+`).FindAllString(shape[1], -1) {
			size *= must(strconv.Atoi(length))
		}
		elements += size
	}
	return elements
}

func backpropThroughManySlicesIsLinear(t *testing.T, d *cuda.Device) {
	// Windows of two rows overlap, and each is used twice.
	work := func(rows int) int {
		b := newBuilder(G.Float64)
		x, terms := G.Must(G.Neg(b.v(rows, 16))), G.Nodes{}
		for row := range rows - 1 {
			window := G.Must(G.Slice(x, G.S(row, row+2)))
			terms = append(terms, cost(window), G.Must(G.Sum(window)))
		}
		vm := must(graph.NewMachine(b.g, graph.On(d), graph.Backprop(G.Must(G.ReduceAdd(terms)), b.vars...)))
		run(t, vm)
		in := array{[]int{rows, 16}, numbers(b.vars[0].Value())}
		require.InDeltaSlice(t, tabulate(in.shape, func(i []int) float64 {
			return (2*in.at(i...) - 1) * (2 - truth(i[0] == 0 || i[0] == rows-1))
		}).data, gradOf(b.vars[0]), 1e-12)
		return writtenBy(vm.Plan())
	}
	require.Less(t, work(240), 5*work(60))
}

func TestBackpropThroughManySlicesIsLinear(t *testing.T) { backpropThroughManySlicesIsLinear(t, host) }

func TestOnAGPUBackpropThroughManySlicesIsLinear(t *testing.T) {
	gputest.Need(t)
	backpropThroughManySlicesIsLinear(t, gputest.Open(t))
}

func TestBackpropThroughManyGathersMakesOneGradient(t *testing.T) {
	const rows, width = 4096, 8
	for _, gathers := range []int{30, 1500} { // the second picks more rows than the table has
		b := newBuilder(G.Float64)
		table, terms, counts := b.v(rows, width), G.Nodes{}, make([]float64, rows)
		for i := range gathers {
			ids := []int{i, 5, 2 * i}
			terms = append(terms, sumOf(G.ByIndices(table, b.ints(ids...), 0)))
			for _, id := range ids {
				counts[id]++
			}
		}
		vm := must(graph.NewMachine(b.g, graph.Backprop(G.Must(G.ReduceAdd(terms)), table)))
		run(t, vm)
		require.Equal(t, tabulate([]int{rows, width}, func(i []int) float64 { return counts[i[0]] }).data, gradOf(table))
		tables := 1 + 3*gathers/(rows/2)
		require.Less(t, vm.Plan().PeakBytes, int64(min(tables, 3)*rows*width*8*11/10))
		require.Less(t, writtenBy(vm.Plan()), 2*tables*rows*width+100*gathers)
	}
}

func TestAMachineThatIsClosedOrCollectedDoesNotSpoilAnothersBudget(t *testing.T) {
	b := newBuilder(G.Float32)
	h, layers := b.v(64, 64), G.Nodes{}
	for range 8 {
		h = G.Must(G.Tanh(G.Must(G.Mul(h, b.v(64, 64)))))
		layers = append(layers, h)
	}
	cost(h)
	plain := must(graph.NewMachine(b.g))
	peak := plain.Plan().PeakBytes
	fitted := must(graph.NewMachine(b.g, graph.Budget(peak)))

	inspector := must(graph.NewMachine(b.g, graph.Outputs(layers...)))
	for range 2 {
		run(t, inspector) // which opens it again
		err := fitted.RunAll()
		require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		require.ErrorContains(t, err, "8 of the results of the graph's other machines: Close those")
		require.Greater(t, plain.Plan().PeakBytes, peak)
		require.NoError(t, inspector.Close())
		run(t, plain)
		require.NotNil(t, layers[0].Value(), "it may still be read")
		run(t, fitted)
		require.Equal(t, peak, plain.Plan().PeakBytes)
		require.Nil(t, layers[0].Value())
	}

	run(t, inspector)
	require.NoError(t, inspector.Close())
	runtime.GC()
	require.Equal(t, peak, plain.Plan().PeakBytes)

	must(graph.NewMachine(b.g, graph.Outputs(layers...)))
	require.Eventually(t, func() bool {
		runtime.GC()
		return fitted.RunAll() == nil
	}, time.Minute, time.Millisecond)
}

func TestABufferOfBackpropIsNamedWithItsOwnShape(t *testing.T) {
	b := newBuilder(G.Float32)
	w := b.v(300, 200)
	opt := graph.Backprop(cost(G.Must(G.Mul(b.fixed(b.value(-1, 2, 300)), w))), w)
	_, err := graph.NewMachine(b.g, opt, graph.Budget(1000))
	label := fmt.Sprintf(`backward Mul #2, shape (300, 200), near %q`, "v0")
	require.ErrorContains(t, err, "234.4 KiB for "+label)
	require.Contains(t, must(graph.NewMachine(b.g, opt)).Plan().String(), label)
}
