package engine_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/internal/engine"
	"github.com/tensortidy/tensortidy/tracker"
)

// tracked returns a tracked tensor of a shape. With no shape it is a vector.
func tracked[T any](data []T, shape ...int) *tensor.Dense {
	if shape == nil {
		shape = []int{len(data)}
	}
	return tidy.Track(tensor.New(tensor.WithShape(shape...), tensor.WithBacking(data)))
}

func trackedScalar(x any) *tensor.Dense { return tidy.Track(tensor.New(tensor.FromScalar(x))) }

func masked[T any](data []T, mask ...bool) *tensor.Dense {
	return tidy.Track(tensor.New(tensor.WithBacking(data, mask)))
}

func TestTheSecondOperandCanBeTheTarget(t *testing.T) {
	four := trackedScalar(4.0)
	require.Equal(t, 11.0, get(tensor.Add(trackedScalar(7.0), four, tensor.WithReuse(four))).Data())

	a, b := tracked([]int{7, 2, 3, 9}), func() *tensor.Dense { return tracked([]int{4, 8, 5, 1}) }
	into := func(call binaryCall, a, b *tensor.Dense) any {
		return get(call(a, b, tensor.WithReuse(b), tensor.AsSameType())).Data()
	}
	require.Equal(t, []int{7, 8, 5, 9}, into(tensor.MaxBetween, a, b()))
	require.Equal(t, []int{1, 0, 0, 1}, into(tensor.Gt, a, b()))
	require.Equal(t, []int{3, -5, -3, 8}, into(tensor.Sub, transposed(tracked([]int{7, 2, 3, 9}, 2, 2)), tracked([]int{4, 8, 5, 1}, 2, 2)))
}

func TestFloatFunctionsAreRightAtTheirExtremesOnEveryRoute(t *testing.T) {
	testkit.Balanced(t)
	values := []float64{-700, -105, -44.1, 44.1, 88.5, 95, 0x1p-140, 3e38, 0, -2, 1e-30, 0.7}
	all := slices.DeleteFunc(slices.Clone(functions), func(f function) bool { return !f.floats })
	for _, y := range []float32{0.3, 700} {
		all = append(all, function{
			name: fmt.Sprint("Pow to ", y), want: func(x float64) float64 { return math.Pow(x, float64(y)) },
			call: func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) { return tensor.Pow(a, y, opts...) },
		})
	}
	all = append(all, function{
		name: "Mod", want: func(x float64) float64 { return math.Mod(x, 0.75) },
		call: func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
			return tensor.Mod(a, float32(0.75), opts...)
		},
	})
	check := func(f function, shape []int, x func([]int) float64, a *tensor.Dense, targets map[string]*tensor.Dense, about string) {
		want := func(i []int) float64 { return rounded(tensor.Float32, f.want(x(i))) }
		holds(t, get(f.call(a)), shape, want, f.name, about)
		for name, to := range targets {
			holds(t, get(f.call(a, tensor.WithReuse(to))), shape, want, f.name, about, "reusing", name)
			holds(t, get(f.call(a, tensor.WithIncr(to))), shape, func(i []int) float64 { return rounded(tensor.Float32, 2*want(i)) }, f.name, about, "adding to", name)
		}
		holds(t, get(f.call(a, tensor.UseUnsafe())), shape, want, f.name, about, "in place")
	}
	for _, f := range all {
		for _, shape := range [][]int{{12}, {3, 4}} {
			x := func(i []int) float64 {
				return rounded(tensor.Float32, values[i[0]%len(values)*(len(shape)-1)*4+i[len(i)-1]])
			}
			for layout, a := range inEveryLayout(tensor.Float32, shape, x) {
				check(f, shape, x, a, inEveryLayout(tensor.Float32, shape, x), layout)
			}
			if f.name == "Exp" || f.name == "Log" {
				withMask := func() *tensor.Dense {
					d := inEveryLayout(tensor.Float32, shape, x)["plain"]
					must(d.ResetMask(false))
					return d
				}
				check(f, shape, x, withMask(), map[string]*tensor.Dense{"masked": withMask()}, "masked")
			}
		}
		for _, value := range values {
			x := func([]int) float64 { return rounded(tensor.Float32, value) }
			check(f, []int{1}, x, tracked([]float32{float32(value)}), inEveryLayout(tensor.Float32, []int{1}, x), "one element")
		}
	}
}

func TestAMaskedTensorKeepsStockFromAWrongNumber(t *testing.T) {
	a, b := masked([]float64{7, 2, 3, 9}, false, false, false, false), masked([]float64{4, 8, 5, 1}, false, true, false, false)
	require.Equal(t, []float64{7, 2, 5, 9}, get(tensor.MaxBetween(a, b, tensor.WithReuse(b))).Data())

	x := masked([]float32{0, 5, -200}, false, true, false)
	require.Equal(t, []float32{1, 5, 0}, get(tensor.Exp(x)).Data())
	require.Equal(t, []float32{0.5, 0.5, 0}, get(tensor.SoftMax(masked([]float32{0, 0, -200}, false, true, false), 0)).Data())

	to := tracked([]float64{1, 1, 1, 1})
	for name, call := range map[string]func() (tensor.Tensor, error){
		"adding a comparison": func() (tensor.Tensor, error) { return tensor.Gt(a, b, tensor.WithIncr(to), tensor.AsSameType()) },
		"bools over numbers":  func() (tensor.Tensor, error) { return tensor.Gt(a, b, tensor.WithReuse(to)) },
		"a maximum in place":  func() (tensor.Tensor, error) { return tensor.MaxBetween(a, b, tensor.UseUnsafe()) },
		"Apply to another":    func() (tensor.Tensor, error) { return a.Apply(math.Sqrt, tensor.WithReuse(to)) },
	} {
		_, err := call()
		require.ErrorContains(t, err, "masked", name)
	}
	require.Equal(t, []float64{1, 1, 1, 1}, to.Data())
}

func TestATargetOfTheRightSizeTakesTheResultsShape(t *testing.T) {
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Int} {
		a := inEveryLayout(dt, []int{3, 2}, scrambled)["transposed"]
		for _, layout := range []string{"plain", "transposed"} {
			flat := func(i []int) float64 { return float64(3*i[0] + i[1]) }
			to := inEveryLayout(dt, []int{2, 3}, flat)[layout]
			require.Same(t, to, get(tensor.Neg(a, tensor.WithIncr(to))))
			holds(t, to, []int{3, 2}, func(i []int) float64 { return float64(2*i[0]+i[1]) - scrambled(i) }, dt, layout)
		}
		for _, shape := range [][]int{{6, 1}, {1, 6}} { // these count as the shape of a vector
			to := tidy.New(tensor.Of(dt), tensor.WithShape(shape...))
			get(tensor.Neg(inEveryLayout(dt, []int{6}, scrambled)["with gaps"], tensor.WithReuse(to)))
			holds(t, to, shape, func(i []int) float64 { return -scrambled([]int{i[0] + i[1]}) }, dt, shape)
		}
	}
}

func TestABadCallIsAnErrorThatChangesNothing(t *testing.T) {
	testkit.Balanced(t)
	floats, ints := tracked([]float64{1, 2, 3, 4, 5, 6}, 2, 3), tracked([]int{6, 0, 4, 3, 2, 1}, 2, 3)
	wide := tracked([]float64{1, 2, 3, 4, 5, 6, 7, 8, 9}, 3, 3)
	columns, one := sliced(wide, 1, tensor.S(0, 2)), tracked([]int{5})
	into := func(d *tensor.Dense) tensor.FuncOpt { return tensor.WithReuse(d) }
	for _, c := range []struct {
		says string
		call func() (tensor.Tensor, error)
	}{
		{"does not fit a float64 target of shape (3, 3)", func() (tensor.Tensor, error) { return tensor.Add(floats, floats, into(wide)) }},
		{"does not fit a int target", func() (tensor.Tensor, error) { return tensor.Gt(floats, floats, into(ints)) }},
		{"does not fit a int target", func() (tensor.Tensor, error) { return tensor.Clamp(floats, 0.0, 1.0, into(ints)) }},
		{"cannot take the result's shape (2, 3)", func() (tensor.Tensor, error) { return tensor.Exp(floats, into(columns)) }},
		{"cannot add to a bool", func() (tensor.Tensor, error) {
			return tensor.Gt(floats, floats, tensor.WithIncr(tracked(make([]bool, 6), 2, 3)))
		}},
		{"Shape mismatch", func() (tensor.Tensor, error) { return tensor.Add(floats, wide, tensor.UseUnsafe()) }},
		{"same Dtype", func() (tensor.Tensor, error) { return tensor.Add(floats, 1, tensor.UseUnsafe()) }},
		{"Cannot map fn", func() (tensor.Tensor, error) { return floats.Apply(fromTen[int]) }},
		{"divided by zero", func() (tensor.Tensor, error) { return tensor.Mod(ints, ints, tensor.UseUnsafe()) }},
		{"divided by zero", func() (tensor.Tensor, error) { return tensor.Mod(ints, 0, tensor.UseUnsafe()) }},
		{"divided by zero", func() (tensor.Tensor, error) { return tensor.Mod(7, ints, tensor.UseUnsafe()) }},
		{"divided by zero", func() (tensor.Tensor, error) { return tensor.Inv(ints, tensor.UseUnsafe()) }},
		{"divided by zero", func() (tensor.Tensor, error) { return tensor.Div(one, 0, tensor.UseUnsafe()) }},
		{"does not fit a float64 target of shape (3, 3)", func() (tensor.Tensor, error) {
			return tensor.MatMul(floats, wide, into(wide), tensor.UseUnsafe())
		}},
		{"does not fit a float64 target of shape (2, 3)", func() (tensor.Tensor, error) {
			return tensor.Dot(sliced(wide, 0, tensor.S(0)), sliced(wide, 0, tensor.S(1)), into(floats))
		}},
		{"the lengths 3 and 2 differ", func() (tensor.Tensor, error) { return tensor.Dot(tracked(make([]float64, 6), 2, 1, 3), floats) }},
		{"Stack of the shapes (2, 3) and (3, 3)", func() (tensor.Tensor, error) { return tensor.Stack(0, floats, wide) }},
		{"Stack of a float64 tensor and a int one", func() (tensor.Tensor, error) { return tensor.Stack(0, floats, ints) }},
		{"no place for an axis -1", func() (tensor.Tensor, error) { return tensor.Stack(-1, floats, floats) }},
		{"Concat of a float64 tensor and a int one", func() (tensor.Tensor, error) { return tensor.Concat(0, floats, ints) }},
		{"has no axis -1", func() (tensor.Tensor, error) { return tensor.Concat(-1, floats, floats) }},
		{"has no axis -2", func() (tensor.Tensor, error) { return tensor.Repeat(floats, -2, 2) }},
		{"one for each of 3 places", func() (tensor.Tensor, error) { return tensor.Repeat(floats, 1, 2, 2) }},
		{"none below 0", func() (tensor.Tensor, error) { return tensor.Repeat(floats, 0, 2, -1) }},
		{"does not fit a target of shape (3, 3)", func() (tensor.Tensor, error) { return tensor.RepeatReuse(floats, wide, 0, 2) }},
	} {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error {
			_, err := c.call()
			require.ErrorContains(t, err, c.says)
			require.Zero(t, tracker.Memory().Buffers, c.says)
			return nil
		}))
		require.Equal(t, "(2, 3) [1 2 3 4 5 6] [6 0 4 3 2 1] (3, 3) [1 2 3 4 5 6 7 8 9] [5]",
			fmt.Sprint(floats.Shape(), floats.Data(), ints.Data(), wide.Shape(), wide.Data(), one.Data()), c.says)
	}
}

func TestTransposingAViewWithGapsLeavesItsParent(t *testing.T) {
	testkit.Balanced(t)
	parent := tracked([]int{1, 2, 3, 4, 5, 6}, 2, 3)
	view := transposed(sliced(parent, 1, tensor.S(1, 3)))
	require.NoError(t, tidy.Do(func(*tidy.Scope) error { return view.Transpose() }))
	require.Equal(t, []int{2, 5, 3, 6}, view.Data())
	require.True(t, engine.Plain(view))
	require.Equal(t, []int{1, 2, 3, 4, 5, 6}, parent.Data())
}

func TestCopyToCopiesTheDataAsItLies(t *testing.T) {
	to := tracked(make([]int, 4), 2, 2)
	require.NoError(t, transposed(tracked([]int{1, 2, 3, 4}, 2, 2)).CopyTo(to))
	require.Equal(t, []int{1, 2, 3, 4}, to.Data())
}

func TestAPlainTargetTakesNoBufferAndLittleHeap(t *testing.T) {
	if testkit.Race {
		t.Skip("the detector moves variables to the heap")
	}
	for _, dt := range []tensor.Dtype{tensor.Float32, tensor.Int} {
		ones := func() *tensor.Dense { return tidy.Track(tensor.Ones(dt, 32, 32)) }
		a, b, to, one := ones(), ones(), ones(), number(dt, 1)
		for option, opts := range map[string][]tensor.FuncOpt{
			"WithReuse": {tensor.WithReuse(to)}, "WithIncr": {tensor.WithIncr(to)}, "UseUnsafe": {tensor.UseUnsafe()},
		} {
			for name, call := range map[string]func() (tensor.Tensor, error){
				"Add": func() (tensor.Tensor, error) { return tensor.Add(a, b, opts...) },
				"Mul": func() (tensor.Tensor, error) { return tensor.Mul(a, one, opts...) },
				"Div": func() (tensor.Tensor, error) { return tensor.Div(a, b, opts...) },
			} {
				require.NoError(t, tidy.Do(func(*tidy.Scope) error {
					require.LessOrEqual(t, testing.AllocsPerRun(10, func() { get(call()) }), 1.0, "%v %s %s", dt, name, option)
					return nil
				}, tidy.Limit(0)))
			}
		}
	}
}
