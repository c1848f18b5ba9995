package gpu

import (
	"fmt"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// cache describes a cache of keys and values, whose position is known only on the device. The zero cache is none.
type cache struct {
	at                  *ir.View
	appended, positions int
}

// bindCache fills in a parameter of the next command.
func (e *emitter) bindCache(p *kernels.Cache, c cache) {
	if c.at != nil {
		p.Appended, p.Room = uint32(c.appended), uint32(c.positions-c.appended)
		e.bind(&p.At, *c.at)
	}
}

func (e *emitter) copyAt(in *ir.Instr) error {
	op := in.Op.(ir.CopyAt)
	whole, part := op.Operands(in)
	positions, count := whole.Shape[2], part.Shape[2]
	p := &kernels.Shift{Count: uint32(part.Size()), Room: uint32(positions - count), Type: bytesTypes[e.compute.Size]}
	to, from := whole.Slice(2, 0, count, 1), *part
	p.ToStep = uint32(whole.Strides[2])
	if op.FromCache {
		to, from = from, to
		p.ToStep, p.FromStep = 0, p.ToStep
	}
	var operands [2]kernels.Operand
	if err := arrange(&p.Shape, operands[:], to.StorageOrder(), []ir.View{to, from}); err != nil {
		return err
	}
	p.To, p.From = operands[0], operands[1]
	e.bind(&p.To.Address, to)
	e.bind(&p.From.Address, from)
	e.bind(&p.At, in.In[1])
	e.reportAs(&p.Failure, fmt.Errorf("At must be from 0 to %d, for a cache of %d positions to have room for %d there", p.Room, positions, count)) //nolint:staticcheck // it is a name
	launch(e, kernels.ShiftAny, threadsFor(part.Size()), p)
	return nil
}
