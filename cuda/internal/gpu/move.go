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

// bytesTypes gives the type as which an element of each size is copied. One of 16 bytes is copied as two of 8.
var bytesTypes = map[uint8]kernels.Type{1: kernels.Bytes1, 2: kernels.Bytes2, 4: kernels.Bytes4, 8: kernels.Bytes8, 16: kernels.Bytes8}

// numberTypes gives the type as which an element is converted, or read as an index.
var numberTypes = map[ir.Type]kernels.Type{
	ir.Float32: kernels.Float32, ir.Float64: kernels.Float64, ir.Int32: kernels.Int32, ir.Int64: kernels.Int64, ir.Bool: kernels.Bool,
	ir.Float16: kernels.Float16, ir.BFloat16: kernels.BFloat16,
}

func (e *emitter) copy(in *ir.Instr) error {
	for i, to := range in.Out {
		if err := e.copyView(to, in.In[i]); err != nil {
			return err
		}
	}
	return nil
}

func (e *emitter) copyView(to, from ir.View) error {
	as := bytesTypes[e.TypeOf(to).Size]
	return e.move(to, from, as, as)
}

func (e *emitter) convert(in *ir.Instr) error {
	flat := []int{in.Out[0].Size()}
	to, _ := in.Out[0].Reshape(flat)
	from, _ := in.In[0].Reshape(flat)
	return e.move(to, from, numberTypes[e.TypeOf(to)], numberTypes[e.TypeOf(from)])
}

// outOfRange says what a float becomes when an integer cannot hold it, by the types of the integer and the float.
// It asks the host, since Go leaves that to the processor: amd64 gives the least integer, and arm64 the nearest, or 0 for a NaN.
var outOfRange = map[[2]kernels.Type]kernels.OutOfRange{
	{kernels.Int32, kernels.Float32}: outOfRangeOnHost[int32, float32](),
	{kernels.Int32, kernels.Float64}: outOfRangeOnHost[int32, float64](),
	{kernels.Int64, kernels.Float32}: outOfRangeOnHost[int64, float32](),
	{kernels.Int64, kernels.Float64}: outOfRangeOnHost[int64, float64](),
}

func outOfRangeOnHost[To int32 | int64, From float32 | float64]() kernels.OutOfRange {
	var got [3]To
	kernel.Convert(got[:], []From{From(math.NaN()), From(math.Inf(1)), From(math.Inf(-1))})
	return kernels.OutOfRange{NaN: int64(got[0]), High: int64(got[1]), Low: int64(got[2])}
}

// move launches the kernel that loads each element of from as fromType, and stores it in to as toType.
func (e *emitter) move(to, from ir.View, toType, fromType kernels.Type) error {
	return inIndexablePieces([]ir.View{to, from}, func(views []ir.View) error {
		p := &kernels.Move{ToType: toType, FromType: fromType, OutOfRange: outOfRange[[2]kernels.Type{toType, fromType}]}
		e.bind(&p.To.Address, views[0])
		e.bind(&p.From.Address, views[1])
		if e.TypeOf(to).Size == 16 {
			views = []ir.View{halves(views[0]), halves(views[1])}
			if !isIndexable(views...) {
				return errTooLarge
			}
		}
		var operands [2]kernels.Operand
		if err := arrange(&p.Shape, operands[:], views[0].StorageOrder(), views); err != nil {
			return err
		}
		p.Count, p.To.Strides, p.From.Strides = uint32(views[0].Size()), operands[0].Strides, operands[1].Strides
		launch(e, kernels.MoveAny, threadsFor(views[0].Size()), p)
		return nil
	})
}

// halves returns the shape and the strides of v as an array of half elements. Its last axis has the two halves of each.
func halves(v ir.View) ir.View {
	half := ir.View{Shape: append(slices.Clone(v.Shape), 2)}
	for _, stride := range v.Strides {
		half.Strides = append(half.Strides, 2*stride)
	}
	half.Strides = append(half.Strides, 1)
	return half
}

// pick returns the parameters of a kernel that reads indices into so many rows, and fails the run if one is out of range.
func (e *emitter) pick(indices ir.View, rows int) *kernels.Pick {
	p := &kernels.Pick{IndexType: numberTypes[e.TypeOf(indices)], Picks: kernels.AxisOf(indices.Size()), Rows: kernels.AxisOf(rows)}
	e.bind(&p.Indices, indices)
	e.reportAs(&p.Failure, fmt.Errorf("an index is outside an axis of length %d", rows))
	return p
}

func (e *emitter) gather(in *ir.Instr) error {
	to, from := in.Out[0], in.In[0]
	size := e.TypeOf(to).Size
	words := ceilDiv(int(size), 8) // in an element
	if words*max(to.Size(), from.Size()) > mostElements {
		return errTooLarge
	}
	p := e.pick(in.In[1], from.Shape[1])
	p.Count, p.Type, p.Inner = uint32(words*to.Size()), bytesTypes[size], kernels.AxisOf(words*from.Shape[2])
	e.bind(&p.To, to)
	e.bind(&p.From, from)
	launch(e, kernels.Gather, int(p.Count), p)
	return nil
}

var distributions = map[ir.Distribution]kernels.Distribution{ir.Uniform: kernels.Uniform, ir.Normal: kernels.Normal, ir.Binomial: kernels.Binomial}

func (e *emitter) random(in *ir.Instr) error {
	op, to := in.Op.(ir.Random), in.Out[0]
	distribution, ok := distributions[op.Distribution]
	if !ok {
		return unsupported("there is no kernel for its distribution")
	}
	p := &kernels.Draw{Stream: op.Stream, A: op.A, B: op.B, Count: uint32(to.Size()), Distribution: distribution}
	if op.Distribution == ir.Binomial {
		b := kernel.BinomialOf(op)
		p.A, p.B, p.Mode, p.ChanceOfMode = b.Trials, b.Odds, b.Mode, b.ChanceOfMode
	}
	e.bind(&p.To, to)
	e.bind(&p.Key, in.In[0])
	launch(e, kernels.Draws.In(e.compute), to.Size(), p)
	return nil
}
