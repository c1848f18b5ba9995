//go:build !purego

package simd

//go:noescape
func maxPool(entry int, arguments *Pooling)

//go:noescape
func sumInFloat64(x *float32, turns int) float64
