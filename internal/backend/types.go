package backend

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// fixedTypes lists the types allowed for those first two inputs and outputs that are not stored in the instruction's compute type.
var fixedTypes = [ir.NumKinds]struct{ in, out [2][]ir.Type }{
	ir.KindConvert: {in: [2][]ir.Type{numbers}, out: [2][]ir.Type{append(numbers, ir.Bool)}},
	ir.KindGather:  {in: [2][]ir.Type{1: {ir.Int32, ir.Int64}}},
	ir.KindScatter: {in: [2][]ir.Type{1: {ir.Int32, ir.Int64}}},
	ir.KindMaxPool: {out: [2][]ir.Type{1: {ir.Int32}}},
	ir.KindUnpool:  {in: [2][]ir.Type{1: {ir.Int32}}},
	ir.KindRandom:  {in: [2][]ir.Type{{ir.Int64}}},
	ir.KindCopyAt:  {in: [2][]ir.Type{1: {ir.Int64}}},
	ir.KindLabels:  {in: [2][]ir.Type{{ir.Int32, ir.Int64}}},
}

var numbers = []ir.Type{ir.Float32, ir.Float64, ir.Int32, ir.Int64}

// SupportsTypes reports whether the kernels of the host and the GPU can compute in's type, and load and store each of its operands.
// A back end asks before it chooses a kernel, so that none can misread a value that is stored in another type.
func SupportsTypes(values []ir.Value, in *ir.Instr) bool {
	kind, info := in.Op.Kind(), in.Info()
	usual := in.Compute
	if !info.Computes { // it moves elements, which may be of any one type that has a size
		usual = values[in.Out[0].Value].Type
	} else if usual != ir.Float32 && usual != ir.Float64 {
		return false
	}
	areSupported := func(views []ir.View, fixed *[2][]ir.Type, mayBeBools bool, mayBeNarrow func(int) bool) bool {
		for i, v := range views {
			t := values[v.Value].Type
			isSupported := t == usual || mayBeBools && t == ir.Bool
			if i < len(fixed) && fixed[i] != nil {
				isSupported = slices.Contains(fixed[i], t)
			}
			isWidened := t.IsNarrow() && mayBeNarrow(i)
			if !isSupported && !isWidened || t.Size == 0 {
				return false
			}
		}
		return true
	}
	inputs := in.In
	if op, ok := in.Op.(ir.Attention); ok { // its integers come last
		floats, _, _ := op.Counts()
		inputs = in.In[:floats]
		if slices.ContainsFunc(in.In[floats:], func(v ir.View) bool { return values[v.Value].Type != ir.Int64 }) {
			return false
		}
	}
	widens := func(i int) bool {
		return in.MayWiden(i) || kind == ir.KindConvert && values[in.Out[0].Value].Type.IsFloat()
	}
	return areSupported(inputs, &fixedTypes[kind].in, info.Converts, widens) &&
		areSupported(in.Out, &fixedTypes[kind].out, kind == ir.KindMap, func(int) bool { return false })
}
