//go:build !amd64 || purego

package simd

import "unsafe"

func least32(_ *int, _, _ unsafe.Pointer, _, _ int) { panic(noAssembly) }
func least64(_ *int, _, _ unsafe.Pointer, _, _ int) { panic(noAssembly) }
