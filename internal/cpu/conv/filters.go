package conv

import (
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/internal/cpu/product"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// filtersGradient is the pass for the gradient of the filters.
//
// A unit is a range of channels for a range of filters. It visits every block of places in order, and keeps its sums in
// scratch. A tile's rows are channels and taps, and its columns are filters, so each block of the results' gradient is transposed.
type filtersGradient[T kernel.Float] struct {
	grid
	filters    int
	gradient   product.Matrix[T] // its strides
	nextResult int               // the distance between two filters' results
}

// These size a unit, so that its sums and its grid stay in the second-level cache.
var (
	mostFilters        = 96
	mostGradientRows   = 288
	mostGradientPlaces = 144
)

func toFilters[T kernel.Float](c *product.Convolution[T]) pass[T] {
	return &filtersGradient[T]{
		grid: newGrid[T](sourceOf(&c.Images), mostGradientPlaces), filters: c.Count,
		gradient: product.Matrix[T]{Row: c.Filters.Row, Col: c.Filters.Col}, nextResult: c.Results.Row,
	}
}

func (p *filtersGradient[T]) cycles() int {
	return cyclesFor[T](p.channels*p.taps(), p.filters+leastOutputs, p.count*p.places())
}

func (p *filtersGradient[T]) divide(j *job[T], workers int) int {
	down, across := ceilDiv(p.channels, max(mostGradientRows/p.taps(), 1)), ceilDiv(p.filters, mostFilters)
	for down*across%workers != 0 && down*across < 8*workers {
		rows, cols := p.channels/(down+1)*p.taps(), p.filters/(across+1)
		if cols >= leastOutputs && 2*cols >= rows {
			across++
		} else if rows >= leastOutputs {
			down++
		} else {
			break
		}
	}
	j.inputs, j.outputs = ceilDiv(p.channels, down), roundUp(ceilDiv(p.filters, across), lanes[T]())
	j.units = ceilDiv(p.channels, j.inputs) * ceilDiv(p.filters, j.outputs)
	var measure carver
	p.carve(j, &measure)
	return measure.used
}

// filtersScratch is one worker's memory.
type filtersScratch[T kernel.Float] struct {
	grid             []T
	sums, transposed product.Matrix[T]
	starts           []int
	steps            []simd.Step
}

func (p *filtersGradient[T]) carve(j *job[T], c *carver) (s filtersScratch[T]) {
	rows, places, pitch := roundUp(j.inputs*p.taps(), simd.IndexedRows), p.rows*p.cols, oddLines[T](j.outputs)
	s.grid = carve[T](c, j.inputs*p.size)
	s.sums = product.Matrix[T]{Data: carve[T](c, rows*pitch), Row: pitch, Col: 1}
	s.transposed = product.Matrix[T]{Data: carve[T](c, places*pitch), Row: pitch, Col: 1}
	s.starts = carve[int](c, rows)
	s.steps = carve[simd.Step](c, places)
	return s
}

func (p *filtersGradient[T]) do(j *job[T], unit int, scratch []byte) {
	s := p.carve(j, &carver{bytes: scratch})
	across, taps := ceilDiv(p.filters, j.outputs), p.taps()
	channel, filter := unit/across*j.inputs, unit%across*j.outputs
	channels, filters := min(j.inputs, p.channels-channel), min(j.outputs, p.filters-filter)
	rows := channels * taps

	t := terms[T]{a: s.grid, b: s.transposed.Data, starts: s.starts[:roundUp(rows, simd.IndexedRows)], cols: filters}
	for i := range t.starts {
		row := min(i, rows-1)
		t.starts[i] = row/taps*p.size + p.offsets[row%taps]
	}
	for i := range s.steps {
		s.steps[i] = simd.Step{A: int32(i), B: int32(i * s.transposed.Row)}
	}
	if filters%lanes[T]() != 0 { // the lanes to spare might hold subnormal numbers, which are slow
		clear(s.transposed.Data)
	}
	var sums product.Matrix[T]
	images, blocks := j.images[channel*p.nextChannel:], p.blocks()
	for i := range blocks {
		b := p.block(i)
		fill(&p.grid, s.grid, images, b, channels)
		results := j.results[filter*p.nextResult+b.row*p.across.places+b.col:]
		transpose(s.transposed, results, p.nextResult, filters, b.places())
		t.steps = s.steps[:b.places()]
		t.next = prefetch(&p.grid, images, p.block(min(i+1, blocks-1)), channels, t.tiles())
		t.add(s.sums, sums, false)
		sums = s.sums
	}
	gradient := p.gradient
	gradient.Data = j.filters[filter*gradient.Row+channel*taps*gradient.Col:]
	transpose(gradient, sums.Data, sums.Row, rows, filters)
}

// transpose sets dst to the transpose of a matrix of the given size, whose rows are dense and srcRow apart.
func transpose[T kernel.Float](dst product.Matrix[T], src []T, srcRow, rows, cols int) {
	if dst.Col == 1 && simd.Transpose(dst.Data, dst.Row, src, srcRow, rows, cols) {
		return
	}
	for row := range rows {
		for col, x := range src[row*srcRow:][:cols] {
			dst.Data[col*dst.Row+row*dst.Col] = x
		}
	}
}
