package gpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/backend/backendtest"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/offload"
)

// These tests check the accuracy of single instructions, at the ends of their ranges and on millions of terms.

// array is an operand, or with no bytes the type and shape of a result.
type array struct {
	typ   ir.Type
	shape []int
	bytes []byte
}

func arrayOf[T kernel.Number](t ir.Type, values []T, shape ...int) array {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	return array{t, shape, kernel.Bytes(values)}
}

// instruction returns a program of one instruction, and the memory of its operands.
func instruction(op ir.Op, in []array, out ...array) (*ir.Program, []backend.Memory) {
	p := &ir.Program{Instrs: []ir.Instr{{Op: op}}}
	var memory []backend.Memory
	for _, a := range in {
		v := p.Temp(a.typ, a.shape)
		p.Values[v.Value].External = true
		p.Instrs[0].In, memory = append(p.Instrs[0].In, v), append(memory, backend.Memory{Bytes: a.bytes})
	}
	for _, a := range out {
		v := p.Temp(a.typ, a.shape)
		p.Instrs[0].Out, p.Results = append(p.Instrs[0].Out, v), append(p.Results, v.Value)
	}
	p.Instrs[0] = p.NewInstr(op, p.Instrs[0].Out, p.Instrs[0].In...)
	return p, memory
}

// takeResults copies some results, and disposes them.
func takeResults(memory []backend.Memory, ids []ir.ID) (results [][]byte) {
	for _, id := range ids {
		results = append(results, slices.Clone(memory[id].Bytes))
		memory[id].Buffer.Dispose()
	}
	return results
}

// once returns the results of an instruction on the GPU.
func once(t *testing.T, d *cuda.Device, op ir.Op, in []array, out ...array) [][]byte {
	p, inputs := instruction(op, in, out...)
	c, err := offload.Behind(d).Backend().Compile(backend.Job{Program: p, Download: p.Results, Once: true})
	require.NoError(t, err)
	r := backend.NewRunner(c, backend.NoHooks{})
	copy(r.Memory, inputs)
	require.NoError(t, r.Run())
	return takeResults(r.Memory, c.Plan().Results)
}

func converted[To, From kernel.Number](from []From) []To {
	to := make([]To, len(from))
	for i, x := range from {
		to[i] = To(x)
	}
	return to
}

func TestEveryConversionIsAsOnTheHostOutOfRangeToo(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	floats := []float64{math.NaN()}
	for _, x := range []float64{
		0, 1e-310, 1e-40, 0.99, 1.5, 1<<24 + 1, 1<<31 - 128, 1<<31 - 1, 1<<31 - 0.5, 1 << 31, 1<<31 + 0.5, 1<<31 + 1, 3e9, 1<<32 + 5,
		1<<63 - 1<<39, 1<<63 - 1024, 1 << 63, 1<<63 + 2048, 1 << 64, 1e30, math.MaxFloat32, 1e39, math.MaxFloat64, math.Inf(1),
	} {
		floats = append(floats, x, -x)
	}
	integers := []int64{math.MinInt64}
	for _, n := range []int64{0, 1, 256, 1<<24 + 1, 1<<31 - 1, 1 << 31, 3e9, 1 << 32, 1<<53 + 1, 1<<60 + 1<<36 + 1, math.MaxInt64} {
		integers = append(integers, n, -n)
	}
	for _, from := range []array{
		arrayOf(ir.Float32, converted[float32](floats)), arrayOf(ir.Float64, floats),
		arrayOf(ir.Int32, converted[int32](integers)), arrayOf(ir.Int64, integers),
	} {
		for _, to := range []ir.Type{ir.Float32, ir.Float64, ir.Int32, ir.Int64, ir.Bool} {
			in, out := []array{from}, array{typ: to, shape: from.shape}
			p, inputs := instruction(ir.Convert{}, in, out)
			memory, planned, err := backendtest.Execute(onHost, p, inputs)
			require.NoError(t, err)
			want, got := takeResults(memory, planned.Results)[0], once(t, d, ir.Convert{}, in, out)[0]
			assert.Equal(t, printed(to, want), printed(to, got), "from %v to %v", from.typ, to)
		}
	}
}

// printed tells any two arrays apart, unless they differ only in the bits of a NaN.
func printed(t ir.Type, raw []byte) string {
	switch t {
	case ir.Float32:
		return fmt.Sprint(kernel.Elements[float32](raw))
	case ir.Float64:
		return fmt.Sprint(kernel.Elements[float64](raw))
	case ir.Int32:
		return fmt.Sprint(kernel.Elements[int32](raw))
	case ir.Int64:
		return fmt.Sprint(kernel.Elements[int64](raw))
	}
	return fmt.Sprintf("%d", raw)
}

// These are NVIDIA's routines, so this tests the translation of their rare paths as much as it does them.
func TestFloat32FunctionsAreWithinFourULPsOnEveryRange(t *testing.T) {
	gputest.Need(t)
	d, r := gputest.Open(t), rand.New(rand.NewPCG(1, 8))
	x := []float32{0, 1, -1, float32(math.Inf(1)), float32(math.Inf(-1)), -105, -700, 88.5, 95}
	for range 2000 {
		x = append(x, math.Float32frombits(r.Uint32()), float32(r.NormFloat64()*20), float32(r.NormFloat64()))
	}
	y := slices.Clone(x)
	slices.Reverse(y)
	unary := func(f func(float64) float64) func(x, _ float64) float64 {
		return func(x, _ float64) float64 { return f(x) }
	}
	for f, plain := range map[ir.Func]func(x, y float64) float64{
		ir.Exp: unary(math.Exp), ir.Expm1: unary(math.Expm1), ir.Log: unary(math.Log), ir.Log2: unary(math.Log2), ir.Log10: unary(math.Log10),
		ir.Log1p: unary(math.Log1p), ir.Sin: unary(math.Sin), ir.Cos: unary(math.Cos), ir.Tanh: unary(math.Tanh), ir.Pow: math.Pow,
		ir.Sigmoid:  unary(func(x float64) float64 { return 1 / (1 + math.Exp(-x)) }),
		ir.Softplus: unary(func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }),
	} {
		in := []array{arrayOf(ir.Float32, x), arrayOf(ir.Float32, y)}
		for i, got := range kernel.Elements[float32](once(t, d, ir.Map{Expr: backendtest.Applying(f)}, in[:f.Arity()], in[0])[0]) {
			want := float64(float32(plain(float64(x[i]), float64(y[i]))))
			const ulp, leastNormal = 0x1p-23, 0x1p-126
			if fmt.Sprint(float64(got)) != fmt.Sprint(want) && !(math.Abs(float64(got)-want) <= max(4*ulp*math.Abs(want), leastNormal)) {
				t.Errorf("function %v of %v and %v gave %v, want %v", f, x[i], y[i], got, want)
				break
			}
		}
	}
}

func TestFloat64SinesOfHugeAnglesAreRight(t *testing.T) {
	gputest.Need(t)
	x := arrayOf(ir.Float64, []float64{1e22, 0x1p1023})
	got := once(t, gputest.Open(t), ir.Map{Expr: backendtest.Applying(ir.Sin)}, []array{x}, x)[0]
	require.InEpsilonSlice(t, []float64{-0.8522008497671888, 0.563127779850884}, kernel.Elements[float64](got), 1e-15)
}

func TestANaNWinsAMaxOrAMinWhereverItIs(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	var itself ir.Expr
	itself.Results = []ir.Ref{itself.Input(0)}
	for _, n := range []int{5, 200} { // in one pass, and in two
		rows := slices.Repeat([]float64{1}, n*n)
		for i := range n {
			rows[i*n+i] = math.NaN()
		}
		nans := slices.Repeat([]float64{math.NaN()}, n)
		for _, c := range []struct{ in, want array }{
			{arrayOf(ir.Float32, converted[float32](rows), n, n), arrayOf(ir.Float32, converted[float32](nans), n, 1)},
			{arrayOf(ir.Float64, rows, n, n), arrayOf(ir.Float64, nans, n, 1)},
		} {
			for _, fold := range []ir.Fold{ir.MaxFirst, ir.MaxLast, ir.MinFirst, ir.MinLast} {
				got := once(t, d, ir.Reduce{Expr: itself, Fold: fold}, []array{c.in}, c.want)[0]
				require.Equal(t, printed(c.want.typ, c.want.bytes), printed(c.want.typ, got), "fold %v", fold)
			}
		}
	}
}

// filled returns float32s that are all x. Equal terms are the hardest to add, since their rounding errors do not cancel.
func filled(x float32, shape ...int) array {
	return arrayOf(ir.Float32, slices.Repeat([]float32{x}, ir.Size(shape)), shape...)
}

func shaped(shape ...int) array { return array{typ: ir.Float32, shape: shape} }

func requireAllNear(t *testing.T, want float64, raw []byte, tolerance float64) {
	t.Helper()
	got := kernel.Elements[float32](raw)
	require.InDelta(t, want, slices.Min(got), tolerance)
	require.InDelta(t, want, slices.Max(got), tolerance)
}

func TestSumsOfMillionsOfFloat32sAreAccurate(t *testing.T) {
	const n = 3 << 20
	var itself ir.Expr
	itself.Results = []ir.Ref{itself.Input(0)}
	sum := ir.Reduce{Expr: itself, Fold: ir.Sum}
	window := ir.Window{Size: [2]int{1024, n / 1024}, Stride: [2]int{1, 1}, Dilation: [2]int{1, 1}, Places: [2]int{1, 1}}
	gputest.Need(t)
	d := gputest.Open(t)
	for _, c := range []struct {
		name string
		op   ir.Op
		in   []array
		out  array
		want float64
	}{
		{"along axis 0", sum, []array{filled(0.6, n/3, 3)}, shaped(1, 3), 0.6 * n / 3},
		{"along the last axis", sum, []array{filled(0.6, 3, n/3)}, shaped(3, 1), 0.6 * n / 3},
		{"along the outer axes", sum, []array{filled(0.6, 1024, 3, n/3072)}, shaped(1, 3, 1), 0.6 * n / 3},
		{"a softmax", ir.SoftMax{}, []array{filled(0.6, 1, n, 1)}, shaped(1, n, 1), 1.0 / n},
		{"a log-softmax's gradient", ir.SoftMax{Log: true, Gradient: true}, []array{filled(0, 1, n, 1), filled(0.6, 1, n, 1)}, shaped(1, n, 1), 0.6 - 0.6*n},
		{"a mean pool", ir.MeanPool{Window: window}, []array{filled(0.6, 1, 1, 1024, n/1024)}, shaped(1, 1, 1, 1), 0.6},
		{"the gradient of a row that is picked often", ir.Scatter{}, []array{filled(0.6, 1, n, 1), arrayOf(ir.Int32, make([]int32, n))}, shaped(1, 1, 1), 0.6 * n},
	} {
		t.Run(c.name, func(t *testing.T) {
			requireAllNear(t, c.want, once(t, d, c.op, c.in, c.out)[0], 1e-6*math.Abs(c.want))
		})
	}
}
