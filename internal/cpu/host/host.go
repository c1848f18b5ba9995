// Package host is the back end that runs instructions on the CPU.
package host

import (
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
)

// Backend implements backend.Backend.
type Backend struct {
	// BLAS returns the library for products. It is called before each one, since the user may change the library.
	BLAS func() product.BLAS
	// Fast compiles every job as if it had backend.Job's Fast.
	Fast bool
}

// Capabilities describes b to the compiler. They depend on the BLAS that it has now.
func (b Backend) Capabilities() ir.Capabilities {
	c := ir.Capabilities{StockBits: true, Widens: product.IsGonum(b.BLAS())}
	if !product.IsOurs(b.BLAS()) {
		c.Lacks[ir.KindConvolve] = true
		return c
	}
	c.OwnsProducts, c.NoMinusZero = true, true
	c.Convolutions = convolutionLimits
	return c
}
