package graph_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// This file tests checkpoints of unusual values: zeros, empty tensors, ints and tied weights.

func littleEndian[T int32 | int64 | float32](elements ...T) string {
	return string(must(binary.Append(nil, binary.LittleEndian, elements)))
}

// Under an L2 penalty, a step with a gradient of zeros takes w to w - rate*penalty*w.
func stepsWithZeros(t *testing.T, d *cuda.Device) {
	file := filepath.Join(t.TempDir(), "run")
	for gradients := range 3 {
		start := func() (*graph.Machine, G.Solver, G.Nodes) {
			b := newBuilder(G.Float32)
			w, zeros := b.bound(tensor.New(tensor.WithBacking([]float32{4, -8}))), b.fixed(tensor.New(tensor.WithBacking([]float32{0, 0})))
			loss := G.Must(G.Sum(G.Must(G.HadamardProd(w, zeros))))
			opts := []graph.Option{graph.On(d)}
			if gradients == byBackpropagation {
				opts = append(opts, graph.Backprop(loss, w))
			} else if must(G.Grad(loss, w)); gradients == byDuals {
				opts = append(opts, graph.BindDualValues(w))
			}
			require.NoError(t, graph.Move(d, w))
			return must(graph.NewMachine(b.g, opts...)), G.NewVanillaSolver(G.WithLearnRate(0.5), G.WithL2Reg(0.5)), b.vars
		}
		vm, solver, model := start()
		restart := func() {
			require.NoError(t, vm.Save(file, solver, model))
			vm, solver, model = start()
			require.NoError(t, vm.Load(file, solver, model))
		}
		restart()
		require.ErrorContains(t, ours.step(solver, model), "no gradient", "as before a first run")
		run(t, vm)
		for _, want := range [][]float64{{3, -6}, {2.25, -4.5}} {
			restart()
			require.NotContains(t, string(must(os.ReadFile(file))), ".grad", "zeros take no room")
			require.NoError(t, ours.step(solver, model), "gradients %d", gradients)
			require.Equal(t, want, numbers(model[0].Value()))
		}
	}
}

func TestALoadedGradientOfZerosIsStepped(t *testing.T) { stepsWithZeros(t, host) }

func TestOnAGPUALoadedGradientOfZerosIsStepped(t *testing.T) {
	gputest.Need(t)
	stepsWithZeros(t, gputest.Open(t))
}

// Zeros that no run replaces would hide the gradient, and the weight would never move.
func TestLoadGivesNoZerosToAWeightThatTheMachineDoesNotDifferentiate(t *testing.T) {
	file, solver := filepath.Join(t.TempDir(), "run"), G.NewVanillaSolver(G.WithLearnRate(0.25))
	b := newBuilder(G.Float32)
	w := b.bound(tensor.New(tensor.WithBacking([]float32{4, -8})))
	loss := cost(w)
	forward := must(graph.NewMachine(b.g))
	run(t, forward)
	require.NoError(t, errors.Join(forward.Save(file, solver, b.vars), forward.Load(file, solver, b.vars)))
	must(G.Grad(loss, w))
	require.NoError(t, forward.Load(file, solver, b.vars))
	require.ErrorContains(t, ours.step(solver, b.vars), "Grad was called after NewMachine")
	run(t, must(graph.NewMachine(b.g)))
	require.NoError(t, ours.step(solver, b.vars))
	require.Equal(t, []float64{2, -4}, numbers(w.Value()))
}

func TestSaveAndLoadTakeEmptyTensors(t *testing.T) {
	file := filepath.Join(t.TempDir(), "run")
	for _, dt := range []tensor.Dtype{G.Float32, G.Bool, G.Int} {
		for _, shape := range [][]int{{0}, {0, 3}, {2, 0, 3}} {
			b, other := newBuilder(G.Float32), newBuilder(G.Float32)
			b.v(2)
			b.bound(tensor.New(tensor.Of(dt), tensor.WithShape(shape...)))
			b.v(3)
			vm, solver := must(graph.NewMachine(b.g)), G.NewAdamSolver()
			require.NoError(t, vm.Save(file, solver, b.vars))
			require.NoError(t, vm.Load(file, solver, b.vars))

			declared := G.NewTensor(other.g, dt, len(shape), G.WithShape(shape...), G.WithName("v1"))
			last := G.NewVector(other.g, G.Float32, G.WithShape(3), G.WithName("v2"))
			require.NoError(t, must(graph.NewMachine(other.g)).Load(file, nil, G.Nodes{declared, last}))
			require.EqualValues(t, shape, declared.Value().Shape())
			require.Equal(t, dt, declared.Value().Dtype())
			require.Equal(t, numbers(b.vars[2].Value()), numbers(last.Value()))
		}
	}
	g := G.NewGraph()
	wider := G.NewMatrix(g, G.Float32, G.WithShape(0, 4), G.WithName("e"))
	foreign := stored(t, ` {"e":{"dtype":"F32","shape":[0,3],"data_offsets":[0,0]}}`, "")
	require.ErrorContains(t, must(graph.NewMachine(g)).Load(foreign, nil, G.Nodes{wider}), "(0, 3) in the file")
}

func TestSaveGivesAnInt64BitsOnEveryMachine(t *testing.T) {
	b, file := newBuilder(G.Float32), filepath.Join(t.TempDir(), "run")
	b.bound(float32(2))
	b.bound(transposed(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]int{1, -2, math.MinInt, math.MaxInt}))))
	b.bound(-7)
	require.NoError(t, must(graph.NewMachine(b.g)).Save(file, nil, b.vars))
	whole := must(os.ReadFile(file))
	end := 8 + binary.LittleEndian.Uint64(whole)
	require.JSONEq(t, `{"__metadata__":{"tensortidy.format":"1"},
		"v1":{"dtype":"I64","shape":[2,2],"data_offsets":[0,32]},
		"v2":{"dtype":"I64","shape":[],"data_offsets":[32,40]},
		"v0":{"dtype":"F32","shape":[],"data_offsets":[40,44]}}`, string(whole[8:end]))
	require.Equal(t, littleEndian[int64](1, math.MinInt, -2, math.MaxInt, -7)+littleEndian[float32](2), string(whole[end:]))
}

func TestLoadReadsTheIntsOfAnyMachine(t *testing.T) {
	b := newBuilder(G.Float32)
	n := b.bound(tensor.New(tensor.WithBacking([]int{0, 0})))
	vm := must(graph.NewMachine(b.g))
	load := func(metadata, data string) error {
		header := fmt.Sprintf(`{"__metadata__":{%s},"v0":{"dtype":"I64","shape":[2],"data_offsets":[0,%d]}}`, metadata, len(data))
		return vm.Load(stored(t, header, data), nil, b.vars)
	}
	require.NoError(t, load("", littleEndian[int64](math.MinInt32, math.MaxInt32)))
	require.Equal(t, []int{math.MinInt32, math.MaxInt32}, n.Value().Data())

	const version = `"tensortidy.format":"1"`
	require.NoError(t, load(version, littleEndian[int32](-3, 5)), "as an earlier release wrote them on a 32-bit machine")
	require.Equal(t, []int{-3, 5}, n.Value().Data())
	require.ErrorContains(t, load("", littleEndian[int32](1, 2)), "has 8 bytes, and its shape needs 16")
	require.ErrorContains(t, load(version, littleEndian[int32](1, 2, 3)), "has 12 bytes, and its shape needs 16")

	if err := load("", littleEndian[int64](1, 1<<31)); strconv.IntSize == 32 {
		require.ErrorContains(t, err, "2147483648 does not fit an int")
		require.Equal(t, []int{-3, 5}, n.Value().Data())
	} else {
		require.NoError(t, err)
		require.Equal(t, "[1 2147483648]", fmt.Sprint(n.Value().Data()))
	}
}

func TestOn32BitsLoadRefusesWhatAnIntCannotCount(t *testing.T) {
	if strconv.IntSize != 32 {
		t.Skip("it needs GOARCH=386")
	}
	g := G.NewGraph()
	w := G.NewMatrix(g, G.Float32, G.WithShape(1<<16, 1<<16), G.WithName("w"))
	vm := must(graph.NewMachine(g))
	require.ErrorContains(t, vm.Load(stored(t, `{"w":{"dtype":"F32","shape":[65536,65536],"data_offsets":[0,0]}}`, ""), nil, G.Nodes{w}), "overflows")
	require.ErrorContains(t, vm.Load(stored(t, `{"w":{"dtype":"F32","shape":[65536,4295032832],"data_offsets":[0,0]}}`, ""), nil, G.Nodes{w}), "(65536, 4295032832) in the file")
	steps := `{"__metadata__":{"tensortidy.format":"1","tensortidy.solver":"Adam","tensortidy.solver.progress":"2147483648","tensortidy.seed":"1","tensortidy.runs":"1"}}`
	require.ErrorContains(t, vm.Load(stored(t, steps, ""), G.NewAdamSolver(), nil), "no count of steps")
}

// fileOfPair has two tensors of four floats, v0 and v1.
func fileOfPair(t *testing.T, first, second []float32) string {
	return stored(t, `{"v0":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},"v1":{"dtype":"F32","shape":[2,2],"data_offsets":[16,32]}}`,
		littleEndian(first...)+littleEndian(second...))
}

func TestLoadFillsTiedNodesOnlyIfTheFileAgreesWithItself(t *testing.T) {
	over := func(memory []float32, shape ...int) *tensor.Dense {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(memory))
	}
	columns := func(m []float32, from int) *tensor.Dense {
		return must(over(m, 2, 4).Slice(nil, G.S(from, from+2))).(*tensor.Dense)
	}
	nan := float32(math.NaN())
	for name, c := range map[string]struct {
		tie          func(memory []float32) (a, b *tensor.Dense)
		second, want []float32 // the first is 1 2 3 NaN
		areApart     bool
	}{
		"one tensor": {
			tie:    func(m []float32) (a, b *tensor.Dense) { a = over(m[:4], 2, 2); return a, a },
			second: []float32{1, 2, 3, nan}, want: []float32{1, 2, 3, nan, 0, 0, 0, 0},
		},
		"its transpose": {
			tie: func(m []float32) (a, b *tensor.Dense) {
				b = over(m[:4], 2, 2)
				return over(m[:4], 2, 2), must(b, b.T())
			},
			second: []float32{1, 3, 2, nan}, want: []float32{1, 2, 3, nan, 0, 0, 0, 0},
		},
		"one element in common": {
			tie:    func(m []float32) (a, b *tensor.Dense) { return over(m[3:7], 2, 2), over(m[:4], 2, 2) },
			second: []float32{5, 6, 7, 1}, want: []float32{5, 6, 7, 1, 2, 3, nan, 0},
		},
		"one column in common": {
			tie:    func(m []float32) (a, b *tensor.Dense) { return columns(m, 0), columns(m, 1) },
			second: []float32{2, 6, nan, 8}, want: []float32{1, 2, 6, 0, 3, nan, 8, 0},
		},
		"other columns": {
			tie:    func(m []float32) (a, b *tensor.Dense) { return columns(m, 0), columns(m, 2) },
			second: []float32{5, 6, 7, 8}, want: []float32{1, 2, 5, 6, 3, nan, 7, 8}, areApart: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, memory, first := newBuilder(G.Float32), make([]float32, 8), []float32{1, 2, 3, nan}
			x, y := c.tie(memory)
			model := G.Nodes{b.bound(x), b.bound(y)}
			vm := must(graph.NewMachine(b.g))
			if !c.areApart {
				require.Regexp(t, `("v0" and "v1"|"v1" and "v0") differ in the file`, vm.Load(fileOfPair(t, first, []float32{1, 2, 3, 9}), nil, model))
				require.Equal(t, make([]float32, 8), memory)
			}
			require.NoError(t, vm.Load(fileOfPair(t, first, c.second), nil, model))
			require.Equal(t, fmt.Sprint(c.want), fmt.Sprint(memory))
		})
	}
}

func TestOnAGPULoadChecksTiedNodes(t *testing.T) {
	gputest.Need(t)
	b, same := newBuilder(G.Float32), []float32{1, 2, 3, 4}
	w := b.value(0, 2, 2)
	model := G.Nodes{b.bound(w), b.bound(w)}
	require.NoError(t, graph.Move(gputest.Open(t), model...))
	vm := must(graph.NewMachine(b.g))
	require.NoError(t, vm.Load(fileOfPair(t, same, same), nil, model))
	require.ErrorContains(t, vm.Load(fileOfPair(t, []float32{5, 6, 7, 8}, []float32{5, 6, 7, 9}), nil, model), "differ in the file")
	require.Equal(t, []float64{1, 2, 3, 4}, numbers(model[1].Value()))
}

// Without BindDualValues, a and b of a+b read one node for their gradients.
func TestLoadRefusesTwoGradientsForOneNode(t *testing.T) {
	file, solver := filepath.Join(t.TempDir(), "run"), G.NewVanillaSolver()
	start := func(hasDuals bool) (*graph.Machine, G.Nodes) {
		b := newBuilder(G.Float32)
		must(G.Grad(cost(G.Must(G.Add(b.v(3), b.v(3)))), b.vars...))
		if hasDuals {
			return must(graph.NewMachine(b.g, graph.BindDualValues(b.vars...))), b.vars
		}
		return must(graph.NewMachine(b.g)), b.vars
	}
	apart, model := start(true)
	run(t, apart)
	require.NoError(t, apart.Save(file, solver, model))
	shared, others := start(false)
	require.NoError(t, shared.Load(file, solver, others))
	require.Equal(t, gradients(model), gradients(others))

	require.NoError(t, errors.Join(ours.step(solver, model[:1]), apart.Save(file, solver, model)))
	require.ErrorContains(t, shared.Load(file, solver, others), `"v0.grad" and "v1.grad" differ in the file`)
	shared, others = start(false)
	require.ErrorContains(t, shared.Load(file, solver, others), `"v0.grad" and "v1.grad" differ in the file`, "before its first run too")

	g, oneGradient := G.NewGraph(), tensor.New(tensor.Of(G.Float32), tensor.WithShape(3))
	for i, n := range model {
		others[i] = G.NewVector(g, G.Float32, G.WithName(n.Name()), G.WithValue(n.Value()), G.WithGrad(oneGradient))
	}
	require.ErrorContains(t, must(graph.NewMachine(g)).Load(file, solver, others), `"v0.grad" and "v1.grad" differ in the file, and share memory`)
}
