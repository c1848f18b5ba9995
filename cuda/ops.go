package cuda

import (
	"errors"
	"fmt"
	"runtime"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// binaryOp is a op b.
func binaryOp(op driver.Op, a, b tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	x, err := onDevice(a)
	if err != nil {
		return nil, err
	}
	y, err := x.match(b)
	if err != nil {
		return nil, err
	}
	defer runtime.KeepAlive(y)
	return x.launch(driver.Args{Op: op, A: x.pointer, B: y.pointer}, y, opts)
}

// scalarOp is t op s, or if left is false s op t.
func scalarOp(op driver.Op, t tensor.Tensor, s any, left bool, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	x, err := onDevice(t)
	if err != nil {
		return nil, err
	}
	if scalar, ok := s.(tensor.Tensor); ok {
		if s, err = scalar.At(); err != nil {
			return nil, err
		}
	}
	args := driver.Args{Op: op, A: x.pointer}
	if !left {
		args.A, args.B = 0, x.pointer
	}
	if args.Scalar, err = x.bitsOf(s); err != nil {
		return nil, err
	}
	return x.launch(args, x, opts)
}

func unaryOp(op driver.Op, t tensor.Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	x, err := onDevice(t)
	if err != nil {
		return nil, err
	}
	return x.launch(driver.Args{Op: op, A: x.pointer}, x, opts)
}

func onDevice(t tensor.Tensor) (*Tensor, error) {
	if t, ok := t.(*Tensor); ok && t != nil {
		return t, nil
	}
	return nil, fmt.Errorf("cuda: one operand is on a device and one, a %T, is on the host: Upload or Download one of them", t)
}

func (t *Tensor) isWith(o *Tensor) error {
	if o.device != t.device {
		return fmt.Errorf("cuda: the operands are on two Devices, %s and %s: Download one and Upload it to the other", t.device.Name(), o.device.Name())
	}
	return nil
}

// match returns other if it can be used elementwise with t.
func (t *Tensor) match(other tensor.Tensor) (*Tensor, error) {
	o, err := onDevice(other)
	if err == nil {
		err = t.isWith(o)
	}
	switch {
	case err != nil:
		return nil, err
	case o.dtype != t.dtype || !o.shape.Eq(t.shape):
		return nil, fmt.Errorf("cuda: the operands differ: a %v of shape %v and a %v of shape %v", t.dtype, t.shape, o.dtype, o.shape)
	}
	return o, nil
}

func (t *Tensor) overlaps(o *Tensor) bool {
	size := driver.Pointer(t.size())
	return t.pointer != o.pointer && t.pointer < o.pointer+size && o.pointer < t.pointer+size
}

func (t *Tensor) needsFloats() error {
	if t.dtype != tensor.Float32 && t.dtype != tensor.Float64 {
		return fmt.Errorf("cuda: operations on the device take float32 or float64, not %v", t.dtype)
	}
	return nil
}

// destination returns where opts put a result like t that comes from t and other, or nil for a
// new tensor. With incr, the result is to be added to that.
func (t *Tensor) destination(other *Tensor, opts []tensor.FuncOpt) (dst *Tensor, incr bool, err error) {
	if err := t.needsFloats(); err != nil {
		return nil, false, err
	}
	o := tensor.ParseFuncOpts(opts...)
	target, incr := o.IncrReuse()
	if target == nil && !o.Safe() {
		target = t
	}
	if target == nil {
		return nil, false, nil
	}
	if dst, err = t.match(target); err == nil && !incr && (dst.overlaps(t) || dst.overlaps(other)) {
		err = errors.New("cuda: the result would overwrite a part of an operand before it is read")
	}
	return dst, incr, err
}

// launch runs a map kernel over t and other, and puts the result where opts say.
func (t *Tensor) launch(args driver.Args, other *Tensor, opts []tensor.FuncOpt) (tensor.Tensor, error) {
	dst, incr, err := t.destination(other, opts)
	if err != nil {
		return nil, err
	}
	kernel := driver.Map32
	if t.dtype == tensor.Float64 {
		kernel = driver.Map64
	}
	args.Count = uint64(t.Size())
	err = t.use(func(d *Device) error {
		run := func(to *Tensor) error {
			args.Dst = to.pointer
			return d.memory.Failed("launch a kernel", d.context.Launch(kernel, args, d.stream))
		}
		if err := other.err(); err != nil {
			return err
		}
		if dst != nil {
			if err := dst.err(); err != nil {
				return err
			}
			if !incr {
				return run(dst)
			}
		}
		result, err := d.makeLocked(t.dtype, t.shape, t.size(), run)
		if err != nil || !incr {
			dst = result
			return err
		}
		defer result.buffer.Dispose()
		defer runtime.KeepAlive(result)
		args = driver.Args{Op: driver.Add, Count: args.Count, A: dst.pointer, B: result.pointer}
		return run(dst)
	})
	return asTensor(dst, err)
}
