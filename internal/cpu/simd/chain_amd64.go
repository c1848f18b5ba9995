//go:build !purego

package simd

//go:noescape
func chain32(steps, end *step, rows, cols int)

//go:noescape
func chain64(steps, end *step, rows, cols int)
