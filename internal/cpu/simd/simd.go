// Package simd is the host's vector code: elementwise loops and transposition with
// AVX2, and the tiles of a matrix product with AVX2 or AVX-512. The program in gen
// writes all its assembly.
//
// Assembly cannot be preempted, so no call of it runs for more than about a millisecond.
package simd

//go:generate go run ./gen

import "unsafe"

// Float is an element type that has vector code.
type Float interface{ float32 | float64 }

// Set is an instruction set. Each includes the one before.
type Set uint8

// The instruction sets.
const (
	None Set = iota
	AVX2     // with FMA
	AVX512
)

// Op is an elementwise operation, or zero for none.
type Op uint8

// VectorBytes is the size of the vectors of an Op.
const VectorBytes = 32

// burst is the most elements of one call.
const burst = 1 << 16

// Apply carries out op on as many whole vectors as it can, from the start of dst, and
// returns how many elements that was. One operand of a binary op may be a single
// number. dst may be an operand, but must not overlap one in any other way.
func Apply[T Float](op Op, dst, a, b []T) (done int) {
	var form uintptr
	moveA, moveB := len(a) >= len(dst), len(b) >= len(dst)
	switch {
	case op > Where:
		b, moveB = a, moveA
	case !moveB:
		form = 1
	case !moveA:
		form = 2
	}
	for Best != None && op != 0 && len(dst)-done >= VectorBytes/sizeOf[T]() {
		x, y, n := a[:1], b[:1], min(len(dst)-done, burst)
		if moveA {
			x = a[done:][:n]
		}
		if moveB {
			y = b[done:][:n]
		}
		did := run[T](op, form, dst[done:][:n], x, y, n)
		if done += did; did < burst {
			break
		}
	}
	return done
}

// Spread sets elements of dst to x, on the terms of Apply, and returns how many. It takes elements of 4 or 8 bytes.
func Spread[T any](dst []T, x T) int {
	n, one := min(len(dst), burst), [1]T{x}
	switch size := sizeOf[T](); {
	case n*size < VectorBytes:
	case size == 4:
		return run[float32](spread, 0, dst[:n], one[:], one[:], n)
	case size == 8:
		return run[float64](spread, 0, dst[:n], one[:], one[:], n)
	}
	return 0
}

// FromBools sets dst to 1 or 0, on the terms of Apply.
func FromBools[T Float](dst []T, src []bool) int {
	return run[T](fromBools, 0, dst, src[:len(dst)], src[:0], min(len(dst), burst))
}

// ToBools sets dst to whether src is not zero, on the terms of Apply.
func ToBools[T Float](dst []bool, src []T) int {
	return run[T](toBools, 0, dst, src[:len(dst)], src[:0], min(len(dst), burst))
}

// Fold carries out Greatest or Total on whole vectors of x, and returns how many elements that was.
func Fold[T Float](op Op, vector, x []T) int {
	return run[T](op, 0, vector[:VectorBytes/sizeOf[T]()], x, x[:0], min(len(x), burst))
}

// AddColumns adds so many rows of the matrix x to sums, one after another. It adds them to wide too,
// and their sizes to sizes. It does as many whole vectors of columns as it can, and returns how many columns that was.
func AddColumns(sums []float32, wide, sizes []float64, x []float32, rows int) int {
	const lanes = VectorBytes / 4
	cols := len(sums)
	done := cols / lanes * lanes
	if Best == None || done == 0 {
		return 0
	}
	Reads(x[:rows*cols])
	Writes(sums)
	Writes(wide[:cols])
	Writes(sizes[:cols])
	for col := 0; col < done; col += burst {
		width := min(done-col, burst)
		for row := 0; row < rows; row += burst / width {
			addColumns(&sums[col], &wide[col], &sizes[col], &x[row*cols+col], uintptr(4*cols), min(rows-row, burst/width), width/lanes)
		}
	}
	return done
}

func run[T Float, D, S any](op Op, form uintptr, dst []D, a, b []S, n int) int {
	if Best == None {
		return 0
	}
	Reads(a)
	Reads(b)
	Writes(dst)
	return lanes((uintptr(op)*3+form)*2+uintptr(sizeOf[T]()/8), start(dst), start(a), start(b), n)
}

// Transpose sets dst[c*dstRow+r] to src[r*srcRow+c] throughout a matrix, or reports
// that it cannot. It takes elements of 4 or 8 bytes, and a vector's worth of rows or more.
func Transpose[T any](dst []T, dstRow int, src []T, srcRow, rows, cols int) bool {
	size := sizeOf[T]()
	strip, half := VectorBytes/size, 16/size
	if Best == None || size != 4 && size != 8 || rows < strip || cols < half {
		return false
	}
	_, _ = dst[(cols-1)*dstRow+rows-1], src[(rows-1)*srcRow+cols-1]
	const square = 64 // columns at a time, so that the lines of dst stay in cache
	for c0 := 0; c0 < cols; c0 += square {
		c := min(c0, cols-half) // an edge overlaps what is done
		width := min(square, cols-c)
		for r0 := 0; r0 < rows; r0 += strip {
			r := min(r0, rows-strip)
			turn := func(c, turns int) {
				to, from := unsafe.Pointer(&dst[c*dstRow+r]), unsafe.Pointer(&src[r*srcRow+c])
				if size == 4 {
					transpose32(to, from, uintptr(dstRow*size), uintptr(srcRow*size), turns)
				} else {
					transpose64(to, from, uintptr(dstRow*size), uintptr(srcRow*size), turns)
				}
			}
			if turn(c, width/half); width%half != 0 {
				turn(c+width-half, 1)
			}
		}
	}
	return true
}

func sizeOf[T any]() int {
	var one T
	return int(unsafe.Sizeof(one))
}

func start[T any](s []T) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(s)) }
