// Package kernel holds the loops that write a result in one pass.
//
// Each does the same arithmetic in the same order as its counterpart in
// gorgonia.org/tensor, so the results have the same bits. A destination may be
// one of the sources, but must not overlap one in any other way.
package kernel

import "math"

// Float is an element type that has kernels.
type Float interface{ float32 | float64 }

// Op names a kernel.
type Op uint8

// The kernels. A comparison gives 1 or 0, and MulAdd adds a product to the destination.
const (
	None Op = iota
	Add
	Sub
	Mul
	Div
	MulAdd
	Gt
	Gte
	Lt
	Lte
	Neg
	Square
	Sqrt
	Sum
	Max
	Min
	SoftMax
	SoftMaxB
)

// Vectors sets dst[i] to a[i] op b[i].
func Vectors[T Float](op Op, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	done := wide(op, dst, &a[0], &b[0], true, true)
	portable(op, dst[done:], a[done:], b[done:])
}

// Scalar sets dst[i] to a[i] op s, or if left is false to s op a[i].
func Scalar[T Float](op Op, dst, a []T, s T, left bool) {
	var lanes [laneBytes / 4]T
	for i := range lanes {
		lanes[i] = s
	}
	a = a[:len(dst)]
	var done int
	if left {
		done = wide(op, dst, &a[0], &lanes[0], true, false)
	} else {
		done = wide(op, dst, &lanes[0], &a[0], false, true)
	}
	for ; done < len(dst); done += len(lanes) {
		end := min(done+len(lanes), len(dst))
		if left {
			portable(op, dst[done:end], a[done:end], lanes[:])
		} else {
			portable(op, dst[done:end], lanes[:], a[done:end])
		}
	}
}

// Unary sets dst[i] to op a[i].
func Unary[T Float](op Op, dst, a []T) {
	if op == Square {
		op = Mul
	}
	Vectors(op, dst, a, a)
}

// laneBytes is how much of each operand one turn of a wide loop takes.
const laneBytes = 128

func portable[T Float](op Op, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	switch op {
	case Add:
		for i := range dst {
			dst[i] = a[i] + b[i]
		}
	case Sub:
		for i := range dst {
			dst[i] = a[i] - b[i]
		}
	case Mul:
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	case Div:
		for i := range dst {
			dst[i] = a[i] / b[i]
		}
	case MulAdd:
		for i := range dst {
			dst[i] += T(a[i] * b[i]) //nolint:unconvert // the conversion forbids fusing
		}
	case Lt:
		portable(Gt, dst, b, a)
	case Lte:
		portable(Gte, dst, b, a)
	case Gt:
		for i := range dst {
			dst[i] = truth[T](a[i] > b[i])
		}
	case Gte:
		for i := range dst {
			dst[i] = truth[T](a[i] >= b[i])
		}
	case Neg:
		for i := range dst {
			dst[i] = -a[i]
		}
	case Sqrt:
		for i := range dst {
			dst[i] = T(math.Sqrt(float64(a[i])))
		}
	default:
		panic("kernel: not an elementwise operation")
	}
}

func truth[T Float](b bool) T {
	if b {
		return 1
	}
	return 0
}
