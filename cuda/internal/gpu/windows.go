package gpu

import (
	"fmt"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func (e *emitter) window(in *ir.Instr) error {
	from, to := in.In[0], in.Out[0]
	switch op := in.Op.(type) {
	case ir.Unfold:
		return e.slide(kernels.Unfold32, op.Window, from, to, from)
	case ir.Refold:
		return e.slide(kernels.Refold32, op.Window, to, to, from)
	case ir.MaxPool:
		return e.slide(kernels.Pool32, op.Window, from, to, from, in.Out[1:]...)
	case ir.Unpool:
		return e.slide(kernels.Unpool32, op.Window, to, to, from, in.In[1])
	case ir.MeanPool:
		return e.mean(e.slide(kernels.Pool32, op.Window, from, to, from))
	case ir.MeanUnpool:
		return e.mean(e.slide(kernels.Unpool32, op.Window, to, to, from))
	}
	return unsupported(fmt.Sprintf("there is no kernel for %T", in.Op))
}

// mean makes the pooling that was just added, unless that failed, one of means.
func (e *emitter) mean(err error) error {
	if err == nil {
		(*kernels.Slide)(e.commands[len(e.commands)-1].params).IsMean = 1
	}
	return err
}

// slide launches a kernel that relates images, which are to or from, to the other.
func (e *emitter) slide(k kernels.Kernel, w ir.Window, images, to, from ir.View, winners ...ir.View) error {
	p := &kernels.Slide{
		Count: uint32(to.Size()), Channels: kernels.AxisOf(images.Shape[1]),
		ImageStride: uint32(images.Strides[0]), ChannelStride: uint32(images.Strides[1]),
	}
	for axis := range 2 {
		length := images.Shape[2+axis]
		if min(w.Pad[axis], w.Stride[axis]-1, w.Dilation[axis]) < 0 ||
			length+w.Pad[axis]+w.Places[axis]*w.Stride[axis]+w.Size[axis]*w.Dilation[axis] > kernels.MostElements {
			return unsupported("its window is out of range")
		}
		p.Dilation[axis], p.Pad[axis], p.Plane[axis] = uint32(w.Dilation[axis]), uint32(w.Pad[axis]), kernels.AxisOf(length)
		p.Size[axis], p.Stride[axis], p.Places[axis] = kernels.AxisOf(w.Size[axis]), kernels.AxisOf(w.Stride[axis]), kernels.AxisOf(w.Places[axis])
	}
	if !isSmall(to, from) {
		return errTooLarge
	}
	e.point(&p.To, to)
	e.point(&p.From, from)
	for _, v := range winners {
		e.point(&p.Winners, v)
	}
	launch(e, e.typed(k), to.Size(), p)
	return nil
}

// mostColumns bounds the elements that a convolution unfolds at a time. Tests lower it.
var mostColumns = 32 << 20

// convolve goes through columns that are scratch, so the backward pass unfolds them again.
func (e *emitter) convolve(op ir.Convolve, in *ir.Instr) error {
	images, filters, results := op.Operands(in)
	batch, places, width := images.Shape[0], op.Places[0]*op.Places[1], filters.Shape[2]
	each := max(mostColumns/(places*width), 1)
	var sums ir.View // of the filters' gradient
	if op.To == ir.ToFilters && each < batch {
		sums = e.Temp(e.float, []int{over(batch, each), filters.Size()})
	}
	for first := 0; first < batch; first += each {
		count := min(each, batch-first)
		some, their := images.Slice(0, first, count, 1), results.Slice(2, first*places, count*places, 1)
		gradient := *filters
		if sums.Shape != nil {
			gradient = sums.Slice(0, first/each, 1, 1)
		}
		if err := e.convolveSome(op, some, *filters, their, gradient); err != nil {
			return err
		}
	}
	if sums.Shape != nil {
		return e.addRows(*filters, sums)
	}
	return nil
}

var swapped = []int{0, 2, 1}

func (e *emitter) convolveSome(op ir.Convolve, images, filters, results, filtersGradient ir.View) error {
	columns := e.Temp(e.float, []int{1, results.Shape[2], filters.Shape[2]})
	if op.To == ir.ToImages {
		if err := e.product(columns, results.Permute(swapped), filters); err != nil {
			return err
		}
		return e.slide(kernels.Refold32, op.Window, images, images, columns)
	}
	if err := e.slide(kernels.Unfold32, op.Window, images, columns, images); err != nil {
		return err
	}
	switch {
	case op.To == ir.ToFilters:
		return e.product(filtersGradient, results, columns)
	case results.Dense():
		return e.product(results, filters, columns.Permute(swapped))
	}
	dense := e.Temp(e.float, results.Shape)
	if err := e.product(dense, filters, columns.Permute(swapped)); err != nil {
		return err
	}
	return e.move(results, dense, bySize[e.float.Size])
}
