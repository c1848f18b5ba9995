package lower

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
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
	operator, transA, transB := d.Enum("āBinaryOperator"), d.Bool("transA"), d.Bool("transB")
	d.Missing = d.Missing || operator > batchedMatMul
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
			return f.value(f.Add(f.Constant(0), f.Mul(f.of(column), f.of(row)))), nil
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

// product multiplies two factors whose sizes fit.
func (b *builder) product(routine ir.Routine, x, y factor) value {
	left, right := b.factorOf(x), b.factorOf(y)
	z := b.Product(routine, &left, &right)
	if !x.isConstant { // later users share any copy that was made
		x.View = left.View
	}
	if !y.isConstant {
		y.View = right.View
	}
	return tensorOf(z, x.dtype)
}

func (b *builder) factorOf(f factor) build.Factor {
	return build.Factor{View: b.stored(f.value).View, Shape: f.shape, Transposed: f.transposed, Flipped: f.flipped, InPlace: f.inPlace}
}

func decodeTensordot(d decoder) rule {
	axesA, axesB := d.Ints("aAxes"), d.Ints("bAxes")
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
		left, right := x.viewed(x.Permute(slices.Concat(freeA, axesA))), y.viewed(y.Permute(slices.Concat(axesB, freeB)))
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
			z.stockShape = []int{1}
		}
		return z, nil
	}
}

func otherAxes(x *value, axes []int) []int {
	return slices.DeleteFunc(ir.Axes(len(x.Shape)), func(axis int) bool { return slices.Contains(axes, axis) })
}
