package backendtest

import (
	"math"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file generates the instructions that serve package nn.

// heads returns an array of the shape (batch, heads, time, width), stored so or with time before heads. dense supplies the storage.
func (g *generator) heads(shape []int, dense func(...int) ir.View) ir.View {
	if g.coin() {
		return dense(shape...)
	}
	return dense(shape[0], shape[2], shape[1], shape[3]).Permute([]int{0, 2, 1, 3})
}

func (g *generator) attention() {
	op := ir.Attention{Gradient: nextVariant(g, false, true), Causal: nextVariant(g, false, true), Masked: g.coin(), Dropout: pick(g, 0, 0, 0.3)}
	keyHeads, keys := g.upTo(2), g.length(9)
	if nextVariant(g, false, false, true) {
		op.Appended = g.upTo(keys)
	}
	g.attend(op, []int{g.upTo(2), keyHeads * g.upTo(3), g.length(9), g.length(9)}, keyHeads, keys, g.length(9))
}

// attend adds an Attention of queries of the given shape. A gradient comes after the Attention that it is the gradient of.
func (g *generator) attend(op ir.Attention, q []int, keyHeads, keys, valueWidth int) {
	k := []int{q[0], keyHeads, keys, q[3]}
	op.Scale, op.Stream = 0.25/math.Sqrt(float64(q[3])), g.Uint64()
	in := []ir.View{g.heads(q, g.dense), g.heads(k, g.dense), g.heads(ir.WithLength(k, 3, valueWidth), g.dense)}
	var optional []ir.View
	if op.Masked {
		optional = append(optional, g.mask(ir.WithLength(q, 3, keys)))
	}
	if op.Appended > 0 {
		optional = append(optional, g.integers(ir.Int64, 0, keys-op.Appended+1))
		filled := int(g.data[optional[len(optional)-1].Value][0]) + op.Appended
		for i := 1; i <= 2; i++ { // the rest of a cache may hold anything
			shape := in[i].Shape
			in[i] = g.external(g.float, shape, func(at int) float64 { return choose(at/shape[3]%keys < filled, g.Float64()-0.5, math.NaN()) })
		}
	}
	if op.Dropout > 0 {
		optional = append(optional, g.integers(ir.Int64, 0, 1000))
	}
	forward, y := op, ir.WithLength(q, 3, valueWidth)
	forward.Gradient = false
	out := []ir.View{g.heads(y, g.floatTemp), g.floatTemp(ir.WithLength(q, 3, 2)...)}
	g.emit(forward, out, append(in[:3:3], optional...)...)
	g.unchecked[out[1].Value] = op.Masked // the most negative number would be the scale of the comparison
	if op.Gradient {
		gradients := []ir.View{g.heads(q, g.floatTemp), g.heads(k, g.floatTemp), g.heads(in[2].Shape, g.floatTemp)}
		g.emit(op, gradients, append(append(in, out[0], out[1], g.heads(y, g.dense)), optional...)...)
	}
}

// mask returns a mask that is broadcast along any of its axes and stored in any order. It hides half of the scores, and often a whole row.
func (g *generator) mask(shape []int) ir.View {
	stored := make([]int, len(shape))
	for axis, length := range shape {
		stored[axis] = pick(g, 1, length, length)
	}
	return g.permuted(stored, func(shape ...int) ir.View {
		return g.external(g.float, shape, func(int) float64 { return pick(g, math.Inf(-1), g.Float64()) })
	}).Broadcast(shape)
}

func (g *generator) copyAt() {
	op, part := ir.CopyAt{FromCache: nextVariant(g, false, true)}, []int{g.upTo(2), g.upTo(3), g.upTo(4), g.upTo(5)}
	room := g.IntN(4)
	cache, at := ir.WithLength(part, 2, part[2]+room), g.integers(ir.Int64, 0, room+1)
	if op.FromCache {
		g.emit(op, []ir.View{g.permuted(part, g.floatTemp)}, g.strided(cache, true), at)
	} else {
		g.emit(op, []ir.View{g.permuted(cache, g.updated)}, g.strided(part, true), at)
	}
}

func (g *generator) labels() { g.labelsOf(g.length(300), g.length(300)) }

// labelsOf adds a Labels, and returns its outputs.
func (g *generator) labelsOf(rows, classes int) []ir.View {
	out := []ir.View{g.floatTemp(rows), g.floatTemp(classes)}
	g.emit(ir.Labels{}, out, g.integers(pick(g, ir.Int32, ir.Int64), -2, classes, rows))
	return out
}

func (g *generator) linearCrossEntropy() {
	op := ir.LinearCrossEntropy{ToX: nextVariant(g, false, true), ToW: nextVariant(g, false, true)}
	op.Accumulate = op.ToW && nextVariant(g, false, true)
	rows, classes := g.length(20), g.length(40)
	g.loss(op, rows, classes, g.upTo(3), g.upTo(rows), g.upTo(classes))
}

// loss adds a LinearCrossEntropy whose block has the given shape. A gradient comes after the instruction that measures the logits.
func (g *generator) loss(op ir.LinearCrossEntropy, rows, classes, width int, block ...int) {
	in := append([]ir.View{g.dense(rows, width), g.dense(classes, width)}, g.labelsOf(rows, classes)...)
	measures := []ir.View{g.floatTemp(rows), g.floatTemp(rows), g.floatTemp(rows)}
	g.emit(ir.LinearCrossEntropy{}, append(measures, g.workspace(block...)), in...)
	if !op.IsGradient() {
		return
	}
	var out []ir.View
	if op.ToX {
		out = append(out, g.floatTemp(rows, width))
	}
	if op.ToW {
		out = append(out, choose(op.Accumulate, g.updated, g.floatTemp)(classes, width))
	}
	g.emit(op, append(out, g.workspace(block...)), append(in, measures[0], measures[1], g.integers(g.float, -1, 2, rows))...)
}

// workspace adds a temporary whose contents are arbitrary after it is written.
func (g *generator) workspace(shape ...int) ir.View {
	v := g.floatTemp(shape...)
	g.unchecked[v.Value] = true
	return v
}

// updated adds an external value for an instruction to write to, and makes it a result.
func (g *generator) updated(shape ...int) ir.View {
	v := g.integers(g.float, -3, 4, shape...)
	g.Results = append(g.Results, v.Value)
	return v
}

func (g *generator) depthwise() {
	w, images := g.window(2)
	g.convolveDepthwise(ir.Depthwise{Window: w, To: nextVariant(g, ir.ToResults, ir.ToFilters, ir.ToImages)}, images, g.upTo(2))
}

// convolveDepthwise adds a Depthwise with so many filters for each channel. Its images and results are dense or channel-major.
func (g *generator) convolveDepthwise(op ir.Depthwise, images []int, each int) {
	planes := func(shape []int, dense func(...int) ir.View) ir.View {
		if g.coin() {
			return dense(shape...)
		}
		return dense(shape[1], shape[0], shape[2], shape[3]).Permute([]int{1, 0, 2, 3})
	}
	filters := []int{each * images[1], op.Size[0] * op.Size[1]}
	results := ir.WithLength(op.PooledShape(images), 1, filters[0])
	switch op.To {
	case ir.ToResults:
		g.emit(op, []ir.View{planes(results, g.floatTemp)}, planes(images, g.dense), g.dense(filters...))
	case ir.ToFilters:
		g.result(op, filters, planes(images, g.dense), planes(results, g.dense))
	case ir.ToImages:
		g.emit(op, []ir.View{planes(images, g.floatTemp)}, g.dense(filters...), planes(results, g.dense))
	}
}
