package grad

import (
	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// This file keeps the cost of a gradient in proportion to the elements that were used. Adding each small contribution at
// once would take a pass over the whole gradient for each. So small ones are deferred, and many are added by one instruction.

// deferredSlices are the gradients of slices of one value. They wait until together they are as large as the value.
type deferredSlices struct {
	from, to []ir.View
	size     int
}

// deferSlice defers a term of a formula, which is to be added at v in the gradient's own layout.
func (p *Pass) deferSlice(v ir.View, f *build.Formula, term ir.Ref) {
	g := &p.gradients[v.Value]
	if g.slices != nil && g.slices.size+v.Size() > p.lengthOf(v.Value) {
		p.flushSlices(v.Value)
	}
	if g.slices == nil {
		g.slices = new(deferredSlices)
	}
	from, ok := f.ViewOf(term)
	if !ok || p.Values[from.Value].Len > 4*v.Size() { // a view would keep all of its buffer alive
		from = f.Value(term)
	}
	d := g.slices
	d.from, d.to, d.size = p.Append(d.from, from), p.Append(d.to, v), d.size+v.Size()
}

func (p *Pass) flushSlices(id ir.ID) {
	d := p.gradients[id].slices
	if d == nil {
		return
	}
	p.gradients[id].slices = nil
	whole := ir.Whole(id, []int{p.lengthOf(id)})
	sum := p.Zeros(p.TypeOf(whole), whole.Shape)
	for i := range d.to {
		d.to[i].Value = sum.Value
	}
	p.Emit(ir.AddParts{}, d.to, d.from...)
	f := p.Like(whole)
	p.addWhole(whole, f, f.Read(sum))
}

// deferredGathers are the gradients of gathers from one view, which wait to be scattered together.
type deferredGathers struct {
	source             ir.View
	gradients, indices []ir.View
	size               int
	fast               bool
}

// deferGather defers the gradient of a gather from v.
func (p *Pass) deferGather(v, gradient, indices ir.View) {
	if !p.IsActive(v) {
		return
	}
	g := &p.gradients[v.Value]
	// They are concatenated first, so at half of v's size they take as much memory as it does.
	if d := g.gathers; d != nil && (d.size+gradient.Size() > v.Size()/2 || !d.source.Equal(v) || p.TypeOf(d.indices[0]) != p.TypeOf(indices)) {
		p.flushGathers(g)
	}
	if g.gathers == nil {
		g.gathers = &deferredGathers{source: v, fast: p.Fast}
	}
	d := g.gathers
	d.gradients, d.indices, d.size = p.Append(d.gradients, gradient), p.Append(d.indices, indices), d.size+gradient.Size()
}

func (p *Pass) flushGathers(g *gradient) {
	if d := g.gathers; d != nil {
		defer func(fast bool) { p.Fast = fast }(p.Fast)
		g.gathers, p.Fast = nil, d.fast
		p.addThrough(d.source, ir.Scatter{}, p.Concat(d.gradients, 1), p.Concat(d.indices, 0))
	}
}

// deferredOuters are outer products for the gradient of one weight. A network that takes
// a vector at a time has one for each time step, and many together are one matrix product.
type deferredOuters struct {
	weight        ir.View // a batch of one matrix
	columns, rows []ir.View
	fast          bool // the products are all Fast, or none is
}

// addOuter adds the product of a batch of columns and a batch of rows to the gradient of v.
func (p *Pass) addOuter(v, column, row ir.View) {
	const maxDeferred = 64
	if !p.Values[v.Value].External || v.Shape[0] > 1 || v.Shape[1] == 1 || v.Shape[2] == 1 {
		p.addOuterNow(v, column, row)
		return
	}
	g := &p.gradients[v.Value]
	if g.outers != nil && (len(g.outers.rows) == maxDeferred || !g.outers.weight.Equal(v) || g.outers.fast != p.Fast) {
		p.flushOuters(g)
	}
	if g.outers == nil {
		g.outers = &deferredOuters{weight: v, fast: p.Fast}
	}
	g.outers.columns, g.outers.rows = p.Append(g.outers.columns, column), p.Append(g.outers.rows, row)
}

func (p *Pass) addOuterNow(v, column, row ir.View) {
	f := p.Like(v)
	p.addTerm(v, f, f.Mul(f.Read(column.Broadcast(v.Shape)), f.Read(row.Broadcast(v.Shape))))
}

func (p *Pass) flushOuters(g *gradient) {
	d := g.outers
	g.outers = nil
	switch {
	case d == nil:
	case len(d.rows) == 1:
		p.addOuterNow(d.weight, d.columns[0], d.rows[0])
	default:
		defer func(fast bool) { p.Fast = fast }(p.Fast)
		p.Fast = d.fast
		p.addProduct(d.weight, p.stack(d.columns).Transposed(), p.stack(d.rows))
	}
}

// stack copies vectors of one shape to the rows of a matrix, and returns that as a batch of one.
func (p *Pass) stack(vectors []ir.View) ir.View {
	length := vectors[0].Size()
	matrix := p.Temp(p.TypeOf(vectors[0]), []int{1, len(vectors), length})
	var rows []ir.View
	for row := ir.Whole(matrix.Value, vectors[0].Shape); len(rows) < len(vectors); row.Offset += length {
		rows = p.Append(rows, row)
	}
	p.Emit(ir.Copy{}, rows, vectors...)
	return matrix
}
