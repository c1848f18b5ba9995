package engine

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tracker"
)

// Transpose moves the data of a lazily transposed tensor. Most callers ignore
// its error, so its scratch memory must not be refusable. A tensor with gaps gets
// new data without them, since those of a view hold other elements of its parent.
func (*Engine) Transpose(a tensor.Tensor, strides []int) error {
	if _, err := begin(nil, a); err != nil {
		return err
	}
	d := strided(a)
	if d == nil {
		return std.Transpose(a, strides)
	}
	from, _ := layoutOf(d)
	to, size := ir.Whole(0, from.Shape), int(d.Dtype().Size())
	if len(strides) == d.Dims() {
		to.Strides = strides
	}
	if hasGaps(d) {
		// Any but the copy that tensor.Transpose has just made may outlive the current scope.
		if callerName(2) != inTensor+"Transpose" || repack(d, to, d.Raw, from) != nil {
			data := make([]byte, d.Size()*size)
			copyView(size, data, to, d.Raw, from)
			detach(d, data)
		}
		markContiguous(d)
		return nil
	}
	tracker.Scratch(int64(len(d.Raw)), func(scratch []byte) {
		copyBytes(scratch, d.Raw)
		copyView(size, d.Raw, to, scratch, from)
	})
	return nil
}

// interleave fills a new tensor with outer rounds of one chunk from each part.
func interleave(shape tensor.Shape, outer int, parts []*tensor.Dense) (*tensor.Dense, error) {
	r, err := Result(parts[0].Dtype(), shape, true)
	if err != nil {
		return nil, err
	}
	size := 1
	if movable(r) {
		size = int(r.Dtype().Size())
	}
	round, offset := len(r.Raw)/size/outer, 0
	for _, p := range parts {
		chunk := len(p.Raw) / size / outer
		chunks := []int{outer, chunk}
		to := ir.View{Offset: offset, Shape: chunks, Strides: []int{round, 1}}
		copyView(size, r.Raw, to, p.Raw, ir.View{Shape: chunks, Strides: []int{chunk, 1}})
		offset += chunk
	}
	return r, nil
}

// partsOf returns the operands of a join if all are plain, or else nil.
func partsOf(name string, ts []tensor.Tensor) ([]*tensor.Dense, error) {
	parts := make([]*tensor.Dense, len(ts))
	for i, t := range ts {
		if t.Dtype() != ts[0].Dtype() {
			return nil, fmt.Errorf("tidy: %s of a %v tensor and a %v one", name, ts[0].Dtype(), t.Dtype())
		}
		parts[i] = contiguous(t)
	}
	if slices.Contains(parts, nil) {
		return nil, nil
	}
	return parts, nil
}

func errNoAxis(name string, shape tensor.Shape, axis int) error {
	return fmt.Errorf("tidy: %s: the shape %v has no axis %d", name, shape, axis)
}

// Concat is StdEng's, but leaves its operands' shapes and masks as they were.
func (*Engine) Concat(t tensor.Tensor, axis int, others ...tensor.Tensor) (tensor.Tensor, error) {
	return onPacked(nil, func(o options, all []tensor.Tensor) (tensor.Tensor, error) {
		return concat(o, axis, all)
	}, append([]tensor.Tensor{t}, others...)...)
}

func concat(o options, axis int, all []tensor.Tensor) (tensor.Tensor, error) {
	if axis < 0 {
		return nil, errNoAxis("Concat", all[0].Shape(), axis)
	}
	parts, err := partsOf("Concat", all)
	if err != nil {
		return nil, err
	}
	var shapes []tensor.Shape
	for _, other := range all[1:] {
		shapes = append(shapes, other.Shape())
	}
	if shape, err := all[0].Shape().Concat(axis, shapes...); err == nil && parts != nil {
		return checked(interleave(shape, shape[:axis].TotalSize(), parts))
	}
	for i := range all {
		all[i] = private(all[i])
	}
	return stock(o, func() (tensor.Tensor, error) { return std.Concat(all[0], axis, all[1:]...) })
}

// StackDense is StdEng's, and checks that the shapes agree.
func (*Engine) StackDense(t tensor.DenseTensor, axis int, others ...tensor.DenseTensor) (tensor.DenseTensor, error) {
	all := []tensor.Tensor{t}
	for _, other := range others {
		all = append(all, other)
	}
	r, err := onPacked(nil, func(o options, all []tensor.Tensor) (tensor.Tensor, error) { return stack(o, axis, all) }, all...)
	stacked, _ := r.(tensor.DenseTensor)
	return stacked, err
}

func stack(o options, axis int, all []tensor.Tensor) (tensor.Tensor, error) {
	shape := all[0].Shape()
	if axis < 0 || axis > len(shape) {
		return nil, fmt.Errorf("tidy: Stack: the shape %v has no place for an axis %d", shape, axis)
	}
	for _, t := range all {
		if !t.Shape().Eq(shape) && (t.Size() != 1 || all[0].Size() != 1) {
			return nil, fmt.Errorf("tidy: Stack of the shapes %v and %v", shape, t.Shape())
		}
	}
	parts, err := partsOf("Stack", all)
	if err != nil {
		return nil, err
	}
	if parts != nil {
		return checked(interleave(slices.Insert(slices.Clone(shape), axis, len(all)), ir.Size(shape[:axis]), parts))
	}
	dense := make([]tensor.DenseTensor, len(all))
	for i, t := range all {
		dense[i] = t.(tensor.DenseTensor)
	}
	return stock(o, func() (tensor.Tensor, error) { return std.StackDense(dense[0], axis, dense[1:]...) }, all...)
}

// Repeat is StdEng's.
func (*Engine) Repeat(t tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	return onPacked(nil, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) { return repeat(o, ts[0], axis, repeats) }, t)
}

// RepeatReuse is StdEng's.
func (*Engine) RepeatReuse(t, reuse tensor.Tensor, axis int, repeats ...int) (tensor.Tensor, error) {
	return onPacked([]tensor.FuncOpt{tensor.WithReuse(reuse)}, func(o options, ts []tensor.Tensor) (tensor.Tensor, error) {
		return repeat(o, ts[0], axis, repeats)
	}, t)
}

func repeat(o options, t tensor.Tensor, axis int, repeats []int) (tensor.Tensor, error) {
	shape, length, err := repeatedShape(t.Shape(), axis, repeats)
	if err != nil {
		return nil, err
	}
	if o.reuse != nil && !o.reuse.Shape().Eq(shape) {
		return nil, fmt.Errorf("tidy: Repeat: a result of shape %v does not fit a target of shape %v", shape, o.reuse.Shape())
	}
	d := strided(t)
	if d == nil || shape.TotalSize() == 0 || o.reuse != nil && strided(o.reuse) == nil {
		if o.reuse == nil {
			return stock(o, func() (tensor.Tensor, error) { return std.Repeat(t, axis, repeats...) }, t)
		}
		if d, ok := t.(*tensor.Dense); ok {
			t = Private(d, Stock) // see denseAround
		}
		return std.RepeatReuse(t, o.reuse, axis, repeats...)
	}
	r := contiguous(o.reuse)
	isDirect := r != nil && r.Dtype() == d.Dtype() && !overlap(r, d)
	if !isDirect {
		if r, err = Result(d.Dtype(), shape, true); err != nil {
			return nil, err
		}
	}
	size, inner := int(d.Dtype().Size()), ir.Size(shape[max(axis, 0)+1:])
	if len(repeats) == 1 {
		from := ir.View{Shape: []int{d.Size() / inner, repeats[0], inner}, Strides: []int{inner, 0, 1}}
		copyView(size, r.Raw, ir.Whole(0, from.Shape), d.Raw, from)
	} else {
		rest, width := r.Raw, inner*size
		for i := range d.Size() / inner {
			for range repeats[i%length] {
				rest = rest[copy(rest, d.Raw[i*width:][:width]):]
			}
		}
	}
	if isDirect {
		return r, nil
	}
	return deliver(o, nil, r)
}

// repeatedShape returns the shape of Repeat's result, and the operand's length along the axis. As on
// stock, AllAxes flattens the operand, and a scalar or a vector takes an axis 1 of length 1.
func repeatedShape(of tensor.Shape, axis int, repeats []int) (shape tensor.Shape, length int, err error) {
	shape = slices.Clone(of)
	if axis == tensor.AllAxes {
		shape, axis = tensor.Shape{of.TotalSize()}, 0
	}
	for axis <= 1 && len(shape) <= axis {
		shape = append(shape, 1)
	}
	if axis < 0 || axis >= len(shape) {
		return nil, 0, errNoAxis("Repeat", of, axis)
	}
	length = shape[axis]
	if len(repeats) != 1 && len(repeats) != length || slices.ContainsFunc(repeats, func(n int) bool { return n < 0 }) {
		return nil, 0, fmt.Errorf("tidy: Repeat takes one count, or one for each of %d places, and none below 0: got %v", length, slices.Clone(repeats))
	}
	shape[axis] = tensor.SumInts(repeats)
	if len(repeats) == 1 {
		shape[axis] *= length
	}
	return shape, length, nil
}
