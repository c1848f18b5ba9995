//go:build !race && !purego

package kernel

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// The functions that have a wide loop, under names that the assembly can see.
const (
	opAdd, opSub, opMul, opDiv = ir.Add, ir.Sub, ir.Mul, ir.Div
	opGt, opGte, opNeg, opSqrt = ir.Gt, ir.Gte, ir.Neg, ir.Sqrt
)

//go:noescape
func wide32(op ir.Func, dst, a, b unsafe.Pointer, turns, stepA, stepB uintptr)

//go:noescape
func wide64(op ir.Func, dst, a, b unsafe.Pointer, turns, stepA, stepB uintptr)

// wide does as many whole turns as fit in dst with AVX, and returns how many
// elements that was. An operand that does not move is laneBytes long.
func wide[T Float](op ir.Func, dst []T, a, b *T, moveA, moveB bool) int {
	size := unsafe.Sizeof(*a)
	turns := uintptr(len(dst)) * size / laneBytes
	if !cpu.X86.HasAVX || turns == 0 {
		return 0
	}
	switch op {
	case opAdd, opSub, opMul, opDiv, opGt, opGte, opNeg, opSqrt:
	case ir.Lt:
		op, a, b, moveA, moveB = ir.Gt, b, a, moveB, moveA
	case ir.Lte:
		op, a, b, moveA, moveB = ir.Gte, b, a, moveB, moveA
	default:
		return 0
	}
	var stepA, stepB uintptr
	if moveA {
		stepA = laneBytes
	}
	if moveB {
		stepB = laneBytes
	}
	// Assembly cannot be preempted, so it runs in short bursts.
	const burst = 4096
	for done := uintptr(0); done < turns; done += burst {
		to, x, y := unsafe.Add(unsafe.Pointer(&dst[0]), done*laneBytes), unsafe.Add(unsafe.Pointer(a), done*stepA), unsafe.Add(unsafe.Pointer(b), done*stepB)
		if size == 4 {
			wide32(op, to, x, y, min(burst, turns-done), stepA, stepB)
		} else {
			wide64(op, to, x, y, min(burst, turns-done), stepA, stepB)
		}
	}
	return int(turns * laneBytes / size)
}
