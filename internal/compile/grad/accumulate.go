package grad

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file adds up the contributions to each value's gradient.

// gradient is the sum of the contributions to one value's gradient so far.
type gradient struct {
	sum    ir.ID
	hasSum bool

	// compact is set if the gradient leaves out the gaps of a strided input. It is that input, with its axes in storage order.
	compact *ir.View

	// These contributions are deferred, and not in sum yet.
	slices  *deferredSlices
	gathers *deferredGathers
	outers  *deferredOuters
}

// Has reports whether v's value has a gradient, which it does if it is active and the cost depends on it.
func (p *Pass) Has(v ir.View) bool {
	if !p.IsActive(v) {
		return false
	}
	g := &p.gradients[v.Value]
	return g.hasSum || g.slices != nil || g.gathers != nil || g.outers != nil
}

// Of returns the gradient of v, which it must have.
func (p *Pass) Of(v ir.View) ir.View {
	g := &p.gradients[v.Value]
	p.flushOuters(g)
	p.flushGathers(g)
	p.flushSlices(v.Value)
	place := p.placeOf(v)
	place.Value = g.sum
	return place
}

// Add adds x to the gradient of v. It has as many elements, in the same order.
func (p *Pass) Add(v, x ir.View) {
	if p.IsActive(v) {
		f := p.Like(v)
		p.addTerm(v, f, f.Read(p.Reshape(&x, v.Shape)))
	}
}

// addThrough adds the result of an instruction to the gradient of v.
func (p *Pass) addThrough(v ir.View, op ir.Op, in ...ir.View) {
	p.Add(v, p.Result(op, p.TypeOf(v), v.Shape, in...))
}

// addTerm adds a term of a formula, which has v's shape, to the gradient of v.
func (p *Pass) addTerm(v ir.View, f *build.Formula, term ir.Ref) {
	switch {
	case !p.IsActive(v):
	case v.Repeats():
		var axes []int
		for axis, length := range v.Shape {
			if length > 1 && v.Strides[axis] == 0 {
				axes = append(axes, axis)
			}
		}
		sums := f.Sum(term, axes...)
		v.Shape = sums.Shape
		p.Add(v, sums)
	case v.Size() < p.lengthOf(v.Value):
		p.deferSlice(p.placeOf(v), f, term)
	default:
		p.addWhole(p.placeOf(v), f, term)
	}
}

// addWhole is addTerm for a view of all of the gradient, in the gradient's own layout.
func (p *Pass) addWhole(v ir.View, f *build.Formula, term ir.Ref) {
	g, length := &p.gradients[v.Value], v.Size()
	inLayout := func(id ir.ID) ir.View { return ir.View{Value: id, Shape: v.Shape, Strides: v.Strides} }
	if x, ok := f.ViewOf(term); ok && !g.hasSum && p.Values[x.Value].Len == length && x.Equal(inLayout(x.Value)) {
		g.sum, g.hasSum = x.Value, true // the first contribution is stored already, so it serves as the sum
		return
	}
	if g.hasSum {
		term = f.Add(f.Read(inLayout(g.sum)), term)
	}
	if !v.Dense() {
		order := v.StorageOrder()
		f.PermuteInputs(order)
		v = v.Permute(order)
	}
	v.Value = p.Program.Add(ir.Value{Type: p.TypeOf(v), Len: length})
	f.Write(v, term)
	g.sum, g.hasSum = v.Value, true
}

// skipGaps has the gradient of an input leave out the gaps between its elements, which are long if it is a slice of a large tensor.
func (p *Pass) skipGaps(input ir.View) {
	if v := p.Values[input.Value]; !v.External || input.Size() >= v.Len {
		return
	}
	stored := input.Permute(slices.DeleteFunc(input.StorageOrder(), func(axis int) bool { return input.Shape[axis] == 1 }))
	innerSpan := 0
	for axis, length := range slices.Backward(stored.Shape) {
		if stored.Strides[axis] <= innerSpan {
			return // its axes interleave, so an offset does not tell the index
		}
		innerSpan += (length - 1) * stored.Strides[axis]
	}
	p.gradients[input.Value].compact = &stored
}

// lengthOf returns how many elements the gradient of a value has.
func (p *Pass) lengthOf(id ir.ID) int {
	if compact := p.gradients[id].compact; compact != nil {
		return compact.Size()
	}
	return p.Values[id].Len
}

// placeOf returns where the elements of v lie in the gradient of its value.
func (p *Pass) placeOf(v ir.View) ir.View {
	compact := p.gradients[v.Value].compact
	if compact == nil {
		return v
	}
	position := func(offset int) (at int) {
		offset -= compact.Offset
		for axis, stride := range compact.Strides {
			at, offset = at*compact.Shape[axis]+offset/stride, offset%stride
		}
		return at
	}
	place := ir.View{Value: v.Value, Offset: position(v.Offset), Shape: v.Shape, Strides: make([]int, len(v.Shape))}
	for axis, length := range v.Shape {
		if length > 1 {
			place.Strides[axis] = position(v.Offset+v.Strides[axis]) - place.Offset
		}
	}
	return place
}
