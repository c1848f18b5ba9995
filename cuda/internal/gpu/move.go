package gpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// This file has the instructions that move, pick or draw elements.

// An element of 16 bytes is moved as two of 8.
var (
	bySize  = map[uint8]kernels.Type{1: kernels.Bytes1, 2: kernels.Bytes2, 4: kernels.Bytes4, 8: kernels.Bytes8, 16: kernels.Bytes8}
	numeric = map[ir.Type]kernels.Type{
		ir.Float32: kernels.Float32, ir.Float64: kernels.Float64, ir.Int32: kernels.Int32, ir.Int64: kernels.Int64, ir.Bool: kernels.Truth,
	}
)

func (e *emitter) copy(in *ir.Instr) error {
	for i, to := range in.Out {
		if err := e.move(to, in.In[i], bySize[e.TypeOf(to).Size]); err != nil {
			return err
		}
	}
	return nil
}

func (e *emitter) convert(to, from ir.View) error {
	if numeric[e.TypeOf(to)] == 0 || numeric[e.TypeOf(from)] == 0 || e.TypeOf(from) == ir.Bool {
		return errTypes
	}
	flat := []int{to.Size()}
	to, _ = to.Reshape(flat)
	from, _ = from.Reshape(flat)
	return e.move(to, from, numeric[e.TypeOf(from)])
}

// outOfRange asks the host's kernel what a float becomes when an integer cannot hold it. Go leaves that
// to the processor: amd64 gives the least integer, and arm64 the nearest, or 0 for a NaN.
func outOfRange(to, from kernels.Type) kernels.OutOfRange {
	switch [2]kernels.Type{to, from} {
	case [2]kernels.Type{kernels.Int32, kernels.Float32}:
		return outOfRangeOnHost[int32, float32]()
	case [2]kernels.Type{kernels.Int32, kernels.Float64}:
		return outOfRangeOnHost[int32, float64]()
	case [2]kernels.Type{kernels.Int64, kernels.Float32}:
		return outOfRangeOnHost[int64, float32]()
	case [2]kernels.Type{kernels.Int64, kernels.Float64}:
		return outOfRangeOnHost[int64, float64]()
	}
	return kernels.OutOfRange{}
}

func outOfRangeOnHost[To int32 | int64, From float32 | float64]() kernels.OutOfRange {
	var got [3]To
	kernel.Convert(got[:], []From{From(math.NaN()), From(math.Inf(1)), From(math.Inf(-1))})
	return kernels.OutOfRange{NaN: int64(got[0]), High: int64(got[1]), Low: int64(got[2])}
}

// move reads from as the given type.
func (e *emitter) move(to, from ir.View, as kernels.Type) error {
	size := e.TypeOf(to).Size
	toType := bySize[size]
	if as >= kernels.Float32 {
		toType = numeric[e.TypeOf(to)]
	}
	if toType == kernels.Nothing {
		return errTypes
	}
	return inPieces([]ir.View{to, from}, func(views []ir.View) error {
		p := &kernels.Move{ToType: toType, FromType: as, OutOfRange: outOfRange(toType, as)}
		e.point(&p.To.Address, views[0])
		e.point(&p.From.Address, views[1])
		if size == 16 {
			if views = []ir.View{halves(views[0]), halves(views[1])}; !isSmall(views...) {
				return errTooLarge
			}
		}
		var operands [2]kernels.Operand
		if err := arrange(&p.Shape, operands[:], views[0].StorageOrder(), views); err != nil {
			return err
		}
		p.Count, p.To.Strides, p.From.Strides = uint32(views[0].Size()), operands[0].Strides, operands[1].Strides
		launch(e, kernels.MoveAny, lanes(views[0].Size()), p)
		return nil
	})
}

// halves returns the strides with which a view is one of elements of half the size.
func halves(v ir.View) ir.View {
	half := ir.View{Shape: append(slices.Clone(v.Shape), 2)}
	for _, stride := range v.Strides {
		half.Strides = append(half.Strides, 2*stride)
	}
	half.Strides = append(half.Strides, 1)
	return half
}

// pick returns the parameter of a kernel that checks indices into so many rows.
func (e *emitter) pick(indices ir.View, rows int) (*kernels.Pick, error) {
	p := &kernels.Pick{IndexType: numeric[e.TypeOf(indices)], Picks: kernels.AxisOf(indices.Size()), Rows: kernels.AxisOf(rows)}
	if p.IndexType != kernels.Int32 && p.IndexType != kernels.Int64 {
		return nil, unsupported("its indices are not integers")
	}
	e.point(&p.Indices, indices)
	e.failsWith(&p.Failure, fmt.Errorf("an index is outside an axis of length %d", rows))
	return p, nil
}

func (e *emitter) gather(to, from, indices ir.View) error {
	p, err := e.pick(indices, from.Shape[1])
	size := e.TypeOf(to).Size
	pieces := over(int(size), 8)
	switch {
	case err != nil:
		return err
	case size == 0:
		return errTypes
	case pieces*max(to.Size(), from.Size()) > mostElements:
		return errTooLarge
	}
	p.Count, p.Type, p.Inner = uint32(pieces*to.Size()), bySize[size], kernels.AxisOf(pieces*from.Shape[2])
	e.point(&p.To, to)
	e.point(&p.From, from)
	launch(e, kernels.Gather, int(p.Count), p)
	return nil
}

func (e *emitter) scatter(to, from, indices ir.View) error {
	rows := to.Shape[1]
	chain, err := e.pick(indices, rows)
	if err != nil {
		return err
	}
	links := e.Temp(ir.Int32, []int{indices.Size() + rows})
	e.point(&chain.Links, links)
	launch(e, kernels.Chain, rows, chain)

	p := &kernels.Pick{Count: uint32(to.Size()), Inner: kernels.AxisOf(to.Shape[2]), Picks: chain.Picks, Rows: chain.Rows}
	e.point(&p.To, to)
	e.point(&p.From, from)
	e.point(&p.Links, links)
	launch(e, e.typed(kernels.Scatter32), to.Size(), p)
	return nil
}

func (e *emitter) draw(op ir.Random, to, key ir.View) {
	p := &kernels.Draw{Stream: op.Stream, A: op.A, B: op.B, Count: uint32(to.Size()), Distribution: uint32(op.Distribution)}
	if op.Distribution == ir.Binomial {
		b := kernel.BinomialOf(op)
		p.A, p.B, p.Mode, p.ChanceOfMode = b.Trials, b.Odds, b.Mode, b.ChanceOfMode
	}
	e.point(&p.To, to)
	e.point(&p.Key, key)
	launch(e, e.typed(kernels.Draw32), to.Size(), p)
}
