package engine

import (
	"errors"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tracker"
)

// options are the tensor.FuncOpts of one call.
type options struct {
	reuse, incr  tensor.Tensor
	unsafe, same bool
}

// fresh reports whether the call makes a new tensor for its result.
func (o options) fresh() bool { return o.reuse == nil && o.incr == nil && !o.unsafe }

// target returns the tensor that the call writes to, or nil if it is fresh.
func (o options) target(first tensor.Tensor) tensor.Tensor {
	switch {
	case o.incr != nil:
		return o.incr
	case o.reuse != nil:
		return o.reuse
	case o.unsafe:
		return first
	}
	return nil
}

var (
	inPlace  = []tensor.FuncOpt{tensor.UseUnsafe()}
	sameType = []tensor.FuncOpt{tensor.AsSameType()}
)

var optionScratch = sync.Pool{New: func() any { return new(tensor.OpOpt) }}

// begin reads the options and refuses a call that involves a disposed tensor.
func begin(opts []tensor.FuncOpt, operands ...tensor.Tensor) (o options, err error) {
	if len(opts) > 0 {
		parsed := optionScratch.Get().(*tensor.OpOpt)
		for _, opt := range opts {
			opt(parsed)
		}
		o = options{parsed.Reuse(), parsed.Incr(), !parsed.Safe(), parsed.Same()}
		*parsed = tensor.OpOpt{}
		optionScratch.Put(parsed)
		if err := errors.Join(onHost(o.reuse), onHost(o.incr)); err != nil {
			return o, err
		}
	}
	for _, t := range operands {
		if err := onHost(t); err != nil {
			return o, err
		}
	}
	return o, nil
}

var errDeviceOperand = errors.New("tidy: one operand is on the host and one on a device: upload the first or download the second")

func onHost(t tensor.Tensor) error {
	if d, ok := t.(*tensor.Dense); ok {
		if err := denseErr(d); err != nil {
			return tracker.Misuse(err)
		}
		return nil
	}
	if _, ok := t.(tracker.Holder); ok {
		return errDeviceOperand
	}
	return nil
}

// asTensor returns an operand if it is a tensor, and otherwise nil.
func asTensor(operand any) tensor.Tensor {
	t, _ := operand.(tensor.Tensor)
	return t
}

// stock runs one of StdEng's operations and settles its result.
func stock(o options, run func() (tensor.Tensor, error), operands ...tensor.Tensor) (t tensor.Tensor, err error) {
	defer func() {
		// Clone can report a refused allocation only by a panic.
		if p := recover(); p != nil {
			refused, ok := p.(error)
			if !ok || !errors.Is(refused, tracker.ErrOutOfMemory) {
				panic(p)
			}
			t, err = nil, refused
		}
	}()
	if t, err = run(); err != nil || t == o.reuse || t == o.incr {
		return t, err
	}
	if d, ok := t.(*tensor.Dense); ok && !slices.Contains(operands, t) && !d.IsView() && hasGaps(d) {
		defer Owned(d).Dispose()
		return checked(pack(d)) // stock cloned a view, gaps and all
	}
	return checked(t, settle(t, operands...))
}

func with(opts []tensor.FuncOpt, one tensor.FuncOpt) []tensor.FuncOpt {
	return append(opts[:len(opts):len(opts)], one)
}

func checked[T tensor.Tensor](t T, err error) (tensor.Tensor, error) {
	if err != nil {
		return nil, err
	}
	return t, nil
}

// contiguous returns t if its data is exactly its elements, in row-major order, and otherwise nil.
func contiguous(t tensor.Tensor) *tensor.Dense {
	if d, ok := t.(*tensor.Dense); ok && d != nil && d.IsNativelyAccessible() && (isFloat(d) || poolable(d.Dtype())) && Plain(d) {
		return d
	}
	return nil
}

// contiguousMany is contiguous for a tensor of several elements. Stock has special cases for a single one.
func contiguousMany(t tensor.Tensor) *tensor.Dense {
	if d := contiguous(t); d != nil && !single(d) {
		return d
	}
	return nil
}

// single reports whether d's data is one element.
func single(d *tensor.Dense) bool { return len(d.Raw) == int(d.Dtype().Size()) }

func isFloat(d *tensor.Dense) bool {
	return d != nil && (hasType(d, &tensor.Float32) || hasType(d, &tensor.Float64))
}

func alike(a, b *tensor.Dense) bool {
	return a != nil && b != nil && a.Dtype() == b.Dtype() && slices.Equal(a.Shape(), b.Shape())
}

// noKernel is the panic of a switch on the types of isFloat, if d's is not among its cases.
func noKernel(d *tensor.Dense) string {
	return "tidy: internal error: no kernel for " + d.Dtype().String()
}
