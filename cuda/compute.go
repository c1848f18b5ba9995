package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy"
)

// This file has the tensor operations that compile and run a program of one instruction.

// MatMul returns the product of two matrices of float32 or float64, which belongs to the innermost
// scope. Both must be on one Device, which may be the host. tensor.MatMul takes only the host's.
func MatMul(a, b tensor.Tensor) (tensor.Tensor, error) {
	x, isOnGPU := a.(*Tensor)
	if _, other := b.(*Tensor); !isOnGPU && !other {
		return hostMatMul(a, b)
	}
	y, err := onDevice(b)
	if err == nil {
		_, err = onDevice(a)
	}
	switch {
	case err != nil:
		return nil, err
	case x.dtype != y.dtype || x.Dims() != 2 || y.Dims() != 2 || x.shape[1] != y.shape[0]:
		return nil, fmt.Errorf("cuda: cannot multiply a %v of shape %v by a %v of shape %v", x.dtype, x.shape, y.dtype, y.shape)
	}
	m, k, n := x.shape[0], x.shape[1], y.shape[1]
	return asTensor(compute(ir.Product{}, nil, []int{m, n}, [][]int{{1, m, k}, {1, k, n}, {1, m, n}}, x, y))
}

func hostMatMul(a, b tensor.Tensor) (product tensor.Tensor, err error) {
	x, isDense := a.(*tensor.Dense)
	if y, ok := b.(*tensor.Dense); !isDense || !ok || x == nil || y == nil {
		return nil, fmt.Errorf("cuda: MatMul takes dense tensors, and got a %T and a %T", a, b)
	}
	if tidy.Disposed(a) || tidy.Disposed(b) {
		return nil, fmt.Errorf("cuda: cannot multiply a host tensor: %w", tidy.ErrDisposed)
	}
	return tensor.MatMul(tidy.Track(x.ShallowClone()), b)
}

// compute writes op of the operands to dst, or if that is nil to a new tensor of the given shape.
// viewShapes are the shapes in which the instruction takes the operands, and then the result.
func compute(op ir.Op, dst *Tensor, shape []int, viewShapes [][]int, operands ...*Tensor) (result *Tensor, err error) {
	first := operands[0]
	d, t := first.device, ir.Type{Class: ir.Float, Size: uint8(first.dtype.Size())}
	if err := first.needsFloats(); err != nil {
		return nil, err
	}
	if result = dst; dst != nil {
		operands = append(operands, dst)
	}
	for _, x := range operands {
		if err := errors.Join(x.isWith(first), x.err()); err != nil {
			return nil, err
		}
	}
	if dst == nil {
		size, err := sizeOf(first.dtype, shape)
		if err == nil {
			result, err = d.make(first.dtype, shape, size, func(*Tensor) error { return nil })
		}
		if err != nil {
			return nil, err
		}
		operands = append(operands, result)
	}
	defer runtime.KeepAlive(operands)

	job := backend.Job{Program: new(ir.Program), Once: true}
	var views []ir.View
	for i, x := range operands {
		id := job.Add(ir.Value{Type: t, Len: x.Size(), External: true})
		views, job.Resident = append(views, ir.Whole(id, viewShapes[i])), append(job.Resident, id)
	}
	last := len(views) - 1
	job.Instrs = []ir.Instr{job.NewInstr(op, views[last:], views[:last]...)}
	executable, err := d.backend.Compile(job)
	if err == nil {
		r := backend.NewRunner(executable, backend.NoHooks{})
		for i, x := range operands {
			r.Memory[i].Address = uint64(x.pointer)
		}
		err = r.Run()
	}
	if err != nil && dst == nil {
		result.buffer.Dispose()
	}
	return result, err
}

// elementwise is compute for a result like the operands, which goes where opts say. along gives the shape that op sees.
func elementwise(op ir.Op, opts []tensor.FuncOpt, along func(*Tensor) ([]int, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	x, err := onDevice(operands[0])
	if err != nil {
		return nil, err
	}
	y, err := x.match(operands[len(operands)-1])
	if err != nil {
		return nil, err
	}
	shape, err := along(x)
	if err != nil {
		return nil, err
	}
	dst, incr, err := x.destination(y, opts)
	if err != nil {
		return nil, err
	}
	viewShapes, in := [][]int{shape, shape, shape}, []*Tensor{x, y}[:len(operands)]
	if !incr {
		return asTensor(compute(op, dst, x.shape, viewShapes, in...))
	}
	term, err := compute(op, nil, x.shape, viewShapes, in...)
	if err != nil {
		return nil, err
	}
	defer term.buffer.Dispose()
	return engine{}.Add(dst, term, tensor.UseUnsafe())
}

func applied(t operand, opts []option, write func(e *ir.Expr, x ir.Ref) ir.Ref) (operand, error) {
	return elementwise(ir.Map{Expr: ir.ExprOf(write)}, opts, func(x *Tensor) ([]int, error) { return []int{x.Size()}, nil }, t)
}

func function(f ir.Func, t operand, opts []option) (operand, error) {
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(f, x) })
}

func (engine) Abs(t operand, opts ...option) (operand, error)   { return function(ir.Abs, t, opts) }
func (engine) Sign(t operand, opts ...option) (operand, error)  { return function(ir.Sign, t, opts) }
func (engine) Log(t operand, opts ...option) (operand, error)   { return function(ir.Log, t, opts) }
func (engine) Log2(t operand, opts ...option) (operand, error)  { return function(ir.Log2, t, opts) }
func (engine) Log10(t operand, opts ...option) (operand, error) { return function(ir.Log10, t, opts) }
func (engine) Cbrt(t operand, opts ...option) (operand, error)  { return function(ir.Cbrt, t, opts) }

func (engine) Square(t operand, opts ...option) (operand, error) {
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Mul, x, x) })
}

func (engine) Cube(t operand, opts ...option) (operand, error) {
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Mul, e.Apply(ir.Mul, x, x), x) })
}

func (engine) Inv(t operand, opts ...option) (operand, error) {
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Div, e.Constant(1), x) })
}

func (engine) InvSqrt(t operand, opts ...option) (operand, error) {
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref { return e.Apply(ir.Div, e.Constant(1), e.Apply(ir.Sqrt, x)) })
}

func (engine) Clamp(t operand, low, high any, opts ...option) (operand, error) {
	var bounds [2]float64
	for i, bound := range []any{low, high} {
		v := reflect.ValueOf(bound)
		if !v.CanFloat() || v.Type() != t.Dtype().Type {
			return nil, fmt.Errorf("cuda: Clamp takes floats of one type, and got a tensor of %v and a %T", t.Dtype(), bound)
		}
		bounds[i] = v.Float()
	}
	return applied(t, opts, func(e *ir.Expr, x ir.Ref) ir.Ref {
		return e.Apply(ir.Min, e.Apply(ir.Max, x, e.Constant(bounds[0])), e.Constant(bounds[1]))
	})
}

func softMax(op ir.SoftMax, axis int, opts []option, operands ...operand) (operand, error) {
	return elementwise(op, opts, func(x *Tensor) ([]int, error) {
		if axis < -x.Dims() || axis >= x.Dims() {
			return nil, fmt.Errorf("cuda: a tensor of shape %v has no axis %d", x.shape, axis)
		}
		axis = (axis + x.Dims()) % x.Dims()
		return []int{ir.Size(x.shape[:axis]), x.shape[axis], ir.Size(x.shape[axis+1:])}, nil
	}, operands...)
}

func (engine) SoftMax(t operand, axis int, opts ...option) (operand, error) {
	return softMax(ir.SoftMax{}, axis, opts, t)
}

func (engine) LogSoftMax(t operand, axis int, opts ...option) (operand, error) {
	return softMax(ir.SoftMax{Log: true}, axis, opts, t)
}

func (engine) SoftMaxB(y, grad operand, axis int, opts ...option) (operand, error) {
	return softMax(ir.SoftMax{Gradient: true}, axis, opts, y, grad)
}

func (engine) LogSoftMaxB(y, grad operand, axis int, opts ...option) (operand, error) {
	return softMax(ir.SoftMax{Log: true, Gradient: true}, axis, opts, y, grad)
}

func (engine) Sum(t operand, along ...int) (operand, error) { return reduce(ir.SumFromZero, t, along) }
func (engine) Max(t operand, along ...int) (operand, error) { return reduce(ir.MaxFirst, t, along) }

// Sum adds along the given axes, which the result lacks, or with none along all. It is tensor.Sum.
func (t *Tensor) Sum(along ...int) (tensor.Tensor, error) { return engine{}.Sum(t, along...) }

// Max is as Sum, for the greatest element. A NaN counts as the greatest.
func (t *Tensor) Max(along ...int) (tensor.Tensor, error) { return engine{}.Max(t, along...) }

func reduce(fold ir.Fold, t operand, along []int) (operand, error) {
	x, err := onDevice(t)
	if err != nil {
		return nil, err
	}
	if len(along) == 0 {
		along = ir.Axes(x.Dims())
	}
	kept, shape := slices.Clone([]int(x.shape)), []int{}
	for i, axis := range along {
		if axis < 0 || axis >= x.Dims() || slices.Contains(along[:i], axis) {
			return nil, fmt.Errorf("cuda: cannot reduce shape %v along %v: want axes of it, each once", x.shape, along)
		}
		kept[axis] = 1
	}
	for axis, length := range x.shape {
		if !slices.Contains(along, axis) {
			shape = append(shape, length)
		}
	}
	return asTensor(compute(ir.Reduce{Expr: ir.Identity, Fold: fold}, nil, shape, [][]int{x.shape, kept}, x))
}
