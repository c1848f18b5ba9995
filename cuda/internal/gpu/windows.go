package gpu

import (
	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

func (e *emitter) unfold(in *ir.Instr) error {
	return e.slide(kernels.Unfolds, new(kernels.Slide), in.Op.(ir.Unfold).Window, in.In[0], in.Out[0], in.In[0])
}

func (e *emitter) refold(in *ir.Instr) error {
	return e.slide(kernels.Refolds, new(kernels.Slide), in.Op.(ir.Refold).Window, in.Out[0], in.Out[0], in.In[0])
}

func (e *emitter) maxPool(in *ir.Instr) error {
	p := new(kernels.Slide)
	if len(in.Out) > 1 {
		e.bind(&p.Winners, in.Out[1])
	}
	return e.slide(kernels.Pools, p, in.Op.(ir.MaxPool).Window, in.In[0], in.Out[0], in.In[0])
}

func (e *emitter) unpool(in *ir.Instr) error {
	p := new(kernels.Slide)
	e.bind(&p.Winners, in.In[1])
	return e.slide(kernels.Unpools, p, in.Op.(ir.Unpool).Window, in.Out[0], in.Out[0], in.In[0])
}

func (e *emitter) meanPool(in *ir.Instr) error {
	return e.slide(kernels.Pools, &kernels.Slide{IsMean: 1}, in.Op.(ir.MeanPool).Window, in.In[0], in.Out[0], in.In[0])
}

func (e *emitter) meanUnpool(in *ir.Instr) error {
	return e.slide(kernels.Unpools, &kernels.Slide{IsMean: 1}, in.Op.(ir.MeanUnpool).Window, in.Out[0], in.Out[0], in.In[0])
}

// slide completes p, and launches a kernel that slides w over images, which are the same view as either to or from.
func (e *emitter) slide(family kernels.Family, p *kernels.Slide, w ir.Window, images, to, from ir.View) error {
	p.Count = uint32(to.Size())
	if err := describeWindow(p, w, images); err != nil {
		return err
	}
	if !isIndexable(to, from) {
		return errTooLarge
	}
	e.bind(&p.To, to)
	e.bind(&p.From, from)
	launch(e, family.In(e.compute), to.Size(), p)
	return nil
}

// describeWindow fills in p with w and the layout of the images.
func describeWindow(p *kernels.Slide, w ir.Window, images ir.View) error {
	p.Channels = kernels.AxisOf(images.Shape[1])
	p.ImageStride, p.ChannelStride = uint32(images.Strides[0]), uint32(images.Strides[1])
	for axis := range 2 {
		length := images.Shape[2+axis]
		if min(w.Pad[axis], w.Stride[axis]-1, w.Dilation[axis]) < 0 ||
			length+w.Pad[axis]+w.Places[axis]*w.Stride[axis]+w.Size[axis]*w.Dilation[axis] > kernels.MostElements {
			return unsupported("its window is out of range")
		}
		p.Dilation[axis], p.Pad[axis], p.Plane[axis] = uint32(w.Dilation[axis]), uint32(w.Pad[axis]), kernels.AxisOf(length)
		p.Size[axis], p.Stride[axis], p.Places[axis] = kernels.AxisOf(w.Size[axis]), kernels.AxisOf(w.Stride[axis]), kernels.AxisOf(w.Places[axis])
	}
	return nil
}

// mostColumns bounds the elements that a convolution unfolds at a time. Tests lower it.
var mostColumns = 32 << 20

// convolve takes a few images at a time, and stores their columns in scratch.
func (e *emitter) convolve(in *ir.Instr) error {
	op := in.Op.(ir.Convolve)
	images, filters, results := op.Operands(in)
	batch, places, width := images.Shape[0], op.Places[0]*op.Places[1], filters.Shape[2]
	groupSize := max(mostColumns/(places*width), 1)
	var sums ir.View // a row for each group of images, with its part of the filters' gradient
	if op.To == ir.ToFilters && groupSize < batch {
		sums = e.Temp(e.compute, []int{ceilDiv(batch, groupSize), filters.Size()})
	}
	for first := 0; first < batch; first += groupSize {
		count := min(groupSize, batch-first)
		group, groupResults := images.Slice(0, first, count, 1), results.Slice(2, first*places, count*places, 1)
		gradient := *filters
		if sums.Shape != nil {
			gradient = sums.Slice(0, first/groupSize, 1, 1)
		}
		if err := e.convolveGroup(op, group, *filters, groupResults, gradient); err != nil {
			return err
		}
	}
	if sums.Shape != nil {
		return e.addRows(*filters, sums)
	}
	return nil
}

// convolveGroup convolves one group of images. Only the gradient of the filters is written to filtersGradient.
func (e *emitter) convolveGroup(op ir.Convolve, images, filters, results, filtersGradient ir.View) error {
	columns := e.Temp(e.compute, []int{1, results.Shape[2], filters.Shape[2]})
	if op.To == ir.ToImages {
		if err := e.multiply(columns, results.Transposed(), filters); err != nil {
			return err
		}
		return e.slide(kernels.Refolds, new(kernels.Slide), op.Window, images, images, columns)
	}
	if err := e.slide(kernels.Unfolds, new(kernels.Slide), op.Window, images, columns, images); err != nil {
		return err
	}
	switch {
	case op.To == ir.ToFilters:
		return e.multiply(filtersGradient, results, columns)
	case results.Dense():
		return e.multiply(results, filters, columns.Transposed())
	}
	dense := e.Temp(e.compute, results.Shape)
	if err := e.multiply(dense, filters, columns.Transposed()); err != nil {
		return err
	}
	return e.copyView(results, dense)
}
