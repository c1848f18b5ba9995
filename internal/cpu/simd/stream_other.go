//go:build !amd64 || purego

package simd

import "unsafe"

func streamRowsOf(uintptr, *stream)                          { panic(noAssembly) }
func copyPanels(_, _ unsafe.Pointer, _, _ uintptr, _, _ int) { panic(noAssembly) }
