package lower

import (
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// The values of Gorgonia's āBinaryOperator.
const (
	matMul = iota
	matVecMul
	vecDot
	outerProd
	batchedMatMul
)

func decodeProduct(d decoder) rule {
	operator, transA, transB := d.enum("āBinaryOperator"), d.bool("transA"), d.bool("transB")
	d.missing = d.missing || operator > batchedMatMul
	return func(b *builder, args []*value) (value, error) {
		x, y := args[0], args[1]
		if err := floats(x, y); err != nil {
			return value{}, err
		}
		switch operator {
		case matVecMul:
			return b.matrixTimesVector(x, y, transA)
		case vecDot:
			if x.Size() != y.Size() {
				return value{}, mismatch(x, y)
			}
			z := b.product(ir.Inner, factor{x, []int{1, 1, x.Size()}, false}, factor{y, []int{1, y.Size(), 1}, false})
			return b.reshaped(&z, nil).asScalar(), nil
		case outerProd:
			f := b.formula(x.dtype, []int{x.Size(), y.Size()})
			column, row := b.reshaped(x, []int{x.Size(), 1}), b.reshaped(y, []int{1, y.Size()})
			return f.value(f.add(f.Constant(0), f.mul(f.of(column), f.of(row)))), nil
		}
		return b.matrixTimesMatrix(x, y, transA, transB)
	}
}

// factor is an operand of a product, as a batch of matrices.
type factor struct {
	*value
	shape      []int
	transposed bool // the product takes each matrix's transpose
}

func batchOf(x *value, transposed bool) factor {
	last := len(x.Shape) - 1
	return factor{x, []int{ir.Size(x.Shape[:last-1]), x.Shape[last-1], x.Shape[last]}, transposed}
}

// size returns the rows and columns that the product sees.
func (f factor) size() (rows, cols int) {
	if f.transposed {
		return f.shape[2], f.shape[1]
	}
	return f.shape[1], f.shape[2]
}

func (b *builder) matrixTimesMatrix(x, y *value, transA, transB bool) (value, error) {
	outer := len(x.Shape) - 2
	if outer < 0 || len(y.Shape) != len(x.Shape) || !slices.Equal(x.Shape[:outer], y.Shape[:outer]) {
		return value{}, mismatch(x, y)
	}
	left, right := batchOf(x, transA), batchOf(y, transB)
	m, k := left.size()
	rows, n := right.size()
	if rows != k {
		return value{}, mismatch(x, y)
	}
	z := b.product(ir.Gemm, left, right)
	return b.reshaped(&z, append(slices.Clone(x.Shape[:outer]), m, n)), nil
}

func (b *builder) matrixTimesVector(x, y *value, transposed bool) (value, error) {
	if len(x.Shape) != 2 {
		return value{}, mismatch(x, y)
	}
	left := batchOf(x, transposed)
	m, k := left.size()
	if k != y.Size() {
		return value{}, mismatch(x, y)
	}
	z := b.product(ir.Gemv, left, factor{y, []int{1, k, 1}, false})
	return b.reshaped(&z, []int{m}), nil
}

var swapped = []int{0, 2, 1}

// product multiplies two factors whose sizes fit.
func (b *builder) product(routine ir.Routine, x, y factor) value {
	op := ir.Product{Routine: routine, TransA: x.transposed != x.flipped, TransB: y.transposed != y.flipped}
	if routine != ir.Gemm {
		op.TransA, op.TransB = op.TransA && routine == ir.Gemv, false
	}
	owned := routine == ir.Gemm && b.ownsProducts()
	op.NoMinusZero = owned
	if owned && !op.TransB && !x.fixed { // the order is then the same either way
		if _, stored, ok := x.arranged(*x.value, op.TransA); ok && !hasRows(stored) && hasRows(stored.Permute(swapped)) {
			op.TransA = !op.TransA
		}
	}
	// Gonum takes dot products of float32s in an order that depends on the second vector's alignment.
	takesDots := !op.TransA && (op.TransB || routine != ir.Gemm)
	left := b.forBLAS(x, op.TransA, routine == ir.Inner, false)
	right := b.forBLAS(y, op.TransB, routine != ir.Gemm, takesDots && y.dtype == tensor.Float32)
	if z, ok := b.convolution(op, x.dtype, left, right); ok {
		return z
	}
	z := b.compute(op, x.dtype, []int{left.Shape[0], left.Shape[1], right.Shape[2]}, left, right)
	if owned && !op.TransB && b.unfolded != nil {
		b.multiplied[z.Value] = [2]ir.View{left, right}
	}
	return z
}

// arranged returns x, which has the factor's elements, as the product sees it and as BLAS does with the given flag.
func (f factor) arranged(x value, flag bool) (seen, stored ir.View, ok bool) {
	if seen, ok = x.Reshape(f.shape); !ok {
		return seen, seen, false
	}
	if f.transposed {
		seen = seen.Permute(swapped)
	}
	if flag {
		return seen, seen.Permute(swapped), true
	}
	return seen, seen, true
}

// forBLAS returns a factor as the product sees it, in memory that BLAS can read
// with the given flag. If aligned, its rows lie as those of stock's operand would.
func (b *builder) forBLAS(f factor, flag, isVector, aligned bool) ir.View {
	if !f.fixed {
		seen, stored, ok := f.arranged(*f.value, flag)
		if ok && hasRows(stored) && (!isVector || stored.Dense()) && (!aligned || f.inPlace && stored.Dense() || b.liesAsACopy(stored)) {
			return seen
		}
	}
	if flag == f.transposed {
		seen, _, _ := f.arranged(b.compacted(f.value), flag)
		return seen
	}
	c := b.copied(f.seenAs(f.Permute([]int{1, 0}))) // it is flipped, so its copy is too
	seen, _, _ := f.arranged(c.seenAs(c.Permute([]int{1, 0})), flag)
	return seen
}

// hasRows reports whether each of a batch of matrices has dense rows that do not overlap.
func hasRows(v ir.View) bool {
	rows, cols := v.Shape[1], v.Shape[2]
	return (cols == 1 || v.Strides[2] == 1) && (rows == 1 || v.Strides[1] >= cols)
}

// liesAsACopy reports whether each row of float32s is as far from a multiple of 16 bytes as a dense copy's.
func (b *builder) liesAsACopy(v ir.View) bool {
	const perLine = 4
	dense := ir.Whole(0, v.Shape)
	for axis, length := range v.Shape {
		if length > 1 && (v.Strides[axis]-dense.Strides[axis])%perLine != 0 {
			return false
		}
	}
	return !b.Values[v.Value].External && v.Offset%perLine == 0
}

func decodeTensordot(d decoder) rule {
	axesA, axesB := d.ints("aAxes"), d.ints("bAxes")
	return func(b *builder, args []*value) (value, error) {
		x, y := args[0], args[1]
		if err := floats(x, y); err != nil {
			return value{}, err
		}
		for i := range axesA {
			if hasAxis(x, axesA[i]) != nil || hasAxis(y, axesB[i]) != nil || x.Shape[axesA[i]] != y.Shape[axesB[i]] {
				return value{}, mismatch(x, y)
			}
		}
		freeA, freeB := otherAxes(x, axesA), otherAxes(y, axesB)
		left, right := x.seenAs(x.Permute(slices.Concat(freeA, axesA))), y.seenAs(y.Permute(slices.Concat(axesB, freeB)))
		shape := slices.Concat(left.Shape[:len(freeA)], right.Shape[len(axesB):])
		m, n := ir.Size(shape[:len(freeA)]), ir.Size(shape[len(freeA):])
		k := x.Size() / m

		// Stock chooses the routine by the shapes.
		var z value
		switch {
		case k > 1 && m == 1 && n > 1:
			z = b.product(ir.Gemv, factor{&right, []int{1, k, n}, true}, factor{&left, []int{1, k, 1}, false})
		case k > 1 && n == 1 && m == 1:
			z = b.product(ir.Inner, factor{&left, []int{1, 1, k}, false}, factor{&right, []int{1, k, 1}, false})
		case k > 1 && n == 1:
			z = b.product(ir.Gemv, factor{&left, []int{1, m, k}, false}, factor{&right, []int{1, k, 1}, false})
		default:
			z = b.product(ir.Gemm, factor{&left, []int{1, m, k}, false}, factor{&right, []int{1, k, n}, false})
		}
		z = b.reshaped(&z, shape)
		if len(shape) == 0 {
			z.shown = []int{1}
		}
		return z, nil
	}
}

func otherAxes(x *value, axes []int) []int {
	return slices.DeleteFunc(ir.Axes(len(x.Shape)), func(axis int) bool { return slices.Contains(axes, axis) })
}
