package plan

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// adjoin puts a convolution just before the Map that overwrites its result, so that a back end can run the two together.
// It moves it only past small elementwise work, such as that for the factor of a frozen norm, since
// the results of that work are then live during the convolution.
func adjoin(p *planner) (changed bool) {
	d := p.dataflow()
	for i := int32(0); int(i) < len(p.Instrs); i++ {
		reader, ok := d.overwriterOf(i)
		if !ok || reader == i+1 {
			continue
		}
		producer := p.Instrs[i]
		if between := p.Instrs[i+1 : reader]; d.areSmallBeside(between, producer.Out[0].Value) {
			copy(p.Instrs[i:], between)
			p.Instrs[reader-1] = producer
			i, changed = reader, true
		}
	}
	return changed
}

// overwriterOf returns the Map that alone reads the result of instruction i and can write over it, if i is a convolution.
func (d *dataflow) overwriterOf(i int32) (reader int32, ok bool) {
	in := &d.Instrs[i]
	if !isForwardConvolution(in.Op) {
		return none, false
	}
	result := in.Out[0].Value
	readers := d.readers.of(result)
	if len(readers) != 1 || readers[0] == atEnd {
		return none, false
	}
	next := &d.Instrs[readers[0]]
	return readers[0], len(next.Out) == 1 && isFusibleMap(d.Program, next) && canOverwrite(d.Values, next, Reuse{result, next.Out[0].Value})
}

// isForwardConvolution reports whether op computes the results of a convolution, and not one of its gradients.
func isForwardConvolution(op ir.Op) bool {
	switch op := op.(type) {
	case ir.Convolve:
		return op.To == ir.ToResults
	case ir.Depthwise:
		return op.To == ir.ToResults
	}
	return false
}

// areSmallBeside reports whether instrs are Maps and Converts that write only temporaries, of at most an eighth of a value's size in all.
func (d *dataflow) areSmallBeside(instrs []ir.Instr, id ir.ID) bool {
	room := d.Values[id].Bytes() / 8
	return !slices.ContainsFunc(instrs, func(in ir.Instr) bool {
		isMovable := in.Op.Kind() == ir.KindMap || in.Op.Kind() == ir.KindConvert
		for _, out := range in.Out {
			room -= d.Values[out.Value].Bytes()
			isMovable = isMovable && !d.Values[out.Value].External
		}
		return !isMovable || room < 0
	})
}
