// Package host is the back end that runs instructions on the processor.
package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/tracker"
)

// Backend implements backend.Backend.
type Backend struct {
	// BLAS returns the library for products. It is asked before each one.
	BLAS func() product.BLAS
	// Fast lets an instruction add in any order, fuse, and use other elementary functions.
	Fast bool
}

// Alloc implements backend.Backend.
func (Backend) Alloc(v ir.Value) (backend.Memory, error) {
	buffer, bytes, err := tracker.Alloc(tracker.Request{Size: v.Bytes(), Dirty: !v.Zeroed})
	return backend.Memory{Buffer: buffer, Bytes: bytes}, err
}

// Capabilities describes b to the compiler. They depend on the BLAS that it has now.
func (b Backend) Capabilities() ir.Capabilities {
	c := ir.Capabilities{StockBits: true}
	if !product.IsOurs(b.BLAS()) {
		c.Lacks[ir.KindConvolve] = true
		return c
	}
	c.OwnsProducts, c.NoMinusZero = true, true
	// A Convolve copies a run of places at a time, so those must not be short.
	c.Convolutions = ir.ConvolutionLimits{MaxDepth: product.MostWhole, MinRow: 7, MinPlane: 16}
	return c
}
