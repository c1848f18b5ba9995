package graph_test

import (
	"iter"
	"math"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
)

// array is the oracle's tensor. Nothing that it does comes from Gorgonia or from the machine.
type array struct {
	shape []int
	data  []float64
}

// indices yields every index of a shape, in row-major order.
func indices(shape []int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for index := make([]int, len(shape)); yield(slices.Clone(index)); {
			axis := len(shape) - 1
			for ; axis >= 0 && index[axis] == shape[axis]-1; axis-- {
				index[axis] = 0
			}
			if axis < 0 {
				return
			}
			index[axis]++
		}
	}
}

func tabulate(shape []int, f func(i []int) float64) array {
	a := array{shape: shape}
	for i := range indices(shape) {
		a.data = append(a.data, f(i))
	}
	return a
}

// at takes any index on an axis of length 1, which is all that broadcasting needs.
func (a array) at(index ...int) float64 {
	position := 0
	for axis, length := range a.shape {
		position = position*length + min(index[axis], length-1)
	}
	return a.data[position]
}

func (a array) apply(f func(float64) float64) array {
	return tabulate(a.shape, func(i []int) float64 { return f(a.at(i...)) })
}

// along returns the elements on the line through an index along one axis.
func (a array) along(axis int, index []int) (line []float64) {
	for k := range a.shape[axis] {
		line = append(line, a.at(replaced(index, axis, k)...))
	}
	return line
}

func replaced(s []int, axis, x int) []int { return slices.Replace(slices.Clone(s), axis, axis+1, x) }

func total(xs []float64) (sum float64) {
	for _, x := range xs {
		sum += x
	}
	return sum
}

func average(xs []float64) float64 { return total(xs) / float64(len(xs)) }

func spread(xs []float64) (variance float64) {
	mean := average(xs)
	for _, x := range xs {
		variance += (x - mean) * (x - mean) / float64(len(xs))
	}
	return variance
}

// value returns a as Gorgonia takes it.
func (a array) value(dt tensor.Dtype) any {
	if len(a.shape) == 0 {
		return reflect.ValueOf(a.data[0]).Convert(dt.Type).Interface()
	}
	d := aligned(tensor.New(tensor.Of(dt), tensor.WithShape(a.shape...)))
	switch dt {
	case G.Float64:
		copy(d.Float64s(), a.data)
	case G.Float32:
		for i, x := range a.data {
			d.SetF32(i, float32(x))
		}
	default:
		for i, x := range a.data {
			d.Set(i, reflect.ValueOf(x).Convert(dt.Type).Interface())
		}
	}
	return d
}

// numbers returns a value's elements in row-major order.
func numbers(v G.Value) (list []float64) {
	add := func(x any) { list = append(list, reflect.ValueOf(x).Convert(reflect.TypeFor[float64]()).Float()) }
	if t, ok := v.(*cuda.Tensor); ok {
		host := must(cuda.Download(t))
		defer tidy.Dispose(host)
		v = host
	}
	d, ok := v.(*tensor.Dense)
	if !ok || d.IsScalar() {
		add(v.Data())
		return list
	}
	if slices.Equal(d.Strides(), d.Shape().CalcStrides()) { // a short cut, for long lists
		switch d.Dtype() {
		case G.Float64:
			return slices.Clone(d.Float64s()[:d.Size()])
		case G.Float32:
			for _, x := range d.Float32s()[:d.Size()] {
				list = append(list, float64(x))
			}
			return list
		}
	}
	for i := range indices(d.Shape()) {
		add(must(d.At(i...)))
	}
	return list
}

// near reports whether two lists agree to within a fraction of the largest element, or of floor.
func near(got, want []float64, tolerance, floor float64) bool {
	for _, x := range want {
		if !math.IsInf(x, 0) && !math.IsNaN(x) {
			floor = max(floor, math.Abs(x))
		}
	}
	return slices.EqualFunc(got, want, func(x, y float64) bool {
		return x == y || math.IsNaN(x) && math.IsNaN(y) || math.Abs(x-y) <= tolerance*floor
	})
}
