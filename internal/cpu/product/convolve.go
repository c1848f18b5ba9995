package product

import (
	"gonum.org/v1/gonum/blas/gonum"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// Convolution carries out an ir.Convolve, with the bits of the product that stock computes from the images' columns.
// The columns are unfolded a block at a time.
//
// With tiles it computes the transpose of stock's product, since a row of the columns is then a run
// of pixels, and a row of the result is one channel of every image. Without them, Gonum computes each block.
type Convolution[T kernel.Float] struct {
	Images  kernel.Images[T]
	Filters Matrix[T] // a row for each, with an element for each channel and tap
	Stored  *Stored   // the filters, unless they are in ordinary memory. They may be narrow only for ir.ToResults
	Results Matrix[T] // a row for each filter, with an element for each image and place
	Count   int       // of filters
	Fast    bool      // it need not have stock's bits. Package conv takes most such convolutions, and leaves the rest to Run
}

// job returns a job in which the columns have the given role, and the two lengths of the columns.
func (c *Convolution[T]) job(columns role) (j job[T], depth, places int) {
	j = job[T]{set: simd.Best, fast: c.Fast, batch: 1, columns: columns, images: c.Images}
	return j, c.Images.Channels * c.Images.Taps(), c.Images.Count * c.Images.Places()
}

// Run computes the array that to names, from the other two.
func (c *Convolution[T]) Run(to ir.ConvolveOutput) {
	if !IsOurs(gonum.Implementation{}) {
		c.runInPieces(to)
		return
	}
	switch to {
	case ir.ToResults:
		c.toResults()
	case ir.ToFilters:
		c.toFilters()
	case ir.ToImages:
		c.toImages()
	default:
		panic("product: Convolution.Run lacks this ir.ConvolveOutput")
	}
}

// toResults computes the results, whose rows must be dense, as must those of the filters.
func (c *Convolution[T]) toResults() {
	j, depth, places := c.job(asB)
	j.m, j.n, j.k, j.a, j.c = c.Count, places, depth, c.Filters, c.Results
	if !c.Fast {
		j.useDotOrder(alignedByRows)
	}
	j.loadsA = loaderOf(c.Stored, c.Filters, false, !c.Fast)
	j.run()
}

// toFilters computes the filters' gradient from that of the results.
func (c *Convolution[T]) toFilters() {
	j, depth, places := c.job(asA)
	j.m, j.n, j.k, j.b, j.c = depth, c.Count, places, c.Results.Transposed(), c.Filters.Transposed()
	j.run()
	if !c.Fast && !finite(j.c.Data, j.m, j.c.Row) {
		j.skipsZeros = true
		j.run()
	}
}

// toImages computes the images' gradient from that of the results.
func (c *Convolution[T]) toImages() {
	j, depth, places := c.job(asC)
	j.m, j.n, j.k, j.a, j.b, j.isOneBlock = depth, places, c.Count, c.Filters.Transposed(), c.Results, true
	for i := 0; i < c.Count && !c.Fast; i++ {
		j.skipsZeros = j.skipsZeros || !finite(c.Filters.from(i, 0).Data, depth, c.Filters.Col)
	}
	j.run()
}
