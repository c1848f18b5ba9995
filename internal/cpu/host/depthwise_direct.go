package host

import (
	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/simd"
)

// directDepthwise runs the commonest Depthwise, the results of 3 by 3 filters in float32, straight from the images.
//
// A unit of its work is a plane, in the order in which the results are stored. It takes about a first-level cache's worth
// of pixels at a time, which is a band of a large plane, or several small planes that follow one another along the inner axis.
type directDepthwise struct {
	workload
	window                   ir.Window
	images, filters, results *ir.View
	inner                    int // the axis of the images or that of the channels, whichever the results' planes are nearer along
	bandRows, mostPlanes     int
}

// isDirect reports whether directDepthwise can run in.
func isDirect(in *ir.Instr) bool {
	op := in.Op.(ir.Depthwise)
	images, filters, _ := op.Operands(in)
	for axis := range 2 {
		lastMiddle := (op.Places[axis]-1)*op.Stride[axis] - op.Pad[axis] + 1
		if op.Size[axis] != 3 || op.Dilation[axis] != 1 || op.Pad[axis] > 1 || lastMiddle >= images.Shape[2+axis] {
			return false
		}
	}
	const widest = 1 << 30 // the assembly counts columns in 32 bits
	return simd.Best != simd.None && in.Compute == ir.Float32 && op.To == ir.ToResults &&
		op.Stride[0] == op.Stride[1] && op.Stride[0] <= 2 && filters.Shape[0] == images.Shape[1] && images.Shape[3] < widest
}

func prepareDirectDepthwise(in *ir.Instr) *directDepthwise {
	const pixelsAtOnce, leastRows = 2048, 4
	op := in.Op.(ir.Depthwise)
	k := &directDepthwise{window: op.Window, inner: 1}
	k.images, k.filters, k.results = op.Operands(in)
	if k.results.Shape[0] > 1 && k.results.Strides[0] < k.results.Strides[1] {
		k.inner = 0
	}
	plane := planeOf(k.images)
	k.mostPlanes = max(pixelsAtOnce/plane.Size(), 1)
	k.bandRows = max(ceilDiv(op.Places[0], ceilDiv(plane.Size(), pixelsAtOnce)), leastRows)
	k.units, k.cycles = ir.Size(k.images.Shape[:2]), cyclesOf(2*9*int64(k.results.Size()))
	return k
}

func (k *directDepthwise) Run(memory []backend.Memory) error { return k.share(k, task{memory: memory}) }

func (k *directDepthwise) do(t task) {
	const taps = 9
	w, along := &k.window, k.images.Shape[k.inner]
	d := simd.Depthwise{
		NextPixels: k.images.Strides[k.inner], NextFilter: taps * k.inner, NextResults: k.results.Strides[k.inner],
		Size: planeOf(k.images), Places: w.Places, Pad: w.Pad, Stride: w.Stride[0],
	}
	for unit := t.from; unit < t.to; unit += d.Planes {
		var index [2]int
		index[k.inner], index[1-k.inner] = unit%along, unit/along
		image, channel := index[0], index[1]
		at := image*k.results.Strides[0] + channel*k.results.Strides[1]
		d.Planes = min(k.mostPlanes, along-unit%along, t.to-unit)
		d.Pixels = elements[float32](t.memory, k.images)[k.images.Offset+image*k.images.Strides[0]+channel*k.images.Strides[1]:]
		d.Filters = dense[float32](t.memory, k.filters)[channel*taps:]
		d.Results = elements[float32](t.memory, k.results)[k.results.Offset+at:]
		for top := 0; top < w.Places[0]; top += k.bandRows {
			rows := min(k.bandRows, w.Places[0]-top)
			d.Convolve(top, rows)
		}
	}
}
