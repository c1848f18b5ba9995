package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tracker"
)

// New returns a zeroed tensor on d that belongs to the innermost scope. It holds
// numbers or bools of up to 8 bytes each, and at least one of them.
func (d *Device) New(dt tensor.Dtype, shape ...int) (result tensor.Tensor, err error) {
	size, err := sizeOf(dt, shape)
	if err != nil {
		return nil, err
	}
	if !d.IsGPU() {
		if err := d.with(func() error { return nil }); err != nil {
			return nil, err
		}
		return asTensor(onHost(dt, shape, nil))
	}
	return asTensor(d.make(dt, shape, size, func(t *Tensor) error {
		return d.memory.Failed("zero a tensor", d.context.Zero(t.pointer, size, d.stream))
	}))
}

func asTensor[T tensor.Tensor](t T, err error) (tensor.Tensor, error) {
	if err != nil {
		return nil, err
	}
	return t, nil
}

func sizeOf(dt tensor.Dtype, shape tensor.Shape) (int64, error) {
	if dt.Type == nil || dt.Kind() > reflect.Complex64 {
		return 0, fmt.Errorf("cuda: a device tensor holds numbers or bools of up to 8 bytes, not %v", dt.Type)
	}
	size, err := shapes.Bytes(dt.Size(), shape)
	if err == nil && size == 0 {
		err = fmt.Errorf("cuda: a device tensor cannot be empty, as shape %v is", slices.Clone([]int(shape)))
	}
	return size, err
}

// onHost returns a tracked host tensor that fill, if not nil, has written.
func onHost(dt tensor.Dtype, shape tensor.Shape, fill func(raw []byte) error) (t *tensor.Dense, err error) {
	defer func() {
		if p := recover(); p != nil {
			if t, err = nil, tracker.Explain(p); err == nil {
				panic(p)
			}
		}
	}()
	if t = tidy.New(tensor.Of(dt), tensor.WithShape(shape...)); fill != nil {
		if err := fill(t.Raw); err != nil {
			tidy.Dispose(t)
			return nil, err
		}
	}
	return t, nil
}

// Upload returns a copy on d of a dense host tensor, which may be a view. The
// copy is row-major, and belongs to the innermost scope.
func (d *Device) Upload(from tensor.Tensor) (tensor.Tensor, error) {
	dense, raw, err := rowMajorBytes(from)
	if err != nil {
		return nil, err
	}
	if !d.IsGPU() {
		t, err := d.New(dense.Dtype(), dense.Shape()...)
		if err == nil {
			copy(t.(*tensor.Dense).Raw, raw)
		}
		return t, err
	}
	return asTensor(d.make(dense.Dtype(), dense.Shape(), int64(len(raw)), func(t *Tensor) error {
		return d.memory.Failed("upload", d.context.Upload(t.pointer, raw, d.stream))
	}))
}

// rowMajorBytes returns a host tensor's elements in order, copying only if it must.
func rowMajorBytes(t tensor.Tensor) (*tensor.Dense, []byte, error) {
	d, ok := t.(*tensor.Dense)
	switch {
	case !ok || d == nil:
		return nil, nil, fmt.Errorf("cuda: want a host tensor, which is a non-nil *tensor.Dense, but got %T", t)
	case tidy.Disposed(d):
		return nil, nil, fmt.Errorf("cuda: cannot copy a host tensor: %w", tidy.ErrDisposed)
	}
	size, err := sizeOf(d.Dtype(), d.Shape())
	switch {
	case err != nil:
		return nil, nil, err
	case d.IsMasked() || !d.IsNativelyAccessible():
		return nil, nil, errors.New("cuda: cannot copy a host tensor that is masked or inaccessible")
	case size == int64(len(d.Raw)) && (d.Size() == 1 || slices.Equal(d.Strides(), d.Shape().CalcStrides())):
		return d, d.Raw, nil
	}
	raw, width := make([]byte, 0, size), int(d.Dtype().Size())
	it := d.Iterator()
	for i, err := it.Next(); err == nil; i, err = it.Next() {
		raw = append(raw, d.Raw[i*width:(i+1)*width]...)
	}
	if int64(len(raw)) != size {
		return nil, nil, fmt.Errorf("cuda: a host tensor of shape %v yields %d bytes, not %d", d.Shape(), len(raw), size)
	}
	return d, raw, nil
}

// Download returns a host copy of t that belongs to the innermost scope. It waits
// for the work that computes t. t may be on the host already.
func Download(t tensor.Tensor) (*tensor.Dense, error) {
	if t, ok := t.(*Tensor); ok && t != nil {
		return onHost(t.dtype, t.shape, t.read)
	}
	d, raw, err := rowMajorBytes(t)
	if err != nil {
		return nil, err
	}
	return onHost(d.Dtype(), d.Shape(), func(to []byte) error { copy(to, raw); return nil })
}
