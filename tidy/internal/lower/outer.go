package lower

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// outers are the outer products that wait to be added to a weight's gradient. A network that takes
// a vector at a time has one for each step, and many together are one product of matrices.
type outers struct {
	at          ir.View // a batch of one matrix
	left, right []ir.View
}

// addOuter adds the product of a batch of columns and one of rows to the gradient at v.
func (d *backward) addOuter(v, left, right ir.View) {
	const mostWaiting = 64
	if !d.Values[v.Value].External || v.Shape[0] > 1 || v.Shape[1] == 1 || v.Shape[2] == 1 {
		d.addOuterNow(v, left, right)
		return
	}
	g := &d.sums[v.Value]
	if g.outers != nil && (len(g.outers.left) == mostWaiting || !g.outers.at.Equal(v)) {
		d.gatherOuters(g)
	}
	if g.outers == nil {
		g.outers = &outers{at: v}
	}
	g.outers.left, g.outers.right = append(g.outers.left, left), append(g.outers.right, right)
}

func (d *backward) addOuterNow(v, left, right ir.View) {
	f := d.over(v)
	d.add(v, f, f.mul(f.of(value{View: left.Broadcast(v.Shape)}), f.of(value{View: right.Broadcast(v.Shape)})))
}

func (d *backward) gatherOuters(g *gradient) {
	o := g.outers
	if g.outers = nil; o == nil {
		return
	}
	if len(o.left) == 1 {
		d.addOuterNow(o.at, o.left[0], o.right[0])
		return
	}
	d.factor(o.at, d.stacked(o.left).Permute(swapped), d.stacked(o.right))
}

// stacked copies vectors of one shape to the rows of a matrix, and returns that as a batch of one.
func (d *backward) stacked(vectors []ir.View) ir.View {
	length := vectors[0].Size()
	rows := d.temp(d.dtypeOf(vectors[0]), []int{1, len(vectors), length})
	to := slices.Repeat([]ir.View{ir.Whole(rows.Value, vectors[0].Shape)}, len(vectors))
	for i := range to {
		to[i].Offset = i * length
	}
	d.emit(ir.Copy{}, to, vectors...)
	return rows.View
}
