package cuda

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

func TestWithoutAGPUOpenGivesTheHostOrSaysWhatToInstall(t *testing.T) {
	defer driver.Use(driver.Use(nil))
	d := must(Open())
	require.Equal(t, "host", d.Name())
	x := must(d.Upload(ramp(tensor.Float32, 2, 3)))
	require.Equal(t, testkit.Bits(ramp(tensor.Float32, 2, 3)), bits(x))
	require.NoError(t, errors.Join(d.Sync(), d.Bind(d.Sync), d.Close()))
	err := errorOf(Open(RequireGPU()))
	require.ErrorIs(t, err, ErrNoGPU)
	require.ErrorContains(t, err, "-tags tidycuda")
}

func TestOpenChecksItsOptions(t *testing.T) {
	conform(t, func(r rig) {
		require.False(r, must(Open(ForceHost())).IsGPU())
		require.ErrorContains(r, errorOf(Open(Ordinal(99))), "Ordinal 99")
		require.ErrorContains(r, errorOf(Open(Ordinal(-1))), "negative")
		require.ErrorContains(r, errorOf(Open(MemoryFraction(math.NaN()))), "MemoryFraction")
		require.ErrorContains(r, errorOf(Open(ForceHost(), RequireGPU())), "contradict")
	})
}

func TestUploadDownloadFillCloneAndViews(t *testing.T) {
	conform(t, func(r rig) {
		d := r.open()
		for _, dt := range []tensor.Dtype{tensor.Uint8, tensor.Int16, tensor.Float32, tensor.Float64} {
			host := ramp(dt, 4, 5)
			x := must(d.Upload(host))
			clone := x.Clone().(tensor.Tensor)
			rows := must(x.Slice(tensor.S(1, 3)))
			materialised := rows.Materialize()
			require.Equal(r, bits(must(host.Slice(tensor.S(1, 3)))), bits(rows))
			require.NoError(r, rows.Memset(host.Get(19)))
			require.NoError(r, x.SetAt(host.Get(1), 3, 4))
			require.Equal(r, []any{host.Get(4), host.Get(19), host.Get(1)}, []any{must(x.At(0, 4)), must(x.At(2, 4)), must(x.At(3, 4))})
			require.Equal(r, testkit.Bits(host), bits(clone))
			require.Equal(r, host.Get(5), must(materialised.At(0, 0)))
			require.NoError(r, clone.Reshape(20))
			clone.Zero()
			tidy.Dispose(x)
			zeros := testkit.Bits(tensor.New(tensor.Of(dt), tensor.WithShape(20)))
			require.Equal(r, [2]string{zeros, zeros}, [2]string{bits(clone), bits(must(d.New(dt, 20)))})

			for _, odd := range []tensor.Tensor{must(host.SafeT()), must(host.Slice(nil, tensor.S(1, 3))), must(host.Slice(tensor.S(1), tensor.S(1)))} {
				require.Equal(r, testkit.Bits(odd), bits(must(d.Upload(odd))))
			}
		}
	})
}

func TestOperationsEqualTheHosts(t *testing.T) {
	type binaryFunc = func(a, b any, opts ...tensor.FuncOpt) (tensor.Tensor, error)
	type unaryFunc = func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error)
	conform(t, func(r rig) {
		d := r.open()
		for dt, ulp := range map[tensor.Dtype]float64{tensor.Float32: 1.0 / (1 << 23), tensor.Float64: 1.0 / (1 << 52)} {
			random := func() *tensor.Dense {
				return tensor.New(tensor.WithShape(3, 111), tensor.WithBacking(seeded.New(1).Normal(0, 3)(dt, 3, 111)))
			}
			a, b := random(), must(must(random().SafeT()).Materialize().Apply(map[tensor.Dtype]any{
				tensor.Float32: func(x float32) float32 { return x + 1 }, tensor.Float64: func(x float64) float64 { return x + 1 },
			}[dt])).(*tensor.Dense)
			require.NoError(r, b.Reshape(3, 111))
			zero, s := reflect.Zero(dt.Type).Interface(), a.Get(7)
			b.Set(0, zero)
			b.Set(1, reflect.ValueOf(math.Copysign(0, -1)).Convert(dt.Type).Interface())

			// Each form runs on host copies and on device copies.
			both := func(form func(x, y tensor.Tensor) (tensor.Tensor, error)) (want, got *tensor.Dense) {
				want = must(form(tidy.Track(a.Clone().(tensor.Tensor)), tidy.Track(b.Clone().(tensor.Tensor)))).(*tensor.Dense)
				got = must(tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) {
					result := must(form(must(d.Upload(a)), must(d.Upload(b))))
					require.IsType(r, new(Tensor), result)
					return Download(result)
				}))
				require.Zero(r, d.Usage().Allocated)
				return want, got
			}
			exact := func(name string, form func(x, y tensor.Tensor) (tensor.Tensor, error)) {
				want, got := both(form)
				require.Equal(r, testkit.Bits(want), testkit.Bits(got), name)
			}
			for name, op := range map[string]binaryFunc{"Add": tensor.Add, "Sub": tensor.Sub, "Mul": tensor.Mul, "Div": tensor.Div} {
				exact(name, func(x, y tensor.Tensor) (tensor.Tensor, error) { return op(x, y) })
				exact(name+" scalar", func(x, _ tensor.Tensor) (tensor.Tensor, error) { return op(x, s) })
				exact(name+" zero", func(x, _ tensor.Tensor) (tensor.Tensor, error) { return op(x, zero) })
				exact(name+" left", func(_, y tensor.Tensor) (tensor.Tensor, error) { return op(s, y) })
				exact(name+" element", func(x, y tensor.Tensor) (tensor.Tensor, error) { return op(x, must(y.Slice(tensor.S(1), tensor.S(5)))) })
				exact(name+" unsafe", func(x, y tensor.Tensor) (tensor.Tensor, error) { return x, errorOf(op(x, y, tensor.UseUnsafe())) })
				exact(name+" reuse", func(x, y tensor.Tensor) (tensor.Tensor, error) { return y, errorOf(op(x, y, tensor.WithReuse(y))) })
				exact(name+" incr", func(x, y tensor.Tensor) (tensor.Tensor, error) {
					// The product is exact, since the host may fuse it with the addition, as on arm64.
					return y, errorOf(op(x, reflect.ValueOf(0.25).Convert(dt.Type).Interface(), tensor.WithIncr(y)))
				})
			}
			_, quotient := both(func(_, y tensor.Tensor) (tensor.Tensor, error) {
				return tensor.Div(must(tensor.Sub(must(tensor.Mul(y, zero)), reflect.ValueOf(1).Convert(dt.Type).Interface())), y)
			})
			require.Equal(r, "-Inf +Inf", fmt.Sprint(quotient.Get(0), quotient.Get(1)), "-1 over 0 and over -0")
			exact("Neg", func(x, _ tensor.Tensor) (tensor.Tensor, error) { return tensor.Neg(x) })
			exact("Sqrt", func(x, _ tensor.Tensor) (tensor.Tensor, error) { return tensor.Sqrt(x) })
			for name, op := range map[string]unaryFunc{"Exp": tensor.Exp, "Tanh": tensor.Tanh} {
				want, got := both(func(x, _ tensor.Tensor) (tensor.Tensor, error) { return op(x) })
				require.InEpsilonSlice(r, want.Data(), got.Data(), 8*ulp, name)
			}
		}
	})
}

func TestEveryCallWorksOrNamesItsCause(t *testing.T) {
	conform(t, func(r rig) {
		d, host := r.open(), ramp(tensor.Float32, 2, 3)
		x := must(d.Upload(host))
		require.Equal(r, fmt.Sprintf("%v %.2f", host, host), fmt.Sprintf("%v %.2f", x, x))
		require.Equal(r, host.Data(), x.Data())
		require.True(r, x.Eq(host) && x.Eq(x.Clone()) && !x.Eq(ramp(tensor.Float64, 2, 3)) && !x.Eq(nil))
		require.Same(r, x, tensor.Materialize(x))
		var encoded, npy bytes.Buffer
		decoded, read := new(tensor.Dense), new(tensor.Dense)
		require.NoError(r, errors.Join(gob.NewEncoder(&encoded).Encode(x), gob.NewDecoder(&encoded).Decode(decoded), x.WriteNpy(&npy), read.ReadNpy(&npy)))
		require.True(r, host.Eq(decoded) && host.Eq(read))
		element := must(x.Slice(tensor.S(1), tensor.S(2)))
		require.Equal(r, []float32{7, 8, 9, 10, 11, 12}, must(tensor.Add(host, element)).Data(), "stock reads a scalar through Uintptr")

		long := must(d.Upload(ramp(tensor.Float32, 6)))
		for i, c := range []struct {
			err  error
			want string
		}{
			{errorOf(tensor.Add(x, host)), "on the host"},
			{errorOf(tensor.Add(tidy.Track(ramp(tensor.Float32, 2, 3)), x)), "one on a device"},
			{errorOf(tensor.Add(host, x)), "inaccessible"},
			{errorOf(tensor.Add(x, x, tensor.WithReuse(host))), "on the host"},
			{errorOf(tensor.Add(x, must(r.open().Upload(host)))), "two Devices"},
			{errorOf(tensor.Add(x, long)), "operands differ"},
			{errorOf(tensor.Add(x, 1.0)), "the value is a float64"},
			{errorOf(tensor.Neg(must(d.New(tensor.Int, 2)))), "float32 or float64"},
			{errorOf(tensor.Neg(must(long.Slice(tensor.S(0, 4))), tensor.WithReuse(must(long.Slice(tensor.S(1, 5)))))), "overwrite"},
			{errorOf(tensor.Pow(x, x)), "Pow does not run on the device"},
			{errorOf(x.Apply(nil)), "Apply does not run"},
			{x.T(), "T does not run"},
			{errorOf(x.Slice(nil, tensor.S(1))), "not contiguous"},
			{errorOf(x.Slice(tensor.S(7))), "cannot slice"},
			{errorOf(x.At(2, 0)), "not within shape"},
			{errorOf(x.At()), "not within shape"},
			{x.Reshape(5), "cannot reshape"},
			{x.GobDecode(nil), "Upload"},
			{errorOf(json.Marshal(x)), "no JSON form"},
			{tensor.Copy(host, x), "cuda.Tensor"},
			{errorOf(d.New(tensor.String, 2)), "not string"},
			{errorOf(d.New(tensor.Float32, -1)), "negative"},
			{errorOf(d.New(tensor.Float32, 1<<30, 1<<30, 1<<30)), "overflows"},
			{errorOf(d.New(tensor.Float32, 0)), "cannot be empty"},
			{errorOf(d.Upload(nil)), "want a host tensor"},
			{errorOf(d.Upload(x)), "want a host tensor"},
		} {
			require.ErrorContains(r, c.err, c.want, i)
		}
	})
}

func TestTensorOverridesEveryExportedMethod(t *testing.T) {
	for method := range reflect.TypeFor[*Tensor]().Methods() {
		file, _ := runtime.FuncForPC(method.Func.Pointer()).FileLine(method.Func.Pointer())
		require.NotEqual(t, "<autogenerated>", file, method.Name)
	}
}
