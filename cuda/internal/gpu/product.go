package gpu

import (
	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// product multiplies batches of matrices of any strides, into a dense view.
func (e *emitter) product(to, a, b ir.View) error {
	g := &driver.Gemm{Batch: a.Shape[0], M: a.Shape[1], N: b.Shape[2], K: a.Shape[2], Double: e.float == ir.Float64}
	if !e.useBLAS || !describe(&g.A, a) || !describe(&g.B, b) {
		return e.ownProduct(to, a, b)
	}
	g.TF32 = e.fast && !g.Double
	e.point(&g.C, to)
	e.point(&g.A.Address, a)
	e.point(&g.B.Address, b)
	e.commands, e.links = append(e.commands, command{gemm: g, links: e.links}), nil
	return nil
}

// describe reports whether cuBLAS can read v. It refuses a leading dimension below the
// length of a line even where there is only one.
func describe(m *driver.Matrices, v ir.View) bool {
	for across := 2; across >= 1; across-- {
		down := 3 - across
		*m = driver.Matrices{Transposed: across == 1, Leading: v.Strides[down], Stride: v.Strides[0]}
		if v.Shape[down] == 1 {
			m.Leading = v.Shape[across]
		}
		if (v.Shape[across] == 1 || v.Strides[across] == 1) && m.Leading >= v.Shape[across] {
			return true
		}
	}
	return false
}

func (e *emitter) ownProduct(to, a, b ir.View) error {
	batch, m, n, k := a.Shape[0], a.Shape[1], b.Shape[2], a.Shape[2]
	// Reading down B's columns is up to 3.5 times slower, and a copy is cheap beside several tiles of rows.
	if n > 1 && b.Strides[2] > 1 && m > 2*kernels.Tile {
		rows := e.Temp(e.float, b.Shape)
		if err := e.move(rows, b, bySize[e.float.Size]); err != nil {
			return err
		}
		b = rows
	}
	// A small result would leave most of the GPU idle, so k is shared out.
	const enoughBlocks, leastShare = 512, 32
	down, across := over(m, kernels.Tile), over(n, kernels.Tile)
	share := max(over(k, over(enoughBlocks, batch*down*across)), leastShare)
	parts := over(k, share)
	p := &kernels.Product{
		Batch: uint32(batch), M: uint32(m), N: uint32(n), K: uint32(k), Share: uint32(share),
		Down: kernels.AxisOf(down), Across: kernels.AxisOf(across), Parts: kernels.AxisOf(parts),
	}
	for axis := range 3 {
		p.AStrides[axis], p.BStrides[axis] = uint32(a.Strides[axis]), uint32(b.Strides[axis])
	}
	partial := to
	if parts > 1 {
		partial = e.Temp(e.float, []int{parts, to.Size()})
	}
	e.point(&p.To, partial)
	e.point(&p.A, a)
	e.point(&p.B, b)
	if launch(e, e.typed(kernels.Product32), batch*parts*down*across*kernels.Threads, p); parts == 1 {
		return nil
	}
	return e.addRows(to, partial)
}

// addRows writes the sum of a matrix's rows to a dense view.
func (e *emitter) addRows(to, rows ir.View) error {
	to, _ = to.Reshape([]int{1, to.Size()})
	return e.reduce(ir.Reduce{Expr: exprOf(itself, 1), Fold: ir.SumFromZero}, []ir.View{rows}, to)
}
