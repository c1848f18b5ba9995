package gpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/cuda/internal/gpu"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy"
)

// example is a program of float64s, with its inputs.
type example struct {
	ir.Program
	inputs backendtest.Data
	random *rand.Rand
}

func newExample() *example { return &example{random: rand.New(rand.NewPCG(4, 5))} }

func (x *example) external(t ir.Type, shape []int, element func(i int) float64) ir.View {
	v := x.Temp(t, shape)
	x.Values[v.Value].External = true
	x.inputs = append(x.inputs, make(backendtest.Data, len(x.Values)-len(x.inputs))...)
	for i := range v.Size() {
		x.inputs[v.Value] = append(x.inputs[v.Value], element(i))
	}
	return v
}

func (x *example) floats(shape ...int) ir.View {
	return x.external(ir.Float64, shape, func(int) float64 { return x.random.Float64() - 0.5 })
}

func (x *example) integer(n int) ir.View {
	return x.external(ir.Int64, nil, func(int) float64 { return float64(n) })
}

// returned makes v a result.
func (x *example) returned(v ir.View) ir.View {
	x.Results = append(x.Results, v.Value)
	return v
}

func (x *example) result(shape ...int) ir.View { return x.returned(x.Temp(ir.Float64, shape)) }

func (x *example) add(op ir.Op, out []ir.View, in ...ir.View) {
	x.Instrs = append(x.Instrs, x.NewInstr(op, out, in...))
}

func (x *example) runner(t *testing.T, b backend.Backend, resident ...ir.ID) *backend.Runner {
	require.NoError(t, x.Verify())
	e, err := b.Compile(backend.Job{Program: &x.Program, Download: x.Results, Resident: resident, HostFallback: resident != nil})
	require.NoError(t, err)
	r := backend.NewRunner(e, backend.NoHooks{})
	t.Cleanup(func() {
		r.Release()
		require.NoError(t, r.Close())
	})
	return r
}

// run runs the example, and leaves its results in r's memory.
func (x *example) run(r *backend.Runner) error {
	for id, v := range x.Values {
		r.Memory[id].Free()
		if v.External && r.Memory[id].Address == 0 {
			r.Memory[id].Bytes = backendtest.Encode(v.Type, x.inputs[id])
		}
	}
	return r.Run()
}

// requireRight runs the example, and compares its results with those of the plain loops.
func (x *example) requireRight(t *testing.T, r *backend.Runner, name string) {
	t.Helper()
	want, err := backendtest.Evaluate(&x.Program, x.inputs)
	require.NoError(t, err, name)
	require.NoError(t, x.run(r), name)
	for i, id := range x.Results {
		got := kernel.Elements[float64](r.Memory[r.Plan().Results[i]].Bytes)
		require.Len(t, got, len(want[id]), name)
		for j, right := range want[id] {
			if !(math.Abs(got[j]-right) <= 1e-12*(1+math.Abs(right))) && !(math.IsNaN(got[j]) && math.IsNaN(right)) {
				t.Fatalf("%s: element %d of result %d is %v, and should be %v", name, j, i, got[j], right)
			}
		}
	}
}

// attend adds an attention and its gradient. optional has the inputs that op calls for.
func (x *example) attend(op ir.Attention, q, k, v ir.View, like func([]int, func(...int) ir.View) ir.View, optional ...ir.View) {
	shape := ir.WithLength(q.Shape, 3, v.Shape[3])
	y, statistics := like(shape, x.result), x.result(ir.WithLength(shape, 3, 2)...)
	x.add(op, []ir.View{y, statistics}, append([]ir.View{q, k, v}, optional...)...)
	op.Gradient = true
	gradients := []ir.View{like(q.Shape, x.result), like(k.Shape, x.result), like(v.Shape, x.result)}
	x.add(op, gradients, append([]ir.View{q, k, v, y, statistics, like(shape, x.floats)}, optional...)...)
}

func headsFirst(shape []int, dense func(...int) ir.View) ir.View { return dense(shape...) }

func timeFirst(shape []int, dense func(...int) ir.View) ir.View {
	return dense(shape[0], shape[2], shape[1], shape[3]).Permute([]int{0, 2, 1, 3})
}

// spoil writes NaNs to a dense cache from a position on, and numbers before that.
func (x *example) spoil(cache ir.View, from int) {
	for i := range x.inputs[cache.Value] {
		x.inputs[cache.Value][i] = x.random.Float64()
		if i/cache.Shape[3]%cache.Shape[2] >= from {
			x.inputs[cache.Value][i] = math.NaN()
		}
	}
}

func TestAnAttentionIsTheSameInBlocksOfEverySize(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		require.NoError(t, start(d))
		// A block is one query, some queries, all those of one or two key heads, or two batch elements.
		for _, most := range []int{1, 40, 80, 150, 450} {
			gpu.LimitScores(t, most)
			for variant := range 16 {
				x, like, keys := newExample(), headsFirst, 7-variant/12*3
				op := ir.Attention{Scale: 0.7, Causal: variant&1 != 0, Masked: variant&2 != 0}
				op.Stream = uint64(most) // so that the device does not find the program in its cache
				if variant&4 != 0 {
					like = timeFirst
				}
				q, k, v := like([]int{3, 6, 5, 3}, x.floats), like([]int{3, 3, keys, 3}, x.floats), like([]int{3, 3, keys, 4}, x.floats)
				var optional []ir.View
				if op.Masked {
					mask := x.external(ir.Float64, []int{3, 6, 5, keys}, func(int) float64 { return math.Log(max(x.random.Float64()-0.5, 0)) })
					optional = append(optional, mask)
				}
				if variant/4 == 2 {
					op.Appended, optional = 5, append(optional, x.integer(1))
					x.spoil(k, 6)
					x.spoil(v, 6)
				}
				if variant%3 > 0 {
					op.Dropout, optional = 0.3, append(optional, x.integer(variant))
				}
				x.attend(op, q, k, v, like, optional...)
				x.requireRight(t, x.runner(t, subject(t, d)), fmt.Sprintf("%+v in blocks of %d", op, most))
			}
		}
	})
}

func TestOneCapturedGraphServesEveryPositionOfACache(t *testing.T) {
	gputest.Need(t)
	b := offload.Behind(gputest.Open(t)).Backend()
	const positions = 70
	for _, count := range []int{1, 3} { // only the second has enough queries for a clean copy of the cache
		x := newExample()
		keys, values, at := x.returned(x.floats(2, 2, positions, 4)), x.returned(x.floats(2, 2, positions, 4)), x.integer(0)
		x.add(ir.CopyAt{}, []ir.View{keys}, x.floats(2, 2, count, 4), at)
		x.add(ir.CopyAt{}, []ir.View{values}, x.floats(2, 2, count, 4), at)
		x.attend(ir.Attention{Scale: 0.5, Causal: true, Appended: count}, x.floats(2, 4, count, 4), keys, values, headsFirst, at)
		r := x.runner(t, b)
		for i, position := range []int{5, 6, 0, 40, -1, positions - count, positions - count + 1, 1 << 32, 2} {
			x.inputs[at.Value][0] = float64(position)
			x.spoil(keys, position)
			x.spoil(values, position)
			if position >= 0 && position+count <= positions {
				x.requireRight(t, r, fmt.Sprint(count, " at ", position))
			} else {
				require.ErrorContains(t, x.run(r), fmt.Sprintf("At must be from 0 to %d, for a cache of 70 positions", positions-count))
				require.Equal(t, backendtest.Encode(ir.Float64, x.inputs[keys.Value]), r.Memory[keys.Value].Bytes)
			}
			require.True(t, i < 2 || gpu.IsReplaying(r))
		}
	}
}

func TestAPositionOutOfRangeTouchesNoOtherMemory(t *testing.T) {
	gputest.NeedControl(t)
	t.Setenv("TIDY_CUDA_REPLAY", "0") // so that each buffer lies apart
	b := subject(t, gputest.Open(t))
	for _, position := range []int{-1, 7, math.MaxInt32, math.MinInt32} {
		for _, count := range []int{1, 3} {
			x := newExample()
			op := ir.Attention{Scale: 1, Causal: true, Appended: count}
			x.attend(op, x.floats(1, 1, count, 2), x.floats(1, 1, 7, 2), x.floats(1, 1, 7, 2), headsFirst, x.integer(position))
			require.NoError(t, x.run(x.runner(t, b)))
		}
	}
}

func TestAScatterAddsRunsOfEveryLength(t *testing.T) {
	gputest.Need(t)
	b := subject(t, gputest.Open(t))
	for _, picks := range []int{1, 2, 4, 5, 16, 17, 31, 32, 33, 64, 65, 257, 1024, 1500} {
		for _, rate := range []float64{0, 0.5, 2, 20} { // at which the chance of a row falls
			x := newExample()
			indices := x.external(ir.Int32, []int{picks}, func(int) float64 { return 8 - min(math.Floor(x.random.ExpFloat64()*rate), 8) })
			x.add(ir.Scatter{}, []ir.View{x.result(2, 9, 2)}, x.floats(2, picks, 2), indices)
			x.add(ir.Scatter{Accumulate: true}, []ir.View{x.returned(x.floats(1, 11, 3))}, x.floats(1, picks, 3), indices)
			x.requireRight(t, x.runner(t, b), fmt.Sprint(picks, rate))
		}
	}
}

func TestARowWithNoWeightHasNoGradientWhateverItsLogits(t *testing.T) {
	gputest.Need(t)
	x := newExample()
	of := func(numbers ...float64) ir.View {
		return x.external(ir.Float64, []int{len(numbers)}, func(i int) float64 { return numbers[i] })
	}
	dx := x.result(1, 2)
	in := []ir.View{x.floats(1, 2), x.floats(3, 2), of(-1), of(0, 1, 2), of(math.NaN()), of(0), of(0)}
	x.add(ir.LinearCrossEntropy{ToX: true}, []ir.View{dx, x.Temp(ir.Float64, []int{1, 2})}, in...)
	r := x.runner(t, subject(t, gputest.Open(t)))
	require.NoError(t, x.run(r))
	require.Equal(t, []float64{0, 0}, kernel.Elements[float64](r.Memory[r.Plan().Results[0]].Bytes))
}

// updatesInTurn returns a program in which the device and the host take turns at one sum, if the sizes are shrunk.
// It also returns an input as it is.
func updatesInTurn() (x *example, sum ir.View) {
	x = newExample()
	sum = x.returned(x.floats(1, 2, 3))
	x.returned(x.floats(4))
	for _, terms := range []int{4, 800, 800, 4, 800, 4} {
		x.add(ir.Product{Accumulate: true}, []ir.View{sum}, x.floats(1, 2, terms), x.floats(1, terms, 3))
		if len(x.Instrs) == 4 {
			x.add(ir.Product{}, []ir.View{x.result(1, 2, 800)}, sum, x.floats(1, 3, 800))
		}
	}
	return x, sum
}

func TestAStepOnTheHostSeesWhatTheDeviceHasAddedToAnExternalValue(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	require.NoError(t, start(d))
	gpu.Shrink(t)
	t.Run("of the host", func(t *testing.T) {
		b := subject(t, d)
		b.fallbacks = new(int)
		x, _ := updatesInTurn()
		x.requireRight(t, x.runner(t, b), "")
		require.Equal(t, 4, *b.fallbacks)
	})
	t.Run("of the device", func(t *testing.T) {
		x, sum := updatesInTurn()
		r := x.runner(t, offload.Behind(d).Backend(), sum.Value)
		r.Memory[sum.Value].Address = addressOf(t, upload(t, d, x.inputs[sum.Value]))
		x.requireRight(t, r, "")
		require.Len(t, r.FallbackSteps(), 4)
	})
}

func TestACommitMayNeedScratchAndReadAnInputOfTheHost(t *testing.T) {
	gputest.Need(t)
	d, x := gputest.Open(t), newExample()
	table, terms := x.floats(1, 2, 1), x.result(1, 70, 1)
	x.add(ir.Copy{}, []ir.View{terms}, x.external(ir.Float64, terms.Shape, func(i int) float64 { return float64(i) }))
	indices := x.returned(x.external(ir.Int64, []int{70}, func(i int) float64 { return float64(i % 2) }))
	commit := []ir.Instr{x.NewInstr(ir.Scatter{Accumulate: true}, []ir.View{table}, terms, indices)}
	e, err := offload.Behind(d).Backend().Compile(backend.Job{Program: &x.Program, Resident: []ir.ID{table.Value}, Commit: commit, Once: true})
	require.NoError(t, err)
	sums, r := upload(t, d, []float64{0.5, 0.25}), backend.NewRunner(e, backend.NoHooks{})
	defer r.Release()
	r.Memory[table.Value].Address = addressOf(t, sums)
	require.NoError(t, x.run(r))
	got, err := cuda.Download(sums)
	require.NoError(t, err)
	defer tidy.Dispose(got)
	require.Equal(t, []float64{34*35 + 0.5, 35*35 + 0.25}, got.Data())
}

// upload returns a tensor of d that lasts until the test ends.
func upload(t *testing.T, d *cuda.Device, numbers []float64) tensor.Tensor {
	resident, err := d.Upload(tensor.New(tensor.WithBacking(slices.Clone(numbers))))
	require.NoError(t, err)
	t.Cleanup(func() { tidy.Dispose(resident) })
	return resident
}

func addressOf(t *testing.T, resident tensor.Tensor) uint64 {
	address, err := resident.(*cuda.Tensor).Pointer()
	require.NoError(t, err)
	return uint64(address)
}
