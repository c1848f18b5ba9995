package host

import (
	"errors"
	"fmt"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// Prepare implements backend.Backend.
func (b Backend) Prepare(values []ir.Value, in *ir.Instr) (backend.Kernel, error) {
	var k backend.Kernel
	switch in.Op.(type) {
	case ir.Copy:
		k = prepareCopy(values, in)
	case ir.Convert:
		k = prepareConvert(values, in)
	case ir.Gather:
		k = prepareGather(values, in)
	default:
		switch in.Compute {
		case ir.Float32:
			k = prepareFloats[float32](b, values, in)
		case ir.Float64:
			k = prepareFloats[float64](b, values, in)
		}
	}
	if k == nil {
		return nil, fmt.Errorf("%w: %T on these types", errors.ErrUnsupported, in.Op)
	}
	return k, nil
}

// prepareFloats returns nil for an instruction that it does not know.
func prepareFloats[T kernel.Float](b Backend, values []ir.Value, in *ir.Instr) backend.Kernel {
	switch op := in.Op.(type) {
	case ir.Map:
		return prepareMap[T](b, values, op, in)
	case ir.Reduce:
		return prepareReduce[T](b, values, op, in)
	case ir.AddParts:
		return prepareAddParts[T](in)
	case ir.Check:
		return prepareCheck[T](op, in)
	case ir.Product:
		return prepareProduct[T](b, op, in)
	case ir.Convolve:
		return prepareConvolve[T](b, op, in)
	case ir.Scatter:
		return prepareScatter[T](b, values, in)
	case ir.SoftMax:
		return prepareSoftMax[T](b, op, in)
	case ir.Moments:
		return prepareMoments[T](in)
	case ir.Random:
		return prepareRandom[T](op, in)
	}
	return prepareWindows[T](b, in)
}

// run is a kernel that is one function.
type run func(memory []backend.Memory) error

func (f run) Run(memory []backend.Memory) error { return f(memory) }

// elements returns all of the value that v lies in.
func elements[T any](memory []backend.Memory, v *ir.View) []T {
	return kernel.Elements[T](memory[v.Value].Bytes)
}

// dense returns the elements of a dense view.
func dense[T any](memory []backend.Memory, v *ir.View) []T {
	return elements[T](memory, v)[v.Offset:][:v.Size()]
}
