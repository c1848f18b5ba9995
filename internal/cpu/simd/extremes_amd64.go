//go:build !purego

package simd

import "unsafe"

//go:noescape
func least32(dst *int, x, constants unsafe.Pointer, rows, cols int)

//go:noescape
func least64(dst *int, x, constants unsafe.Pointer, rows, cols int)
