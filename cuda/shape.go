package cuda

import (
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
)

// Shape returns the length of each dimension.
func (t *Tensor) Shape() tensor.Shape { return t.shape }

// Strides returns the row-major strides.
func (t *Tensor) Strides() []int { return t.shape.CalcStrides() }

// Dims returns the number of dimensions.
func (t *Tensor) Dims() int { return len(t.shape) }

// Size returns the number of elements.
func (t *Tensor) Size() int { return t.shape.TotalSize() }

// DataSize is Size.
func (t *Tensor) DataSize() int { return t.Size() }

// MemSize returns the size in bytes.
func (t *Tensor) MemSize() uintptr { return uintptr(t.size()) }

// IsScalar reports whether t has no dimensions.
func (t *Tensor) IsScalar() bool { return len(t.shape) == 0 }

// DataOrder is row-major and contiguous.
func (t *Tensor) DataOrder() tensor.DataOrder { return 0 }

// RequiresIterator is false.
func (t *Tensor) RequiresIterator() bool { return false }

// Iterator returns the indices of t's elements in order.
func (t *Tensor) Iterator() tensor.Iterator {
	ap := t.pattern()
	return tensor.NewIterator(&ap)
}

// Engine returns the engine that runs operations on the device.
func (t *Tensor) Engine() tensor.Engine { return engine{} }

// IsNativelyAccessible is false.
func (t *Tensor) IsNativelyAccessible() bool { return false }

// IsManuallyManaged is true.
func (t *Tensor) IsManuallyManaged() bool { return true }

// Dtype returns the type of the elements.
func (t *Tensor) Dtype() tensor.Dtype { return t.dtype }

func (t *Tensor) pattern() tensor.AP {
	return tensor.MakeAP(t.shape.Clone(), t.Strides(), 0, tensor.NotTriangle)
}

// Reshape changes the shape, keeping the number of elements.
func (t *Tensor) Reshape(dims ...int) error {
	size, err := sizeOf(t.dtype, dims)
	if err != nil {
		return err
	}
	if size != t.size() {
		return fmt.Errorf("cuda: cannot reshape %v into %v", t.shape, tensor.Shape(dims))
	}
	t.shape = slices.Clone(dims)
	return nil
}

// Slice returns a view, which must be contiguous.
func (t *Tensor) Slice(cuts ...tensor.Slice) (tensor.View, error) {
	if _, err := t.Pointer(); err != nil {
		return nil, err
	}
	ap := t.pattern()
	sliced, start, end, err := ap.S(t.Size(), cuts...)
	if err != nil {
		return nil, fmt.Errorf("cuda: cannot slice shape %v: %w", t.shape, err)
	}
	if end <= start || end-start != sliced.Size() {
		return nil, fmt.Errorf("cuda: that slice of shape %v is empty or not contiguous, and a device view must be: Download the tensor first", t.shape)
	}
	return &Tensor{
		sealed: dataless, device: t.device, dtype: t.dtype, shape: sliced.Shape(), owner: t.owner,
		pointer: t.pointer + driver.Pointer(uintptr(start)*t.dtype.Size()),
	}, nil
}

// T fails: a device tensor is always row-major.
func (t *Tensor) T(...int) error { return unsupported("T") }

// UT does nothing, since T never succeeds.
func (t *Tensor) UT() {}

// Transpose does nothing, since T never succeeds.
func (t *Tensor) Transpose() error { return nil }
