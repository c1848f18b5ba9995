//go:build !amd64 || purego

package simd

func depthwise1(*strip) { panic(noAssembly) }
func depthwise2(*strip) { panic(noAssembly) }
