//go:build !amd64 || purego

package simd

func chain32(_, _ *step, _, _ int) { panic(noAssembly) }
func chain64(_, _ *step, _, _ int) { panic(noAssembly) }
