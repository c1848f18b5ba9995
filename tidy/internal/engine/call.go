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
		return tracker.Misuse(denseErr(d))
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

// delegate is begin and stock, for an operation with no route of its own.
func delegate(opts []tensor.FuncOpt, run func() (tensor.Tensor, error), operands ...tensor.Tensor) (tensor.Tensor, error) {
	o, err := begin(opts, operands...)
	if err != nil {
		return nil, err
	}
	return stock(o, run, operands...)
}

// into runs a stock operation that accepts WithReuse, with a new buffer as its target.
func into(dt tensor.Dtype, shape tensor.Shape, dirty bool, run func(target tensor.FuncOpt) (tensor.Tensor, error)) (tensor.Tensor, error) {
	r, err := Result(dt, shape, dirty)
	if err != nil {
		return nil, err
	}
	t, err := run(tensor.WithReuse(r))
	if err != nil {
		Owned(r).Dispose()
	}
	return t, err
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

// plain returns t if the direct routes can take it, and otherwise nil. Stock has
// special cases for a single element, which are left to it.
func plain(t tensor.Tensor) *tensor.Dense {
	if d, ok := t.(*tensor.Dense); ok && d != nil && d.IsNativelyAccessible() && poolable(d.Dtype()) && Plain(d) && len(d.Raw) > int(d.Dtype().Size()) {
		return d
	}
	return nil
}
