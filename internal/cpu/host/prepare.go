package host

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// Prepare makes every choice that in needs, and returns its kernel. That is immutable, so any number of goroutines can
// run it at once. It keeps in, which must not change. If there is no such kernel, the error wraps [errors.ErrUnsupported].
func (b Backend) Prepare(values []ir.Value, in *ir.Instr) (backend.Kernel, error) {
	b.Fast = b.Fast || in.Fast
	var prepare preparer
	switch kind := in.Op.Kind(); in.Compute {
	case ir.Type{}:
		prepare = movePreparers[kind]
	case ir.Float32:
		prepare = float32Preparers[kind]
	case ir.Float64:
		prepare = float64Preparers[kind]
	}
	lacksFunc := slices.ContainsFunc(in.Expr().Terms, func(t ir.Term) bool { return !kernel.Has(t.Func) })
	if prepare != nil && !lacksFunc && backend.SupportsTypes(values, in) {
		if k := prepare(b, values, in); k != nil {
			return k, nil
		}
	}
	return nil, fmt.Errorf("%w: %T on these types", errors.ErrUnsupported, in.Op)
}

// preparer returns the kernel for an instruction of one kind, or nil if it has none for that instruction.
type preparer func(b Backend, values []ir.Value, in *ir.Instr) backend.Kernel

// movePreparers has a row for each kind of instruction that does no arithmetic, except Call.
var movePreparers = [ir.NumKinds]preparer{ir.KindCopy: prepareCopy, ir.KindConvert: prepareConvert, ir.KindGather: prepareGather}

var float32Preparers, float64Preparers = floatPreparers[float32](), floatPreparers[float64]()

// floatPreparers has a row for each kind of instruction that computes in T.
func floatPreparers[T kernel.Float]() [ir.NumKinds]preparer {
	return [ir.NumKinds]preparer{
		ir.KindMap: prepareMap[T], ir.KindReduce: prepareReduce[T], ir.KindCheck: prepareCheck[T],
		ir.KindAddParts: prepareAddParts[T], ir.KindScatter: prepareScatter[T],
		ir.KindProduct: prepareProduct[T], ir.KindConvolve: prepareConvolve[T],
		ir.KindUnfold: prepareUnfold[T], ir.KindRefold: prepareRefold[T],
		ir.KindMaxPool: prepareMaxPool[T], ir.KindUnpool: prepareUnpool[T],
		ir.KindMeanPool: prepareMeanPool[T], ir.KindMeanUnpool: prepareMeanUnpool[T],
		ir.KindSoftMax: prepareSoftMax[T], ir.KindMoments: prepareMoments[T], ir.KindRandom: prepareRandom[T],
		ir.KindAttention: prepareAttention[T], ir.KindCopyAt: prepareCopyAt[T], ir.KindDepthwise: prepareDepthwise[T],
		ir.KindLabels: prepareLabels[T], ir.KindLinearCrossEntropy: prepareLinearCrossEntropy[T],
	}
}

// kernelFunc is a kernel that is one function.
type kernelFunc func(memory []backend.Memory) error

func (f kernelFunc) Run(memory []backend.Memory) error { return f(memory) }

// elements returns all the elements of the value that v is a view of.
func elements[T any](memory []backend.Memory, v *ir.View) []T {
	return kernel.Elements[T](memory[v.Value].Bytes)
}

// dense returns the elements of a dense view.
func dense[T any](memory []backend.Memory, v *ir.View) []T {
	return elements[T](memory, v)[v.Offset:][:v.Size()]
}
