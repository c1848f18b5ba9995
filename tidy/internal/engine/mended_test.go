package engine_test

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
)

func get[T any](v T, err error) T {
	must(err)
	return v
}

// each calls visit with every index of a shape, in row-major order.
func each(shape []int, visit func(index []int)) {
	for position := range tensor.Shape(shape).TotalSize() {
		index := make([]int, len(shape))
		for axis, length := range slices.Backward(shape) {
			index[axis], position = position%length, position/length
		}
		visit(index)
	}
}

// filled sets every element of a tracked tensor to a function of its index.
func filled(d *tensor.Dense, f func([]int) float64) *tensor.Dense {
	each(d.Shape(), func(i []int) { must(d.SetAt(reflect.ValueOf(f(i)).Convert(d.Dtype().Type).Interface(), i...)) })
	return tidy.Track(d)
}

// inEveryLayout returns tensors that hold the same elements.
func inEveryLayout(dt tensor.Dtype, shape []int, f func([]int) float64) map[string]*tensor.Dense {
	blank := func(shape ...int) *tensor.Dense {
		d := tensor.New(tensor.Of(dt), tensor.WithShape(shape...))
		return filled(d, func([]int) float64 { return 77 })
	}
	all := map[string]*tensor.Dense{"plain": blank(shape...)}
	if !slices.Contains(shape, 1) {
		cuts := append(make([]tensor.Slice, len(shape)), tensor.S(1))
		all["with gaps"] = get(blank(append(slices.Clone(shape), 3)...).Slice(cuts...)).(*tensor.Dense)
		all["a clone with gaps"] = all["with gaps"].Clone().(*tensor.Dense)
	}
	if len(shape) > 1 && !slices.Contains(shape, 1) {
		reversed := slices.Clone(shape)
		slices.Reverse(reversed)
		all["transposed"] = blank(reversed...)
		must(all["transposed"].T())
		reversed[len(shape)-1] += 2
		longer := blank(reversed...)
		must(longer.T())
		all["a slice of a transposed tensor"] = get(longer.Slice(tensor.S(1, 1+shape[0]))).(*tensor.Dense)
	}
	for _, d := range all {
		filled(d, f)
	}
	return all
}

func holds(t *testing.T, got tensor.Tensor, shape []int, f func([]int) float64, about ...any) {
	t.Helper()
	require.Equal(t, shape, append([]int{}, got.Shape()...), about)
	each(shape, func(i []int) {
		x := reflect.ValueOf(get(got.At(i...))).Convert(reflect.TypeFor[float64]()).Float()
		want := f(i)
		require.True(t, x == want || math.IsNaN(x) && math.IsNaN(want) || math.Abs(x-want) <= 1e-5*math.Abs(want)+1e-30, "%v at %v: got %v, want %v", about, i, x, want)
	})
}

func at(index []int, axis, k int) []int { return slices.Replace(slices.Clone(index), axis, axis+1, k) }

func scrambled(i []int) (x float64) {
	for axis, k := range i {
		x = math.Mod(x*7+float64((k+1)*(axis+3)), 23)
	}
	return x
}

func TestOperationsAlongAnAxisAreRightOnEveryAxisAndLayout(t *testing.T) {
	testkit.Balanced(t)
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Float64, tensor.Int} {
		for _, shape := range [][]int{{5}, {2, 3}, {3, 2, 4}, {1, 2, 3, 2}, {2, 3, 4, 2}, {2, 2, 3, 2, 2}} {
			require.NoError(t, tidy.Do(func(*tidy.Scope) error {
				for layout, x := range inEveryLayout(dt, shape, scrambled) {
					for axis := range shape {
						checkAxis(t, x, axis, fmt.Sprint(dt, shape, layout, " axis ", axis))
					}
				}
				return nil
			}))
		}
	}
}

func checkAxis(t *testing.T, x *tensor.Dense, axis int, about string) {
	shape := []int(x.Shape())
	line := func(index []int) (xs []float64) {
		for k := range shape[axis] {
			xs = append(xs, scrambled(at(index, axis, k)))
		}
		return xs
	}
	sum := func(xs []float64) (sum float64) {
		for _, x := range xs {
			sum += x
		}
		return sum
	}
	reduces := func(name string, got tensor.Tensor, fold func([]float64) float64) {
		holds(t, got, slices.Delete(slices.Clone(shape), axis, axis+1), func(i []int) float64 { return fold(line(slices.Insert(i, axis, 0))) }, name, about)
	}
	if len(shape) > 1 {
		reduces("Sum", get(x.Sum(axis)), sum)
		reduces("Max", get(x.Max(axis)), slices.Max)
		reduces("Min", get(x.Min(axis)), slices.Min)
		reduces("Argmax", get(x.Argmax(axis)), func(xs []float64) float64 { return float64(slices.Index(xs, slices.Max(xs))) })
		reduces("Argmin", get(x.Argmin(axis)), func(xs []float64) float64 { return float64(slices.Index(xs, slices.Min(xs))) })
		if x.Dtype() == tensor.Int {
			reduces("Reduce", get(x.Reduce(func(a, b int) int { return a + b }, axis, 0)), sum)
		}
	}
	holds(t, get(tensor.Repeat(x, axis, 2)), at(shape, axis, 2*shape[axis]), func(i []int) float64 { return scrambled(at(i, axis, i[axis]/2)) }, "Repeat", about)

	positions := []int{shape[axis] - 1, 0, shape[axis] - 1}
	indices := tensor.New(tensor.WithBacking(positions))
	picked := get(tensor.ByIndices(x, indices, axis))
	holds(t, picked, at(shape, axis, 3), func(i []int) float64 { return scrambled(at(i, axis, positions[i[axis]])) }, "ByIndices", about)
	holds(t, get(tensor.ByIndicesB(x, picked, indices, axis)), shape, func(i []int) (sum float64) {
		for _, position := range positions {
			if position == i[axis] {
				sum += scrambled(i)
			}
		}
		return sum
	}, "ByIndicesB", about)
	_, err := tensor.ByIndices(x, tensor.New(tensor.WithBacking([]int{0, shape[axis]})), axis)
	require.ErrorContains(t, err, "outside an axis of length", about)

	if x.Dtype() != tensor.Int {
		holds(t, get(tensor.SoftMax(x, axis)), shape, func(i []int) (sum float64) {
			for _, other := range line(i) {
				sum += math.Exp(other - scrambled(i))
			}
			return 1 / sum
		}, "SoftMax", about)
	}
}

func TestSoftMaxDoesNotOverflowOnAnyRow(t *testing.T) {
	x := tidy.Track(tensor.New(tensor.WithShape(3, 2), tensor.WithBacking([]float32{120, 119, 0, 1, 500, 0})))
	low := 1 / (1 + math.E)
	holds(t, get(tensor.SoftMax(x, 1)), []int{3, 2}, func(i []int) float64 { return [][]float64{{1 - low, low}, {low, 1 - low}, {1, 0}}[i[0]][i[1]] })
	holds(t, get(tensor.LogSoftMax(x, 1)), []int{3, 2}, func(i []int) float64 {
		return [][]float64{{math.Log(1 - low), math.Log(low)}, {math.Log(low), math.Log(1 - low)}, {0, -500}}[i[0]][i[1]]
	})
}

func TestMendedFunctionsAreRightOnEveryLayoutWithEveryOption(t *testing.T) {
	testkit.Balanced(t)
	values := []float64{-1, 0, 7e13, 88.5, 0x1p-140, -2}
	for _, shape := range [][]int{{1}, {6}, {2, 3}, {1, 1}} {
		x := func(i []int) float64 { return values[(i[0]*3+i[len(i)-1])%6] }
		y := func(i []int) float64 { return float64(i[len(i)-1] / 2) }
		for name, c := range map[string]struct {
			run  func(a, b *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error)
			want func(a, b float64) float64
		}{
			"Div": {func(a, b *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
				return tensor.Div(a, b, opts...)
			}, func(a, b float64) float64 { return a / b }},
			"Add": {func(a, b *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
				return tensor.Add(a, b, opts...)
			}, func(a, b float64) float64 { return a + b }},
			"Div by 0": {func(a, _ *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
				return tensor.Div(a, float32(0), opts...)
			}, func(a, _ float64) float64 { return a * math.Inf(1) }},
			"Div of -1": {func(a, _ *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
				return tensor.Div(float32(-1), a, opts...)
			}, func(a, _ float64) float64 { return -1 / a }},
			"Exp": {func(a, _ *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) { return tensor.Exp(a, opts...) }, func(a, _ float64) float64 { return math.Exp(a) }},
			"Log": {func(a, _ *tensor.Dense, opts ...tensor.FuncOpt) (tensor.Tensor, error) { return tensor.Log(a, opts...) }, func(a, _ float64) float64 { return math.Log(a) }},
		} {
			want := func(i []int) float64 { return float64(float32(c.want(x(i), y(i)))) }
			for layout, a := range inEveryLayout(tensor.Float32, shape, x) {
				for _, b := range inEveryLayout(tensor.Float32, shape, y) {
					ones := func() *tensor.Dense { return tensor.Ones(tensor.Float32, shape...) }
					holds(t, get(c.run(a, b)), shape, want, name, layout)
					holds(t, get(c.run(a, b, tensor.WithReuse(ones()))), shape, want, name, layout, "reuse")
					holds(t, get(c.run(a, b, tensor.WithIncr(ones()))), shape, func(i []int) float64 { return want(i) + 1 }, name, layout, "incr")
					holds(t, a, shape, x, name, layout, "the operand")
					_ = get(c.run(a, b, tensor.UseUnsafe()))
					holds(t, a, shape, want, name, layout, "in place")
					filled(a, x)
				}
			}
		}
	}
}

func TestAResultOfStridedViewsHasOnlyItsOwnElements(t *testing.T) {
	testkit.Balanced(t)
	m := tidy.Track(tensor.New(tensor.WithShape(3, 2), tensor.WithBacking([]float64{2, 3, 5, 7, 11, 13})))
	left, right := get(m.Slice(nil, tensor.S(0))), get(m.Slice(nil, tensor.S(1)))
	product := get(tensor.Mul(left, right))
	require.Equal(t, []float64{6, 35, 143}, product.Data())
	require.Equal(t, 184.0, get(tensor.Sum(product)).Data())
	require.NoError(t, product.Reshape(3, 1))
	require.Equal(t, 18.0, get(tensor.Sum(left.Clone().(tensor.Tensor))).Data())
	require.Equal(t, 184.0, get(tensor.Inner(left, right)))
	require.Equal(t, []float64{6, 14, 26, 15, 35, 65, 33, 77, 143}, get(tensor.Outer(left, right)).Data())

	wide := filled(tensor.New(tensor.Of(tensor.Float64), tensor.WithShape(2, 3)), func(i []int) float64 { return float64(3*i[0] + i[1]) })
	square := get(wide.Slice(nil, tensor.S(1, 3))) // 1 2, 4 5
	require.Equal(t, []float64{9, 12, 24, 33}, get(tensor.MatMul(square, square)).Data())
	require.Equal(t, []float64{9, 12, 24, 33}, get(tensor.Dot(square, square)).Data())
	require.Equal(t, []float64{27, 81}, get(tensor.MatVecMul(wide, left)).Data())
}

func TestArithmeticAndJoinsReadASliceOfATransposedTensor(t *testing.T) {
	testkit.Balanced(t)
	shape := []int{2, 3}
	twice := func(i []int) float64 { return 2 * scrambled(i) }
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Int} {
		number := func(x int) any { return reflect.ValueOf(x).Convert(dt.Type).Interface() }
		layouts := []string{"plain", "a slice of a transposed tensor"}
		each([]int{2, 2, 2}, func(which []int) {
			operand := func(i int) *tensor.Dense { return inEveryLayout(dt, shape, scrambled)[layouts[which[i]]] }
			a, b := operand(0), operand(1)
			holds(t, get(tensor.Add(a, b)), shape, twice, which)
			holds(t, get(tensor.Mul(a, number(2))), shape, twice, which)
			holds(t, get(tensor.MaxBetween(a, b)), shape, scrambled, which)
			holds(t, get(tensor.ElEq(a, b, tensor.AsSameType())), shape, func([]int) float64 { return 1 }, which)
			holds(t, get(tensor.Neg(a)), shape, func(i []int) float64 { return -scrambled(i) }, which)
			holds(t, get(tensor.Concat(0, a, b)), []int{4, 3}, func(i []int) float64 { return scrambled(at(i, 0, i[0]%2)) }, which)
			holds(t, get(tensor.Stack(0, a, b)), []int{2, 2, 3}, func(i []int) float64 { return scrambled(i[1:]) }, which)

			target := operand(2)
			require.Same(t, target, get(tensor.Add(a, b, tensor.WithReuse(target))))
			holds(t, target, shape, twice, which)
			require.Same(t, target, get(tensor.Add(a, b, tensor.WithIncr(target))))
			holds(t, target, shape, func(i []int) float64 { return 2 * twice(i) }, which)
			require.Same(t, a, get(tensor.Add(a, b, tensor.UseUnsafe())))
			holds(t, a, shape, twice, which)
		})
	}
}

func TestALongSumOfAColumnMajorTensorIsAccurate(t *testing.T) {
	const rows, columns = 1024, 2048
	x := tracked(slices.Repeat([]float32{0.6}, rows*columns), rows, columns)
	tensor.AsFortran(nil)(x)
	require.InEpsilon(t, 0.6*rows*columns, get(x.Sum()).Data(), 1e-4)
}

func TestALongSumOfAMaskedTensorIsAccurateAndIgnoresTheMaskAsAShortOneDoes(t *testing.T) {
	for _, n := range []int{4, 1 << 20} {
		x := tracked(slices.Repeat([]float32{0.6, 0.3}, n), 2, n)
		require.NoError(t, x.MaskedEqual(float32(0.3)))
		require.InEpsilon(t, 0.9*float64(n), get(x.Sum()).Data(), 1e-4)
	}
}

func TestAScalarResultLeavesTheShapeOfASumOfOneElement(t *testing.T) {
	sum := tracked([]float32{1}, 1, 1)
	get(tensor.Mul(tidy.Track(tensor.New(tensor.FromScalar(float32(3)))), float32(2), tensor.WithIncr(sum)))
	require.Equal(t, []float32{7}, sum.Data())
	require.Equal(t, 2, sum.Dims())
}

func TestIntegerArithmeticInPlaceOnAViewTakesNoCopy(t *testing.T) {
	x := tracked([]int{1, 2, 3, 4, 5, 6}, 2, 3)
	view := get(x.Slice(nil, tensor.S(1, 3)))
	require.NoError(t, tidy.Do(func(*tidy.Scope) error {
		_, err := tensor.Add(view, 10, tensor.UseUnsafe())
		return err
	}, tidy.Limit(1)))
	require.Equal(t, []int{1, 12, 13, 4, 15, 16}, x.Data())
}

func TestASoftMaxOfAScalarIsAnError(t *testing.T) {
	_, err := tensor.SoftMax(tidy.Track(tensor.New(tensor.FromScalar(1.0))), 0)
	require.ErrorContains(t, err, "has no axis 0")
}
