package cuda_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/internal/gputest"
	"github.com/tensortidy/tensortidy/internal/nvidia/testdriver"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func made(t tensor.Tensor, err error) tensor.Tensor {
	if err != nil {
		panic(err)
	}
	return t
}

func failure(_ tensor.Tensor, err error) error { return err }

func upload(d *cuda.Device, dt tensor.Dtype, shape []int, values ...float64) tensor.Tensor {
	host := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
	for i, x := range values {
		if dt == tensor.Float32 {
			host.Set(i, float32(x))
		} else {
			host.Set(i, x)
		}
	}
	return made(d.Upload(host))
}

func holds(t *testing.T, got tensor.Tensor, shape []int, want ...float64) {
	t.Helper()
	host, err := cuda.Download(got)
	require.NoError(t, err)
	require.Equal(t, shape, append([]int{}, host.Shape()...))
	for i, x := range want {
		require.InDelta(t, x, host.Get(i), 1e-6*(1+math.Abs(x)), i)
	}
}

func TestTheOtherUnaryOperationsReductionsAndProducts(t *testing.T) {
	gputest.EveryWay(t, func(t *testing.T, d *cuda.Device) {
		for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64} {
			values, shape := []float64{0.25, 1, 2, 8, 27, 100}, []int{2, 3}
			x := upload(d, dt, shape, values...)
			for _, c := range []struct {
				op    func(tensor.Tensor, ...tensor.FuncOpt) (tensor.Tensor, error)
				plain func(float64) float64
			}{
				{tensor.Log, math.Log}, {tensor.Log2, math.Log2}, {tensor.Log10, math.Log10}, {tensor.Cbrt, math.Cbrt},
				{tensor.Inv, func(x float64) float64 { return 1 / x }}, {tensor.InvSqrt, func(x float64) float64 { return math.Pow(x, -0.5) }},
				{tensor.Square, func(x float64) float64 { return x * x }}, {tensor.Cube, func(x float64) float64 { return x * x * x }},
			} {
				var want, added []float64
				for _, v := range values {
					want, added = append(want, c.plain(v)), append(added, v+c.plain(v))
				}
				holds(t, made(c.op(x)), shape, want...)
				own := x.Clone().(tensor.Tensor)
				require.Same(t, own, made(c.op(own, tensor.UseUnsafe())))
				holds(t, own, shape, want...)
				holds(t, made(c.op(x, tensor.WithIncr(x.Clone().(tensor.Tensor)))), shape, added...)
			}
			signed := upload(d, dt, []int{3}, -8, 0, 3)
			holds(t, made(tensor.Abs(signed)), []int{3}, 8, 0, 3)
			holds(t, made(tensor.Sign(signed)), []int{3}, -1, 0, 1)
			holds(t, made(tensor.Cbrt(signed)), []int{3}, -2, 0)
			bounds := upload(d, dt, []int{2}, -1, 2)
			low, _ := bounds.At(0)
			high, _ := bounds.At(1)
			holds(t, made(tensor.Clamp(signed, low, high)), []int{3}, -1, 0, 2)

			holds(t, made(tensor.Sum(x)), []int{}, 138.25)
			holds(t, made(tensor.Sum(x, 0)), []int{3}, 8.25, 28, 102)
			holds(t, made(x.(*cuda.Tensor).Max(1)), []int{2}, 2, 100)
			logs := upload(d, dt, []int{2, 2}, 0, math.Log(3), 1000, 1000)
			y := made(tensor.SoftMax(logs, -1))
			holds(t, y, []int{2, 2}, 0.25, 0.75, 0.5, 0.5)
			holds(t, made(tensor.LogSoftMax(logs, 1)), []int{2, 2}, math.Log(0.25), math.Log(0.75), -math.Ln2, -math.Ln2)
			holds(t, made(tensor.SoftMaxB(y, upload(d, dt, []int{2, 2}, 1, 0, 0, 1), 1)), []int{2, 2}, 0.1875, -0.1875, -0.25, 0.25)
			holds(t, made(cuda.MatMul(x, upload(d, dt, []int{3, 1}, 4, 2, 1))), []int{2, 1}, 5, 186)
		}
	})
}

func TestSumsOfMillionsOfFloat32sAreAccurate(t *testing.T) {
	gputest.Need(t)
	const n = 4 << 20
	x := made(gputest.Open(t).Upload(tensor.New(tensor.WithShape(n, 3), tensor.WithBacking(slices.Repeat([]float32{0.6}, 3*n)))))
	holds(t, made(tensor.Sum(x)), []int{}, 0.6*3*n)
	holds(t, made(tensor.Sum(x, 0)), []int{3}, 0.6*n, 0.6*n, 0.6*n)
}

func TestMatMulOnTheHostIsTrackedAndLeavesItsOperands(t *testing.T) {
	testkit.Balanced(t)
	x := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float64{1, 2, 3, 4}))
	var y tensor.Tensor
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		y = made(cuda.MatMul(x, x))
		holds(t, y, []int{2, 2}, 7, 10, 15, 22)
		return nil
	}))
	require.True(t, tidy.Disposed(y))
	require.Equal(t, tensor.StdEng{}, x.Engine())
	require.ErrorIs(t, failure(cuda.MatMul(x, y)), tidy.ErrDisposed)
	require.ErrorContains(t, failure(cuda.MatMul(x, nil)), "takes dense tensors")
}

func TestBadOperandsOfThoseNameTheirCause(t *testing.T) {
	gputest.Need(t)
	d := gputest.Open(t)
	x, gone := upload(d, tensor.Float32, []int{2, 3}), upload(d, tensor.Float32, []int{3, 3})
	tidy.Dispose(gone)
	before := tidy.Memory().Buffers
	for want, err := range map[string]error{
		"cannot multiply a float32 of shape (2, 3) by": failure(cuda.MatMul(x, x)),
		"is on the host":     failure(cuda.MatMul(tensor.Ones(tensor.Float32, 2, 2), x)),
		"disposed":           failure(cuda.MatMul(x, gone)),
		"each once":          failure(tensor.Sum(x, 1, 1)),
		"no axis 2":          failure(tensor.SoftMax(x, 2)),
		"floats of one type": failure(tensor.Clamp(x, 0.0, 1.0)),
		"limit":              tidy.Do(func(*tidy.Scope) error { return failure(tensor.SoftMax(x, 1)) }, tidy.Limit(24)),
	} {
		require.ErrorContains(t, err, want)
	}
	require.Equal(t, before, tidy.Memory().Buffers)
	require.ErrorContains(t, failure(cuda.MatMul(x, upload(gputest.Open(t), tensor.Float32, []int{3, 3}))), "two Devices")
	require.ErrorContains(t, failure(tensor.Sum(made(d.New(tensor.Int, 2)))), "float32 or float64")
}

func TestOnlyNoDeviceOrAStubGivesTheHost(t *testing.T) {
	for code, want := range map[string]string{"100": "", "34": "", "802": "fabricmanager", "803": "different versions", "999": "CUDA error 999"} {
		t.Run(code, func(t *testing.T) {
			if !testdriver.Loaded() {
				t.Skip("only the test driver can show this")
			}
			testkit.PassesInChild(t, func() {
				d, err := cuda.Open()
				if want == "" {
					require.False(t, d.IsGPU())
					return
				}
				require.ErrorContains(t, err, want)
				require.NotErrorIs(t, err, cuda.ErrNoGPU)
			}, "TIDY_TEST_INIT="+code)
		})
	}
}

func TestAFailureToLoadTheKernelsNamesItsCause(t *testing.T) {
	gputest.NeedControl(t)
	for code, want := range map[string]string{"2": "out of memory", "221": "ptxjitcompiler", "222": "CUDA 12 or later"} {
		t.Setenv("TIDY_TEST_LOAD", code)
		_, err := cuda.Open()
		require.ErrorContains(t, err, want)
	}
	t.Setenv("TIDY_CUDA_REPLAY", "never")
	_, err := cuda.Open()
	require.ErrorContains(t, err, `TIDY_CUDA_REPLAY is "never"`)
}
