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

// Capabilities describes b to the compiler. They depend on the BLAS that it has now, but not on the processor, so
// that a plan and its peak are the same everywhere.
func (b Backend) Capabilities() ir.Capabilities {
	c := ir.Capabilities{StockBits: true}
	if !product.IsGonum(b.BLAS()) {
		c.Lacks[ir.KindConvolve] = true
		return c
	}
	c.OwnsProducts, c.NoMinusZero, c.Widens = true, true, true
	c.Convolutions = convolutionLimits
	return c
}
