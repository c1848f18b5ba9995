//go:build !purego

package simd

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Best is the best instruction set that the processor has. GODEBUG=cpu.avx512f=off
// or cpu.avx2=off lowers it.
var Best = func() Set {
	switch {
	case !cpu.X86.HasAVX2 || !cpu.X86.HasFMA:
		return None
	case !cpu.X86.HasAVX512F:
		return AVX2
	}
	return AVX512
}()

//go:noescape
func lanes(entry uintptr, dst, a, b unsafe.Pointer, n int) int

//go:noescape
func transpose32(dst, src unsafe.Pointer, dstRow, srcRow uintptr, turns int, goesDown bool)

//go:noescape
func transpose64(dst, src unsafe.Pointer, dstRow, srcRow uintptr, turns int, goesDown bool)

//go:noescape
func addColumns(sums *float32, wide, sizes *float64, x *float32, rowBytes uintptr, rows, strips int)

//go:noescape
func widenFloat16(dst *float32, src *uint16, vectors int)

//go:noescape
func widenBFloat16(dst *float32, src *uint16, vectors int)

//go:noescape
func tiles(entry uintptr, t *Tile)

//go:noescape
func overRows(entry uintptr, results, x unsafe.Pointer, rows, rowBytes int)
