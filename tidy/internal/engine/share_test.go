package engine_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/cpu/team"
	"github.com/tensortidy/tensortidy/internal/pages"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
)

// sharedOperations take two matrices of one shape. Stock gets each of them right.
var sharedOperations = map[string]func(x, y *tensor.Dense) (tensor.Tensor, error){
	"Add":             func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.Add(y) },
	"Add in place":    func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.Add(y, tensor.UseUnsafe()) },
	"Sub with Incr":   func(x, y *tensor.Dense) (tensor.Tensor, error) { return tensor.Sub(x, x.Get(1), tensor.WithIncr(y)) },
	"Sub from number": func(x, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Sub(x.Get(1), x) },
	"Sqrt":            func(x, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Sqrt(x) },
	"Gt":              func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.Gt(y) },
	"Sum of rows":     func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Sum(1) },
	"Sum of columns":  func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Sum(0) },
	"Sum of all":      func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Sum() },
	"Max of rows":     func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Max(1) },
	"Min of columns":  func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Min(0) },
	"Argmax of rows":  func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Argmax(1) },
	"Argmin, columns": func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Argmin(0) },
	"SoftMax":         func(x, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.SoftMax(x, 1) },
	"Clone":           func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Clone().(tensor.Tensor), nil },
	"T":               func(x, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.T(x) },
	"Transpose":       func(x, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Transpose(x) },
	"Repeat":          func(x, _ *tensor.Dense) (tensor.Tensor, error) { return x.Repeat(0, 2) },
	"Concat":          func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.Concat(1, y) },
	"Stack":           func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.Stack(0, y) },
	"MatMul":          func(x, y *tensor.Dense) (tensor.Tensor, error) { return x.MatMul(get(tensor.Transpose(y))) },
}

func shareSmallWork(t *testing.T) {
	grain, threads := team.Grain, runtime.GOMAXPROCS(0)
	t.Cleanup(func() {
		team.Grain = grain
		runtime.GOMAXPROCS(threads)
	})
	team.Grain = 20
}

func randomMatrix(r *rand.Rand, dt tensor.Dtype, rows, cols int) *tensor.Dense {
	d := tensor.New(tensor.Of(dt), tensor.WithShape(rows, cols))
	for i := range d.Size() {
		d.Set(i, number(dt, r.Float64()))
	}
	return d
}

// dirtyThePool leaves NaNs in the idle buffers that the next results of so many float32s get.
func dirtyThePool(elements int) {
	must(tidy.Do(func(*tidy.Scope) error {
		for range 3 {
			must(tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(elements)).Memset(float32(math.NaN())))
		}
		return nil
	}))
}

func requireStocksBits(t *testing.T, name string, x, y *tensor.Dense) {
	t.Helper()
	run := sharedOperations[name]
	want := get(run(x.Clone().(*tensor.Dense), y.Clone().(*tensor.Dense))).(*tensor.Dense)
	must(tidy.Do(func(*tidy.Scope) error {
		got := get(run(trackedCopy(x), trackedCopy(y))).(*tensor.Dense)
		require.Equal(t, want.Shape(), got.Shape(), name)
		require.True(t, bytes.Equal(want.Raw, got.Raw), "%s of %v %v", name, x.Dtype(), x.Shape())
		return nil
	}))
}

func TestSharedOperationsHaveStocksBitsOnAnyNumberOfThreads(t *testing.T) {
	shareSmallWork(t)
	r := rand.New(rand.NewPCG(1, 2))
	for _, threads := range []int{1, 2, 5} {
		runtime.GOMAXPROCS(threads)
		for trial := range 8 {
			dt, rows, cols := dtypes[trial%2], 2+r.IntN(60), 2+r.IntN(130)
			x, y := randomMatrix(r, dt, rows, cols), randomMatrix(r, dt, rows, cols)
			for name := range sharedOperations {
				requireStocksBits(t, name, x, y)
			}
		}
	}
}

func TestLargeResultsOverwriteAllOfADirtyBuffer(t *testing.T) {
	const side = 301
	r := rand.New(rand.NewPCG(1, 3))
	x, y := randomMatrix(r, tensor.Float32, side, side), randomMatrix(r, tensor.Float32, side, side)
	for name := range sharedOperations {
		dirtyThePool(side * side)
		requireStocksBits(t, name, x, y)
	}
	dirtyThePool(side * side)
	requireStocksBits(t, "MatMul", tensor.I(tensor.Float32, side, side, 0), y) // which is sparse, and so is left to Gonum
}

func TestALargeNewTensorWithOurEngineIsZero(t *testing.T) {
	const elements = 1 << 16
	ours := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(2)).Engine()
	dirtyThePool(elements)
	d := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(elements), tensor.WithEngine(ours))
	require.Equal(t, len(d.Raw), bytes.Count(d.Raw, []byte{0}))
}

func TestALargeCloneOfAViewOverwritesAllOfADirtyBuffer(t *testing.T) {
	const side = 301
	x := randomMatrix(rand.New(rand.NewPCG(1, 4)), tensor.Float32, side, side)
	for name, viewOf := range map[string]func(*tensor.Dense) tensor.Tensor{
		"with gaps":  func(d *tensor.Dense) tensor.Tensor { return get(d.Slice(nil, tensor.S(1, side))) },
		"transposed": func(d *tensor.Dense) tensor.Tensor { must(d.T()); return d },
	} {
		view := viewOf(trackedCopy(x)).(*tensor.Dense)
		dirtyThePool(view.DataSize())
		require.True(t, bytes.Equal(view.Raw, view.Clone().(*tensor.Dense).Raw), name)
	}
}

func TestASharedOperationReportsADisposedOperandInACheckedScope(t *testing.T) {
	shareSmallWork(t)
	for _, name := range []string{"Add", "Sum of rows", "Argmax of rows", "SoftMax", "Repeat"} {
		err := tidy.Do(func(*tidy.Scope) error {
			x := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(50, 100))
			view := x.ShallowClone()
			tidy.Dispose(x)
			_, err := sharedOperations[name](view, view)
			return err
		}, tidy.Checked())
		require.ErrorIs(t, err, tidy.ErrDisposed, name)
	}
}

func TestAFaultInASharedOperationPanicsInACheckedScopesGoroutine(t *testing.T) {
	shareSmallWork(t)
	runtime.GOMAXPROCS(2)
	const half = 1 << 16
	memory := pages.New(2 * half)
	if pages.Protect(memory[half:]) != nil { // which is the helper's share
		t.Skip("this system cannot protect pages")
	}
	defer func() { require.NoError(t, pages.Unprotect(memory[half:])) }()
	x := engine.Over(tensor.Float32, []int{half / 128, 64}, memory, engine.Tracked)
	for _, name := range []string{"Add", "Sum of rows", "Argmax of rows", "Concat"} {
		func() {
			defer func() { require.Implements(t, (*interface{ Addr() uintptr })(nil), recover(), name) }()
			must(tidy.Do(func(*tidy.Scope) error {
				_, err := sharedOperations[name](x, x)
				return err
			}, tidy.Checked()))
		}()
	}
}
