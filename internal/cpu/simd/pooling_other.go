//go:build !amd64 || purego

package simd

func maxPool(int, *Pooling)              { panic(noAssembly) }
func sumInFloat64(*float32, int) float64 { panic(noAssembly) }
