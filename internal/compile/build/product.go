package build

import "github.com/tensortidy/tensortidy/internal/compile/ir"

// Factor is an operand of a product.
type Factor struct {
	View       ir.View // its elements, in any shape; Product may replace it with a dense copy
	Shape      []int   // the same elements as a batch of matrices
	Transposed bool    // the product takes each matrix's transpose

	// These say what Gorgonia would hand to BLAS, whose order of addition depends on it.
	Flipped bool // a matrix that is stored transposed
	InPlace bool // a variable's own memory, wherever that lies, and not a copy
}

// Matrices returns a batch of matrices as a Factor.
func Matrices(v ir.View, transposed bool) *Factor {
	return &Factor{View: v, Shape: v.Shape, Transposed: transposed}
}

// AsStored returns a batch of matrices as a factor that needs no copy, if its rows or its columns are dense.
func AsStored(v ir.View) Factor {
	if !v.HasDenseRows() {
		if transposed := v.Transposed(); transposed.HasDenseRows() {
			return *Matrices(transposed, true)
		}
	}
	return *Matrices(v, false)
}

// Product multiplies two factors whose sizes fit, and returns a view of the shape (batch, m, n).
func (b *Builder) Product(routine ir.Routine, x, y *Factor) ir.View {
	isGemm := routine == ir.Gemm
	op := ir.Product{
		Routine:     routine,
		TransA:      x.Transposed != x.Flipped && routine != ir.Inner,
		TransB:      y.Transposed != y.Flipped && isGemm,
		NoMinusZero: b.Target.NoMinusZero && isGemm,
	}
	if b.Target.OwnsProducts && isGemm && !op.TransB {
		if _, stored, ok := x.arrange(x.View, op.TransA); ok && !stored.HasDenseRows() && stored.Transposed().HasDenseRows() {
			op.TransA = !op.TransA
		}
	}
	// Gonum takes dot products of float32s in an order that depends on the second vector's alignment.
	t := b.TypeOf(x.View)
	alignmentShows := b.Target.StockBits && t == ir.Float32 && !op.TransA && (op.TransB || !isGemm)
	left := b.operandForBLAS(x, op.TransA, routine == ir.Inner, false)
	right := b.operandForBLAS(y, op.TransB, !isGemm, alignmentShows)
	if b.Rewriter != nil {
		if result, ok := b.Rewriter.Product(op, left, right); ok {
			return result
		}
	}
	return b.Result(op, t, []int{left.Shape[0], left.Shape[1], right.Shape[2]}, left, right)
}

// arrange takes a view of the factor's elements. It returns them as the product takes them, and as BLAS
// finds them stored if it is given the flag trans. It reports false if no strides express that.
func (f *Factor) arrange(v ir.View, trans bool) (operand, stored ir.View, ok bool) {
	operand, ok = v.Reshape(f.Shape)
	if ok && f.Transposed {
		operand = operand.Transposed()
	}
	if ok && trans {
		return operand, operand.Transposed(), true
	}
	return operand, operand, ok
}

// operandForBLAS returns a factor as the product takes it, copied if BLAS cannot read it with the flag trans.
// With aligned, each row also has the alignment that it would have in Gorgonia.
func (b *Builder) operandForBLAS(f *Factor, trans, isVector, aligned bool) ir.View {
	operand, stored, ok := f.arrange(f.View, trans)
	isReadable := ok && stored.HasDenseRows() && (!isVector || stored.Dense())
	if isReadable && (!aligned || f.InPlace && stored.Dense() || b.isAlignedAsACopy(stored)) {
		return operand
	}
	var copied ir.View
	switch swap := []int{1, 0}; {
	case trans != f.Transposed: // it is flipped, so its copy must be too
		copied = b.Copy(f.View.Permute(swap)).Permute(swap)
	case f.Flipped:
		copied = b.Copy(f.View)
	default:
		copied = b.compact(&f.View)
	}
	operand, _, _ = f.arrange(copied, trans)
	return operand
}

// isAlignedAsACopy reports whether each row of float32s is as far from a multiple of 16 bytes as it would be in a dense copy.
func (b *Builder) isAlignedAsACopy(v ir.View) bool {
	const per16Bytes = 4
	denseStride := 1
	for axis := len(v.Shape) - 1; axis >= 0; axis-- {
		if v.Shape[axis] > 1 && (v.Strides[axis]-denseStride)%per16Bytes != 0 {
			return false
		}
		denseStride *= v.Shape[axis]
	}
	return !b.Values[v.Value].External && v.Offset%per16Bytes == 0
}
