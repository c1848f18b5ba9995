package executor

import (
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/offload"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/lower"
)

// This file commits the gradient of an embedding, of which a run holds only the rows that it used.

// rowsInstr returns the instruction that adds rows to the value sum of p, which is the gradient of table.
func rowsInstr(p *ir.Program, sum ir.ID, table *G.Node, r lower.Rows) ir.Instr {
	width := r.Terms.Shape[2]
	to := ir.Whole(sum, []int{1, table.Shape().TotalSize() / width, width})
	return p.NewInstr(ir.Scatter{Accumulate: true}, []ir.View{to}, r.Terms, r.Indices)
}

// newRowAdder returns the host's kernel for rows of p. Its three values are the gradient, the terms and the indices.
func newRowAdder(p *ir.Program, table *G.Node, r lower.Rows) backend.Kernel {
	sum := ir.Value{Type: p.TypeOf(r.Terms), Len: table.Shape().TotalSize(), External: true}
	own := &ir.Program{Values: []ir.Value{sum, p.Values[r.Terms.Value], p.Values[r.Indices.Value]}}
	r.Terms.Value, r.Indices.Value = 1, 2
	k, err := offload.Host.Prepare(own.Values, new(rowsInstr(own, 0, table, r)))
	if err != nil {
		panic(err) // the host has a kernel for every type that an embedding takes
	}
	return k
}

// addRows adds the rows of a delivery to its gradient on the host.
func (e *Executor) addRows(d *lower.Delivery, to *destination) error {
	for i, r := range d.Rows {
		e.addends = [...]backend.Memory{{Bytes: bridge.Bytes(to.value)}, e.runner.Memory[r.Terms.Value], e.runner.Memory[r.Indices.Value]}
		if err := to.rowAdders[i].Run(e.addends[:]); err != nil {
			return err
		}
	}
	return nil
}
