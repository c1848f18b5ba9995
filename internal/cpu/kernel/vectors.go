package kernel

import (
	"math"
	"slices"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// vectorTable has the vector code for each function, or zero.
type vectorTable [ir.NumFuncs]simd.Op

var (
	// vectors are exact.
	vectors = vectorTable{
		ir.Add: simd.Add, ir.Sub: simd.Sub, ir.Mul: simd.Mul, ir.Div: simd.Div, ir.Min: simd.Min, ir.Max: simd.Max,
		ir.Lt: simd.Lt, ir.Lte: simd.Lte, ir.Gt: simd.Gt, ir.Gte: simd.Gte, ir.Eq: simd.Eq, ir.Ne: simd.Ne, ir.Where: simd.Where,
		ir.Neg: simd.Neg, ir.Abs: simd.Abs, ir.Sign: simd.Sign, ir.Sqrt: simd.Sqrt,
	}
	vectors32   = withStockFunctions(vectors)
	fastVectors = vectorTable{ir.Exp: simd.FastExp, ir.Log: simd.FastLog, ir.Tanh: simd.FastTanh, ir.Sigmoid: simd.FastSigmoid}
)

func vectorOf[T Float](f ir.Func) simd.Op {
	switch {
	case simd.Best == simd.None:
		return 0
	case unsafe.Sizeof(T(0)) == 4:
		return vectors32[f]
	}
	return vectors[f]
}

// withStockFunctions adds the functions of float32s that prove to have the bits of the
// program's own. Those may differ in another version of math32. Its Tanh is plain Go, which a
// compiler that fuses changes too seldom for a few samples to show.
func withStockFunctions(t vectorTable) vectorTable {
	var x, got, want [256]float32
	for i := range x {
		x[i] = float32(math.Pow(float64(i-len(x)/2)/31, 3))
	}
	for f, op := range map[ir.Func]simd.Op{ir.Exp: simd.Exp, ir.Tanh: simd.Tanh, ir.Sigmoid: simd.Sigmoid} {
		unary(f, want[:], x[:])
		if done := simd.Apply(op, got[:], x[:], nil); done == len(x) && slices.Equal(got[:], want[:]) && (f != ir.Tanh || !MayFuse) {
			t[f] = op
		}
	}
	return t
}
