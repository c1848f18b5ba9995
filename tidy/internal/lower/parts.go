package lower

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file keeps the cost of a gradient in proportion to the elements that were used. The gradients of
// many slices or gathers of one value wait until they are about as large as it, and then go into one buffer.

// parts are the gradients of slices that wait to be added to that of their value.
type parts struct {
	from, to []ir.View
	size     int
}

// addPart sets aside a term of a formula, which is to be added at v in the gradient's own layout.
func (d *backward) addPart(v ir.View, f *formula, term ir.Ref) {
	g := &d.sums[v.Value]
	if g.parts != nil && g.parts.size+v.Size() > d.lengthOf(v.Value) {
		d.gatherParts(v.Value)
	}
	if g.parts == nil {
		g.parts = new(parts)
	}
	from, ok := f.bare(term)
	if !ok || d.Values[from.Value].Len > 4*v.Size() { // a view would keep all of its buffer waiting
		from = f.value(term).View
	}
	p := g.parts
	p.from, p.to, p.size = append(p.from, from), append(p.to, v), p.size+v.Size()
}

func (d *backward) gatherParts(id ir.ID) {
	p := d.sums[id].parts
	if d.sums[id].parts = nil; p == nil {
		return
	}
	whole := ir.Whole(id, []int{d.lengthOf(id)})
	sum := d.zeros(d.dtypeOf(whole), whole.Shape)
	for i := range p.to {
		p.to[i].Value = sum.Value
	}
	d.emit(ir.AddParts{}, p.to, p.from...)
	f := d.over(whole)
	d.addWhole(whole, f, f.of(sum))
}

// picks are the gradients of gathers from one view that wait to be scattered together.
type picks struct {
	at             ir.View
	grads, indices []ir.View
	size           int
}

// addPick sets aside the gradient of a gather from v.
func (d *backward) addPick(v, grad, indices ir.View) {
	if !d.isActive(v) {
		return
	}
	g := &d.sums[v.Value]
	// They are copied side by side first, so at half of v's size they take as much as it does.
	if p := g.picks; p != nil && (p.size+grad.Size() > v.Size()/2 || !p.at.Equal(v) || d.TypeOf(p.indices[0]) != d.TypeOf(indices)) {
		d.gatherPicks(g)
	}
	if g.picks == nil {
		g.picks = &picks{at: v}
	}
	p := g.picks
	p.grads, p.indices, p.size = append(p.grads, grad), append(p.indices, indices), p.size+grad.Size()
}

func (d *backward) gatherPicks(g *gradient) {
	p := g.picks
	if g.picks = nil; p == nil {
		return
	}
	d.addValue(p.at, d.compute(ir.Scatter{}, d.dtypeOf(p.at), p.at.Shape, d.joined(p.grads, 1), d.joined(p.indices, 0)))
}

// pack has the gradient of an input leave out the gaps between its elements, which are long if it is a slice of a large tensor.
func (d *backward) pack(input ir.View) {
	if !d.Values[input.Value].External || input.Size() >= d.Values[input.Value].Len {
		return
	}
	stored := input.Permute(slices.DeleteFunc(input.StorageOrder(), func(axis int) bool { return input.Shape[axis] == 1 }))
	reach := 0 // of the axes inside the one at hand
	for axis, length := range slices.Backward(stored.Shape) {
		if stored.Strides[axis] <= reach {
			return // its axes interleave, so an offset does not tell the index
		}
		reach += (length - 1) * stored.Strides[axis]
	}
	d.sums[input.Value].packed = &stored
}

// lengthOf returns how many elements the gradient of a value has.
func (d *backward) lengthOf(id ir.ID) int {
	if packed := d.sums[id].packed; packed != nil {
		return packed.Size()
	}
	return d.Values[id].Len
}

// placeOf returns where the elements of v lie in the gradient of its value.
func (d *backward) placeOf(v ir.View) ir.View {
	packed := d.sums[v.Value].packed
	if packed == nil {
		return v
	}
	position := func(offset int) (at int) {
		offset -= packed.Offset
		for axis, stride := range packed.Strides {
			at, offset = at*packed.Shape[axis]+offset/stride, offset%stride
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
