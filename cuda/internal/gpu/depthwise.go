package gpu

import (
	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

var depthwiseKernels = map[ir.ConvolveOutput]kernels.Family{ir.ToResults: kernels.Depthwises, ir.ToImages: kernels.ToImages, ir.ToFilters: kernels.ToFilters}

// depthwise gives each element of its output a thread. An element of the filters' gradient has many, whose sums a fold then adds.
func (e *emitter) depthwise(in *ir.Instr) error {
	op := in.Op.(ir.Depthwise)
	images, filters, results := op.Operands(in)
	count := results.Shape[1]
	terms, parts, sums := results.Size()/count, 1, *filters
	if op.To == ir.ToFilters {
		parts = partsOf(terms, filters.Size(), true)
	}
	if filters.Size() > mostElements/parts {
		parts = 1
	}
	if parts > 1 {
		sums = e.Temp(e.compute, []int{filters.Size(), parts})
	}
	p := &kernels.Depthwise{
		ResultStride: uint32(results.Strides[0]), FilterStride: uint32(results.Strides[1]), N: uint32(terms),
		Each: kernels.AxisOf(count / images.Shape[1]), FilterCount: kernels.AxisOf(count), Parts: kernels.AxisOf(parts),
	}
	if err := describeWindow(&p.Slide, op.Window, *images); err != nil {
		return err
	}
	threads := in.Out[0].Size() * parts
	p.Slide.Count = uint32(threads)
	e.bind(&p.Images, *images)
	e.bind(&p.Filters, sums)
	e.bind(&p.Results, *results)
	launch(e, depthwiseKernels[op.To].In(e.compute), threads, p)
	if parts == 1 {
		return nil
	}
	return e.reduceViews(kernels.SumFromZero, ir.Identity, []ir.View{sums}, reshaped(*filters, filters.Size(), 1))
}
