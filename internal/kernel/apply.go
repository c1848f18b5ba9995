// Package kernel holds the host's loops over slices. The graph machine and the
// tensor engine call the same ones, and none allocates.
//
// Where its counterpart in Gorgonia is right, each does the same arithmetic in the
// same order, so the results have the same bits.
package kernel

import (
	"math"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// Float is an element type that has kernels.
type Float interface{ float32 | float64 }

// Elements returns raw as the numbers that it holds.
func Elements[T any](raw []byte) []T {
	var one T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(raw))), len(raw)/int(unsafe.Sizeof(one)))
}

// Bytes is the reverse of Elements.
func Bytes[T any](elements []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(elements))), len(elements)*int(unsafe.Sizeof(elements[0])))
}

// laneBytes is how much of each operand one turn of a wide loop takes.
const laneBytes = 128

// Binary sets dst[i] to f of a[i] and b[i]. An operand of one element stands for
// that element throughout. dst may be an operand, but must not overlap one in any other way.
func Binary[T Float](f ir.Func, dst, a, b []T) {
	moveA, moveB := len(a) >= len(dst), len(b) >= len(dst)
	if moveA && moveB {
		done := wide(f, dst, &a[0], &b[0], true, true)
		binary(f, dst[done:], a[done:], b[done:])
		return
	}
	if !moveA && !moveB {
		binary(f, dst[:1], a, b)
		Fill(dst, dst[0])
		return
	}
	var lanes [laneBytes / 4]T
	var done int
	if moveA {
		Fill(lanes[:], b[0])
		done = wide(f, dst, &a[0], &lanes[0], true, false)
	} else {
		Fill(lanes[:], a[0])
		done = wide(f, dst, &lanes[0], &b[0], false, true)
	}
	for ; done < len(dst); done += len(lanes) {
		end := min(done+len(lanes), len(dst))
		if moveA {
			binary(f, dst[done:end], a[done:], lanes[:])
		} else {
			binary(f, dst[done:end], lanes[:], b[done:])
		}
	}
}

// Unary sets dst[i] to f of a[i], on the terms of Binary.
func Unary[T Float](f ir.Func, dst, a []T) {
	if len(a) < len(dst) {
		unary(f, dst[:1], a)
		Fill(dst, dst[0])
		return
	}
	done := wide(f, dst, &a[0], &a[0], true, true)
	unary(f, dst[done:], a[done:])
}

// MulAdd sets dst[i] to c[i] + a[i]*b[i], on the terms of Binary. It rounds once if MayFuse.
func MulAdd[T Float](dst, a, b, c []T) {
	if MayFuse {
		fused(dst, a, b, c)
		return
	}
	var products [256]T
	for from := 0; from < len(dst); from += len(products) {
		n := min(len(products), len(dst)-from)
		part := func(operand []T) []T {
			if len(operand) < len(dst) {
				return operand
			}
			return operand[from : from+n]
		}
		Binary(ir.Mul, products[:n], part(a), part(b))
		Binary(ir.Add, dst[from:from+n], part(c), products[:n])
	}
}

// fused keeps its operands in registers from one turn to the next, since the
// compiler for amd64 does not fuse an operation that it can fold a load into.
func fused[T Float](dst, a, b, c []T) {
	lastA, lastB, lastC := len(a)-1, len(b)-1, len(c)-1
	x, y, z := a[0], b[0], c[0]
	for i := range dst {
		dst[i] = z + x*y
		x, y, z = a[min(i+1, lastA)], b[min(i+1, lastB)], c[min(i+1, lastC)]
	}
}

// Fill sets every element of dst to x.
func Fill[T any](dst []T, x T) {
	const short = 32
	head := dst[:min(len(dst), short)]
	for i := range head {
		head[i] = x
	}
	for done := len(head); done < len(dst); {
		done += copy(dst[done:], dst[:done])
	}
}

func binary[T Float](f ir.Func, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	switch f {
	case ir.Add:
		for i := range dst {
			dst[i] = a[i] + b[i]
		}
	case ir.Sub:
		for i := range dst {
			dst[i] = a[i] - b[i]
		}
	case ir.Mul:
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	case ir.Div:
		for i := range dst {
			dst[i] = a[i] / b[i]
		}
	case ir.Pow:
		pow := functionsOf[T]().pow
		for i := range dst {
			dst[i] = pow(a[i], b[i])
		}
	case ir.Min:
		for i := range dst {
			dst[i] = choose(b[i] < a[i], b[i], a[i])
		}
	case ir.Max:
		for i := range dst {
			dst[i] = choose(b[i] > a[i], b[i], a[i])
		}
	case ir.Lt:
		binary(ir.Gt, dst, b, a)
	case ir.Lte:
		binary(ir.Gte, dst, b, a)
	case ir.Gt:
		for i := range dst {
			dst[i] = choose[T](a[i] > b[i], 1, 0)
		}
	case ir.Gte:
		for i := range dst {
			dst[i] = choose[T](a[i] >= b[i], 1, 0)
		}
	case ir.Eq:
		for i := range dst {
			dst[i] = choose[T](a[i] == b[i], 1, 0)
		}
	case ir.Ne:
		for i := range dst {
			dst[i] = choose[T](a[i] != b[i], 1, 0)
		}
	case ir.Where:
		for i := range dst {
			dst[i] = choose(a[i] != 0, b[i], 0)
		}
	default:
		panic("kernel: not a function of two numbers")
	}
}

func unary[T Float](f ir.Func, dst, a []T) {
	a = a[:len(dst)]
	switch f {
	case ir.Neg:
		for i, x := range a {
			dst[i] = -x
		}
	case ir.Abs:
		for i, x := range a {
			dst[i] = T(math.Abs(float64(x)))
		}
	case ir.Sign:
		for i, x := range a {
			dst[i] = choose(x < 0, -1, choose(x > 0, 1, x))
		}
	case ir.Sqrt:
		for i, x := range a {
			dst[i] = T(math.Sqrt(float64(x)))
		}
	default:
		fn := Function[T](f)
		for i, x := range a {
			dst[i] = fn(x)
		}
	}
}

func choose[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
