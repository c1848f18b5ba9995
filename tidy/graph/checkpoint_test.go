package graph_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

// course is a training run with every kind of state.
type course struct {
	*builder
	vm            *graph.Machine
	solver        G.Solver
	loss, average node
	norm          *G.BatchNormOp
}

const (
	byDuals = iota
	byNodes
	byBackpropagation
)

func newCourse(d *cuda.Device, solver string, gradients, batch int, opts ...graph.Option) course {
	c := course{builder: newBuilder(G.Float32), solver: solvers[solver](G.WithLearnRate(0.01))}
	w, scale, bias, last, gain := c.v(4, 3), c.v(1, 3), c.v(1, 3), c.bound(transposed(c.value(-1, 2, 3))), c.s()
	h, _, _, norm, err := G.BatchNorm(G.Must(G.Mul(c.fixed(c.value(-1, batch, 4)), w)), scale, bias, 0.3, 1e-5)
	c.norm, c.loss = norm, G.Must(G.Mul(cost(G.Must(G.Mul(G.Must(G.Dropout(must(h, err), 0.25)), last))), gain))
	c.average = G.NodeFromAny(c.g, float32(0), G.WithName("average"))
	G.Set(c.average, G.Must(G.Add(c.average, c.loss)))
	if gradients == byBackpropagation {
		opts = append(opts, graph.Backprop(c.loss, c.vars...))
	} else if must(G.Grad(c.loss, c.vars...)); gradients == byDuals {
		opts = append(opts, graph.BindDualValues(c.vars...))
	}
	must(0, graph.Move(d, c.vars...))
	c.vm = must(graph.NewMachine(c.g, append(opts, graph.On(d))...))
	return c
}

// take goes through some stages of a cycle of two runs and one step.
func (c course) take(t *testing.T, from, to int) {
	for stage := from; stage < to; stage++ {
		if stage%3 < 2 {
			run(t, c.vm)
		} else {
			require.NoError(t, ours.step(c.solver, c.vars))
		}
	}
}

func (c course) everything() string {
	mean, variance := c.norm.Stats()
	return fmt.Sprint(state(c.vars), numbers(c.average.Value()), numbers(mean), numbers(variance))
}

func resumesExactly(t *testing.T, d *cuda.Device) {
	file := filepath.Join(t.TempDir(), "run.safetensors")
	for _, solver := range knownSolvers {
		for gradients := range 3 {
			for _, stop := range []int{0, 1, 5, 6} {
				first, fresh, used := newCourse(d, solver, gradients, 5), newCourse(d, solver, gradients, 5), newCourse(d, solver, gradients, 5)
				first.take(t, 0, stop)
				require.NoError(t, first.vm.Save(file, first.solver, first.vars))
				first.take(t, stop, 11)
				used.take(t, 0, 7)
				for _, c := range []course{fresh, used} {
					before := c.vars[0].Value()
					require.NoError(t, c.vm.Load(file, c.solver, c.vars))
					require.Same(t, before, c.vars[0].Value())
					c.take(t, stop, 11)
					require.Equal(t, first.everything(), c.everything(), "%s, gradients %d, after %d stages", solver, gradients, stop)
				}
			}
		}
	}
}

func TestAResumedRunHasTheSameBits(t *testing.T) {
	testkit.Balanced(t)
	resumesExactly(t, host)
}

func TestOnAGPUAResumedRunHasTheSameBitsAndTheHostCanGoOn(t *testing.T) {
	gputest.Need(t)
	d, file := gputest.Open(t), filepath.Join(t.TempDir(), "run")
	resumesExactly(t, d)
	for _, sides := range [][2]*cuda.Device{{d, host}, {host, d}} {
		from, to := newCourse(sides[0], "Momentum", byDuals, 5), newCourse(sides[1], "Momentum", byDuals, 5)
		from.take(t, 0, 4)
		require.NoError(t, errors.Join(from.vm.Save(file, from.solver, from.vars), to.vm.Load(file, to.solver, to.vars)))
		from.take(t, 4, 8)
		to.take(t, 4, 8)
		requireNear(t, G.Float32, state(from.vars), state(to.vars), "so the masks are the same too")
	}
}

func TestFromAGPUSaveStreamsALargeWeight(t *testing.T) {
	gputest.Need(t)
	b, other, file := newBuilder(G.Float32), newBuilder(G.Float32), filepath.Join(t.TempDir(), "run")
	want := slices.Clone(b.v(700, 1001).Value().Data().([]float32))
	w := other.bound(tensor.New(tensor.Of(G.Float32), tensor.WithShape(700, 1001)))
	require.NoError(t, errors.Join(trainer(gputest.Open(t), b).Save(file, nil, b.vars), trainer(host, other).Load(file, nil, other.vars)))
	require.True(t, slices.Equal(want, w.Value().Data().([]float32)))
}

func TestOnAGPUASeedDrawsWhatItDoesOnTheHost(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
			draws := func(d *cuda.Device) (masks, others [][]float64) {
				b := newBuilder(dt)
				kept := G.Must(G.Dropout(b.bound(tensor.Ones(dt, 300)), 0.5))
				nodes := G.Nodes{G.UniformRandomNode(b.g, dt, -1, 2, 31), G.GaussianRandomNode(b.g, dt, 1, 2, 32), G.BinomialRandomNode(b.g, dt, 9, 0.3, 33)}
				vm := must(graph.NewMachine(b.g, graph.On(d), graph.Seed(11)))
				for range 4 {
					run(t, vm)
					masks, others = append(masks, numbers(kept.Value())), append(others, state(nodes)...)
				}
				return masks, others
			}
			wantMasks, want := draws(host)
			masks, got := draws(d)
			require.Equal(t, wantMasks, masks)
			requireNear(t, dt, want, got)
		}
	})
}

// Never regenerate this file: every later release must be able to open it.
func TestAFileOfTheFirstFormatResumes(t *testing.T) {
	const file = "testdata/format1.safetensors"
	want, got := newCourse(host, "Adam", byDuals, 5, graph.Seed(7)), newCourse(host, "Adam", byDuals, 5)
	want.take(t, 0, 7)
	if _, err := os.Stat(file); *update && err != nil {
		require.NoError(t, want.vm.Save(file, want.solver, want.vars))
	}
	require.NoError(t, got.vm.Load(file, got.solver, got.vars))
	want.take(t, 7, 13)
	got.take(t, 7, 13)
	requireNear(t, G.Float32, state(append(want.vars, want.average)), state(append(got.vars, got.average)))
}

// stored returns a file with the given header and data.
func stored(t *testing.T, header, data string) string {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...), 0o600))
	return name
}

func TestTheWeightsAloneLoadIntoAnotherBatchSizeAndFromAnotherTool(t *testing.T) {
	trained, file := newCourse(host, "Adam", byDuals, 5), filepath.Join(t.TempDir(), "run")
	trained.take(t, 0, 4)
	for _, solver := range []G.Solver{trained.solver, nil} {
		other := newCourse(host, "Adam", byDuals, 9)
		require.NoError(t, errors.Join(trained.vm.Save(file, solver, trained.vars), other.vm.Load(file, nil, other.vars)))
		require.Equal(t, values(trained.vars), values(other.vars))
		require.Equal(t, fmt.Sprint(trained.norm.Stats()), fmt.Sprint(other.norm.Stats()))
		require.Equal(t, []float64{0}, numbers(other.average.Value()))
	}
	require.ErrorContains(t, trained.vm.Load(file, trained.solver, trained.vars), "give Load a nil solver")

	g := G.NewGraph()
	w := G.NewMatrix(g, G.Float32, G.WithShape(1, 2), G.WithName("w"))
	foreign := stored(t, `{"half":{"dtype":"F16","shape":[1],"data_offsets":[8,10]},"w":{"shape":[2],"dtype":"F32","data_offsets":[0,8]}}  `, "\x00\x00\x80\x3f\x00\x00\x00\xc0..")
	require.NoError(t, must(graph.NewMachine(g)).Load(foreign, nil, G.Nodes{w}))
	require.Equal(t, []float32{1, -2}, w.Value().Data())
}

func TestNormsThatShareAScaleKeepTheirOwnStatistics(t *testing.T) {
	checkTwinNorms(t, "v0", func(n *G.Node) *G.Node { return n })
}

func TestNormsWhoseScaleIsNoVariableKeepTheirStatistics(t *testing.T) {
	checkTwinNorms(t, "unscaled", func(n *G.Node) *G.Node { return G.Must(G.Exp(n)) })
}

func checkTwinNorms(t *testing.T, name string, scaleOf func(*G.Node) *G.Node) {
	t.Helper()
	twins := func() (*graph.Machine, G.Nodes, []*G.BatchNormOp) {
		b := newBuilder(G.Float64)
		scale, bias := scaleOf(b.v(1, 2)), b.v(1, 2)
		var norms []*G.BatchNormOp
		for _, rows := range [][]float64{{1, 2, 3, 4}, {10, 20, 30, 40}} {
			_, _, _, norm, err := G.BatchNorm(b.fixed(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking(rows))), scale, bias, 0.5, 1e-5)
			norms = append(norms, must(norm, err))
		}
		return must(graph.NewMachine(b.g)), b.vars, norms
	}
	file := filepath.Join(t.TempDir(), "run")
	vm, weights, _ := twins()
	run(t, vm)
	require.NoError(t, vm.Save(file, nil, weights))
	require.Contains(t, string(must(os.ReadFile(file))), `"`+name+`.1.running_mean"`)
	vm, weights, norms := twins()
	require.NoError(t, vm.Load(file, nil, weights))
	for i, want := range [][]float64{{1, 1.5}, {10, 15}} {
		mean, _ := norms[i].Stats()
		require.Equal(t, want, numbers(mean))
	}
}

func TestABadFileNamesItsCauseAndChangesNothing(t *testing.T) {
	c, file := newCourse(host, "Adam", byDuals, 5), filepath.Join(t.TempDir(), "run")
	c.take(t, 0, 4)
	require.NoError(t, c.vm.Save(file, c.solver, c.vars))
	whole := string(must(os.ReadFile(file)))
	end := 8 + binary.LittleEndian.Uint64([]byte(whole))
	header, data := whole[8:end], whole[end:]
	edited := func(from, to string) string {
		require.Contains(t, header, from)
		return stored(t, strings.Replace(header, from, to, 1), data)
	}
	raw := func(text string) string {
		name := stored(t, "", "")
		return must(name, os.WriteFile(name, []byte(text), 0o600))
	}
	c.take(t, 4, 8)
	before := c.everything()
	var start, stop runtime.MemStats
	runtime.ReadMemStats(&start)
	for want, bad := range map[string]string{
		"it has 0 bytes":                      raw(""),
		"it is no safetensors file":           raw("PK\x03\x04 a zip archive"),
		"its header claims":                   raw("\xff\xff\xff\xff\xff\xff\xff\x7f{}"),
		"ends within its header":              raw(whole[:100]),
		"truncated: it has":                   raw(whole[:len(whole)-1]),
		"1 bytes after its last":              raw(whole + "\n"),
		"no safetensors file: it is empty":    t.TempDir(),
		"header is damaged":                   edited(`"shape":[`, `"shape":[[`),
		"a tensor's entry has":                edited(`4,3]`, strings.Repeat("1,", 100_000)+`4,3]`),
		`it has "v0" twice`:                   edited(`"v1":`, `"v0":`),
		`no tensor named "v1"`:                edited(`"v1":`, `"other":`),
		`no tensor named "v1.running_var"`:    edited(`"v1.running_var"`, `"other"`),
		`it has "x.grad", which this model`:   edited(`"v1.grad"`, `"x.grad"`),
		`only one of "v0.solver.0"`:           edited(`"v0.solver.1"`, `"other"`),
		"(3, 4) in the file, and a float32":   edited(`[4,3]`, `[3,4]`),
		"(4, 3000000000000) in the file":      edited(`[4,3]`, `[4,3000000000000]`),
		`a "I32" of shape`:                    edited(`"F32"`, `"I32"`),
		"does not follow":                     edited(`"data_offsets":[0,`, `"data_offsets":[4,`),
		"after its closing brace":             stored(t, header+"}", data),
		`version "3", and this release reads`: edited(`format":"1"`, `format":"3"`),
		`the solver "Lion", not of Adam`:      edited(`"Adam"`, `"Lion"`),
		"-1 is no count of steps":             edited(`progress":"1"`, `progress":"-1"`),
	} {
		require.ErrorContains(t, c.vm.Load(bad, c.solver, c.vars), want)
	}
	runtime.ReadMemStats(&stop)
	require.Less(t, stop.TotalAlloc-start.TotalAlloc, uint64(8<<20))
	require.ErrorIs(t, c.vm.Load(file+"x", c.solver, c.vars), fs.ErrNotExist)
	require.Equal(t, before, c.everything())
}

func TestASaveThatFailsLeavesTheOldFileAndNothingElse(t *testing.T) {
	c, folder := newCourse(host, "Adam", byDuals, 5), t.TempDir()
	file := filepath.Join(folder, "run")
	require.NoError(t, c.vm.Save(file, c.solver, c.vars))
	old := must(os.ReadFile(file))
	c.take(t, 0, 3)
	with := func(n node) G.Nodes { return append(slices.Clone(c.vars), n) }
	for want, err := range map[string]error{
		"heavyBall is unknown":  c.vm.Save(file, solvers["a user's"](), c.vars),
		`name "v0" is repeated`: c.vm.Save(file, nil, with(c.vars[0])),
		"has no name":           c.vm.Save(file, nil, with(G.NewVector(c.g, G.Float32, G.WithShape(2), G.WithInit(G.Ones())))),
		"no value is bound":     c.vm.Save(file, nil, with(G.NewVector(c.g, G.Float32, G.WithShape(2), G.WithName("u")))),
		"is no variable":        c.vm.Save(file, nil, with(c.loss)),
		"with no mask":          c.vm.Save(file, nil, with(c.fixed(tensor.New(tensor.WithBacking([]float32{1, 2}, []bool{true, false}))))),
		"not a plain file":      c.vm.Save(folder, nil, c.vars),
		"list them all":         c.vm.Save(file, c.solver, c.vars[:4]),
		"in the order that":     c.vm.Save(file, c.solver, append(slices.Clone(c.vars[1:]), c.vars[0])),
	} {
		require.ErrorContains(t, err, want)
	}
	require.Error(t, c.vm.Save(filepath.Join(folder, "no", "such"), nil, c.vars))
	require.Equal(t, old, must(os.ReadFile(file)))
	require.Len(t, must(os.ReadDir(folder)), 1)
}

func TestSaveStreamsAWeightOfAnyLayout(t *testing.T) {
	b, file := newBuilder(G.Float32), filepath.Join(t.TempDir(), "run")
	b.v(2000, 1000)
	w := b.bound(transposed(b.value(0, 1500, 1001)))
	vm, want := must(graph.NewMachine(b.g)), must(tensor.Transpose(must(w.Value().(*tensor.Dense).SafeT())))
	var start, stop runtime.MemStats
	runtime.ReadMemStats(&start)
	require.NoError(t, vm.Save(file, nil, b.vars))
	runtime.ReadMemStats(&stop)
	require.Less(t, stop.TotalAlloc-start.TotalAlloc, uint64(2<<20))
	require.NoError(t, errors.Join(G.Let(w, tensor.New(tensor.Of(G.Float32), tensor.WithShape(1001, 1500))), vm.Load(file, nil, b.vars)))
	for _, at := range [][]int{{0, 1}, {700, 1499}, {1000, 3}} {
		require.Equal(t, must(want.At(at...)), must(w.Value().(*tensor.Dense).At(at...)))
	}
}

func TestASeedRepeatsAndOnlyASuccessAdvancesIt(t *testing.T) {
	testkit.PassesInChild(t, func() { // a process logs each hint only once
		log, b := gputest.Log(t), newBuilder(G.Float64)
		x := b.p(64)
		y := G.Must(G.Add(G.Must(G.Dropout(G.Must(G.Log(x)), 0.5)), G.GaussianRandomNode(b.g, G.Float64, 0, 1, 64)))
		draws := func(opt graph.Option, fails bool) (all []string) {
			vm := must(graph.NewMachine(b.g, opt, graph.WithNaNWatch()))
			for range 3 {
				if data := x.Value().Data().([]float64); fails {
					data[0] *= -1
					require.Error(t, vm.RunAll())
					data[0] *= -1
				}
				run(t, vm)
				all = append(all, values(G.Nodes{y})...)
			}
			return all
		}
		first := draws(graph.Seed(1), false)
		others := slices.Concat(first, draws(graph.Seed(2), false), draws(graph.Option{}, false), draws(graph.Option{}, false))
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(others))), 12)
		require.NotContains(t, log.String(), "seed-repeats")
		require.Equal(t, first, draws(graph.Seed(1), true))
		require.Contains(t, log.String(), "seed-repeats")
	})
}

func stopsBetweenSteps(t *testing.T, d *cuda.Device) {
	for stopAt := range 4 {
		ctx, cancel := context.WithCancelCause(t.Context())
		calls, cause := 0, errors.New("enough")
		op := &custom{name: "same", arity: 1, do: func(in ...G.Value) (G.Value, error) {
			if calls++; calls == stopAt {
				cancel(cause)
			}
			return in[0], nil
		}, diff: func(_ G.Nodes, grad node) (G.Nodes, error) { return G.Nodes{grad}, nil }}
		b := chain(3, func(h node) (node, error) { return G.ApplyOp(op, h) })
		vm := trainer(d, b)
		if stopAt == 0 {
			cancel(cause)
		}
		err := vm.Run(ctx)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, cause)
		require.Equal(t, stopAt, calls)
		require.Nil(t, must(b.vars[0].Grad()))
		require.NoError(t, vm.Run(t.Context()))
		cancel(nil)
	}
}

func TestACancelledRunStopsBetweenStepsAndCommitsNothing(t *testing.T) {
	testkit.Balanced(t)
	stopsBetweenSteps(t, host)
}

func TestOnAGPUACancelledRunCommitsNothing(t *testing.T) {
	gputest.Need(t)
	stopsBetweenSteps(t, gputest.Open(t))
}
