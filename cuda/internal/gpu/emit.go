package gpu

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/tensortidy/tensortidy/cuda/internal/kernels"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// command is one launch, of a kernel or of cuBLAS.
type command struct {
	kernel kernels.Kernel
	blocks int
	params unsafe.Pointer
	gemm   *driver.Gemm // if it is cuBLAS's
	links  []link
}

// link is a parameter that is the address of a byte of a value.
type link struct {
	field  *driver.Pointer
	value  ir.ID
	offset int64
}

// failure is what a kernel's code means, which is its place in a list counted from 1.
type failure struct {
	step int
	err  error
}

// emitter turns instructions into commands. Their scratch is more values.
type emitter struct {
	*ir.Program
	useBLAS, fast bool
	status        ir.ID // where kernels say that their data is bad

	commands []command
	failures []failure

	// These are of the instruction at hand.
	step  int
	float ir.Type
	links []link
}

// mostElements bounds a kernel's indices. Tests lower it.
var mostElements = kernels.MostElements

func unsupported(why string) error { return fmt.Errorf("%w: %s", errors.ErrUnsupported, why) }

var (
	errTooLarge = unsupported("it has 2³¹ elements or more")
	errTypes    = unsupported("it is not on floats")
)

// emit adds the commands of an instruction, or none if it returns an error.
func (e *emitter) emit(step int, in *ir.Instr) error {
	before := len(e.commands)
	e.step, e.float = step, in.Compute
	err := e.instr(in)
	if e.links = nil; err != nil {
		e.commands = e.commands[:before]
	}
	return err
}

func (e *emitter) instr(in *ir.Instr) error {
	_, adds := in.Op.(ir.AddParts)
	for i, out := range in.Out {
		// An output that is written whole needs no zeros, and may be written over an input.
		if v := e.Values[out.Value]; v.Zeroed && (adds || out.Size() < v.Len) && (i == 0 || in.Out[i-1].Value != out.Value) {
			all := ir.Whole(out.Value, []int{v.Len})
			if err := e.move(all, all, kernels.Nothing); err != nil {
				return err
			}
		}
	}
	switch op := in.Op.(type) {
	case ir.Call:
		return unsupported("it is a call")
	case ir.Copy:
		return e.copy(in)
	case ir.AddParts:
		return e.addParts(in)
	case ir.Convert:
		return e.convert(in.Out[0], in.In[0])
	case ir.Map:
		return e.mapping(op.Expr, in.In, in.Out)
	case ir.Check:
		return e.check(op, in.In[0])
	}
	if !isSmall(in.In...) || !isSmall(in.Out...) {
		return errTooLarge
	}
	if _, gathers := in.Op.(ir.Gather); gathers {
		return e.gather(in.Out[0], in.In[0], in.In[1])
	}
	if e.float.Size == 0 {
		return errTypes
	}
	switch op := in.Op.(type) {
	case ir.Reduce:
		return e.reduce(op, in.In, in.Out[0])
	case ir.Product:
		return e.product(in.Out[0], in.In[0], in.In[1])
	case ir.Convolve:
		return e.convolve(op, in)
	case ir.Scatter:
		return e.scatter(in.Out[0], in.In[0], in.In[1])
	case ir.Random:
		e.draw(op, in.Out[0], in.In[0])
		return nil
	}
	return e.window(in)
}

func isSmall(views ...ir.View) bool {
	return !slices.ContainsFunc(views, func(v ir.View) bool { return max(v.Size(), v.Span()-v.Offset) > mostElements })
}

// inPieces calls emit on parts of some views of one shape that are small enough.
func inPieces(views []ir.View, emit func([]ir.View) error) error {
	if isSmall(views...) {
		return emit(views)
	}
	shape, axis, longest := views[0].Shape, 0, 0
	for _, v := range views {
		for i, length := range shape {
			if reach := (length - 1) * max(v.Strides[i], 1); reach > longest {
				axis, longest = i, reach
			}
		}
	}
	half := shape[axis] / 2
	for _, part := range [][2]int{{0, half}, {half, shape[axis] - half}} {
		pieces := make([]ir.View, len(views))
		for i, v := range views {
			pieces[i] = v.Slice(axis, part[0], part[1], 1)
		}
		if err := inPieces(pieces, emit); err != nil {
			return err
		}
	}
	return nil
}

// point has a field of the next command's parameter be the address of v's first element.
func (e *emitter) point(field *driver.Pointer, v ir.View) {
	e.links = append(e.links, link{field, v.Value, int64(v.Offset) * int64(e.TypeOf(v).Size)})
}

// failsWith has the next command report bad data as err.
func (e *emitter) failsWith(f *kernels.Failure, err error) {
	e.failures = append(e.failures, failure{e.step, err})
	f.Code = uint32(len(e.failures))
	e.point(&f.Status, ir.View{Value: e.status})
}

// typed returns the kernel for the instruction's floats, given that for float32.
func (e *emitter) typed(k kernels.Kernel) kernels.Kernel {
	if e.float == ir.Float64 {
		return k + 1
	}
	return k
}

func launch[P any](e *emitter, k kernels.Kernel, threads int, params *P) {
	e.commands = append(e.commands, command{kernel: k, blocks: over(threads, kernels.Threads), params: unsafe.Pointer(params), links: e.links})
	e.links = nil
}

// over divides, and rounds up.
func over[T int | int64](n, unit T) T { return (n + unit - 1) / unit }

// arrange fills in the shape and the strides with which a kernel goes through some views,
// taking their axes in the given order. It joins axes that follow one another in all of them.
func arrange(shape *kernels.Shape, operands []kernels.Operand, order []int, views []ir.View) error {
	lengths := make([]int, 0, kernels.MostAxes)
	for _, axis := range slices.Backward(order) {
		length, last := views[0].Shape[axis], len(lengths)-1
		joins := last >= 0
		for i, v := range views {
			joins = joins && v.Strides[axis] == int(operands[i].Strides[last])*lengths[last]
		}
		switch {
		case length == 1:
		case joins:
			lengths[last] *= length
		case len(lengths) == kernels.MostAxes:
			return unsupported("it has too many axes")
		default:
			lengths = append(lengths, length)
			for i, v := range views {
				operands[i].Strides[last+1] = uint32(v.Strides[axis])
			}
		}
	}
	shape.Dims, shape.Axes[0] = uint32(max(len(lengths), 1)), kernels.AxisOf(1)
	for i, length := range lengths {
		shape.Axes[i] = kernels.AxisOf(length)
	}
	return nil
}
