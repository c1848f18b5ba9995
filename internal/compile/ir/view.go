package ir

import (
	"cmp"
	"slices"
)

// View is a strided array over a value's elements. The element at index i lies at Offset plus
// the sum of i[axis] times Strides[axis]. No axis is empty, and no stride is negative.
//
// Views share their Shape and Strides, so nothing may write to those.
type View struct {
	Value          ID
	Offset         int
	Shape, Strides []int
}

// Whole returns a row-major view that begins at the value's first element.
func Whole(id ID, shape []int) View {
	strides := make([]int, len(shape))
	stride := 1
	for i, length := range slices.Backward(shape) {
		strides[i] = stride
		stride *= length
	}
	return View{Value: id, Shape: shape, Strides: strides}
}

// Size returns the number of v's elements.
func (v View) Size() int { return Size(v.Shape) }

// Span returns one more than the position of v's last element.
func (v View) Span() int {
	last := v.Offset
	for i, length := range v.Shape {
		last += (length - 1) * v.Strides[i]
	}
	return last + 1
}

// Dense reports whether v's elements follow one another in row-major order.
func (v View) Dense() bool {
	stride := 1
	for i, length := range slices.Backward(v.Shape) {
		if length > 1 && v.Strides[i] != stride {
			return false
		}
		stride *= length
	}
	return true
}

// Repeats reports whether v is a broadcast, and so shows some element more than once.
func (v View) Repeats() bool {
	for i, length := range v.Shape {
		if length > 1 && v.Strides[i] == 0 {
			return true
		}
	}
	return false
}

// Uniform reports whether all of v's elements are the same one.
func (v View) Uniform() bool { return v.Span() == v.Offset+1 }

// Equal reports whether two views show the same elements in the same shape.
func (v View) Equal(o View) bool {
	if v.Value != o.Value || v.Offset != o.Offset || !slices.Equal(v.Shape, o.Shape) {
		return false
	}
	for i, length := range v.Shape {
		if length > 1 && v.Strides[i] != o.Strides[i] {
			return false
		}
	}
	return true
}

// Permute returns the view whose axis i is v's axes[i]. An axis of length 1 may be left out.
func (v View) Permute(axes []int) View {
	ints := make([]int, 2*len(axes))
	shape, strides := ints[:len(axes):len(axes)], ints[len(axes):]
	for i, axis := range axes {
		shape[i], strides[i] = v.Shape[axis], v.Strides[axis]
	}
	return View{v.Value, v.Offset, shape, strides}
}

// StorageOrder returns the permutation that sorts v's axes from the longest stride to the shortest.
func (v View) StorageOrder() []int {
	axes := Axes(len(v.Shape))
	slices.SortStableFunc(axes, func(a, b int) int { return cmp.Compare(v.Strides[b], v.Strides[a]) })
	return axes
}

// Slice returns count positions along an axis, step apart, from start on.
func (v View) Slice(axis, start, count, step int) View {
	v.Offset += start * v.Strides[axis]
	v.Shape, v.Strides = slices.Clone(v.Shape), slices.Clone(v.Strides)
	v.Shape[axis] = count
	v.Strides[axis] *= step
	return v
}

// Broadcast repeats v's axes of length 1 to give shape. v has as many axes as
// shape, or else one element.
func (v View) Broadcast(shape []int) View {
	if slices.Equal(v.Shape, shape) {
		return v
	}
	strides := make([]int, len(shape))
	for i, length := range v.Shape {
		if length > 1 {
			strides[i] = v.Strides[i]
		}
	}
	return View{v.Value, v.Offset, shape, strides}
}

// Reshape returns v's elements, in row-major order, in another shape of the same
// size. It reports false if no strides can express that.
func (v View) Reshape(shape []int) (View, bool) {
	if slices.Equal(v.Shape, shape) {
		return v, true
	}
	strides := make([]int, len(shape))
	axis := len(v.Shape)
	left, stride := 1, 1 // the length that remains of the contiguous group of v's axes that is being split, and its stride
	for i, length := range slices.Backward(shape) {
		for left%length != 0 {
			axis--
			switch {
			case v.Shape[axis] == 1:
			case left == 1:
				left, stride = v.Shape[axis], v.Strides[axis]
			case v.Strides[axis] == stride*left:
				left *= v.Shape[axis]
			default:
				return v, false
			}
		}
		strides[i] = stride
		left, stride = left/length, stride*length
	}
	return View{v.Value, v.Offset, shape, strides}, true
}

var swapMatrixAxes = []int{0, 2, 1}

// Transposed returns a batch of matrices, which has three axes, with each matrix transposed.
func (v View) Transposed() View { return v.Permute(swapMatrixAxes) }

// HasDenseRows reports whether each of a batch of matrices has dense rows that do not overlap, as BLAS requires.
func (v View) HasDenseRows() bool {
	rows, cols := v.Shape[1], v.Shape[2]
	return (cols == 1 || v.Strides[2] == 1) && (rows == 1 || v.Strides[1] >= cols)
}

// IsFlipped reports whether a batch of matrices, which are not vectors, has dense columns instead of dense rows.
func (v View) IsFlipped() bool {
	return v.Shape[1] > 1 && v.Shape[2] > 1 && v.Transposed().HasDenseRows()
}

// HasDensePlanes reports whether each plane of images, which have four axes, is dense.
func (v View) HasDensePlanes() bool { return View{Shape: v.Shape[2:], Strides: v.Strides[2:]}.Dense() }

// HasDenseLastAxis reports whether the elements along v's last axis follow one another.
func (v View) HasDenseLastAxis() bool {
	last := len(v.Shape) - 1
	return v.Shape[last] == 1 || v.Strides[last] == 1
}
