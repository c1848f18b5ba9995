package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/nvidia/driver"
	"github.com/tensortidy/tensortidy/tidy"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// snapshot returns an untracked host copy, which is safe to hold for ever.
func (t *Tensor) snapshot() (*tensor.Dense, error) {
	d := tensor.New(tensor.Of(t.dtype), tensor.WithShape(t.shape...))
	return d, t.read(d.Raw)
}

// Data returns a host copy of the elements. Writing to it does not change t, and makes
// the next run or solver step that uses t fail. Download gives a copy that is yours.
func (t *Tensor) Data() any {
	d := must(t.snapshot())
	t.owner.copies.add(d.Raw)
	return d.Data()
}

// ScalarValue returns the value of a tensor that has no dimensions.
func (t *Tensor) ScalarValue() any { return must(t.snapshot()).ScalarValue() }

// Uintptr returns the address of a host copy, which lasts until the next call,
// because package tensor reads through it. Pointer gives the device's address.
func (t *Tensor) Uintptr() uintptr {
	d := must(t.snapshot())
	t.staged.Store(d)
	return d.Uintptr()
}

// element returns a view of the element at coords.
func (t *Tensor) element(coords []int) (*Tensor, error) {
	if !slices.EqualFunc(coords, t.shape, func(c, size int) bool { return 0 <= c && c < size }) {
		return nil, fmt.Errorf("cuda: coordinates %v are not within shape %v", coords, t.shape)
	}
	at := 0
	for i, c := range coords {
		at = at*t.shape[i] + c
	}
	return &Tensor{device: t.device, dtype: t.dtype, owner: t.owner, pointer: t.pointer + driver.Pointer(uintptr(at)*t.dtype.Size())}, nil
}

// At downloads one element.
func (t *Tensor) At(coords ...int) (any, error) {
	e, err := t.element(coords)
	if err != nil {
		return nil, err
	}
	d, err := e.snapshot()
	if err != nil {
		return nil, err
	}
	return d.Get(0), nil
}

// SetAt sets one element.
func (t *Tensor) SetAt(v any, coords ...int) error {
	e, err := t.element(coords)
	if err != nil {
		return err
	}
	return e.Memset(v)
}

// bitsOf returns a value of t's dtype as a kernel takes it.
func (t *Tensor) bitsOf(v any) (uint64, error) {
	if reflect.TypeOf(v) != t.dtype.Type {
		return 0, fmt.Errorf("cuda: the tensor holds %v, but the value is a %T", t.dtype, v)
	}
	var bits [8]byte
	copy(bits[:], tensor.New(tensor.FromScalar(v)).Raw)
	return binary.LittleEndian.Uint64(bits[:]), nil
}

// Memset fills t with v, on the device.
func (t *Tensor) Memset(v any) error {
	bits, err := t.bitsOf(v)
	if err != nil {
		return err
	}
	return t.use(func(d *Device) error {
		args := driver.Args{Op: driver.Op(t.dtype.Size()), Count: uint64(t.Size()), Dst: t.pointer, Scalar: bits}
		return d.memory.Failed("fill a tensor", d.context.Launch(driver.Fill, args, d.stream))
	})
}

// Zero fills t with zeros, on the device.
func (t *Tensor) Zero() { must(t, t.Memset(reflect.Zero(t.dtype.Type).Interface())) }

// Clone returns a *Tensor on the same device that belongs to the innermost scope.
func (t *Tensor) Clone() any {
	var clone *Tensor
	err := t.use(func(d *Device) (err error) {
		clone, err = d.makeLocked(t.dtype, t.shape, t.size(), func(to *Tensor) error {
			return d.memory.Failed("copy a tensor", d.context.Copy(to.pointer, t.pointer, t.size(), d.stream))
		})
		return err
	})
	return must(clone, err)
}

// IsMaterializable is IsView.
func (t *Tensor) IsMaterializable() bool { return t.IsView() }

// Materialize returns a clone of a view, and any other tensor itself.
func (t *Tensor) Materialize() tensor.Tensor {
	if t.IsView() {
		return t.Clone().(*Tensor)
	}
	return t
}

// Eq reports whether other, on any device or the host, has t's shape and elements.
func (t *Tensor) Eq(other any) bool {
	switch o := other.(type) {
	case *Tensor:
		return o != nil && t.Eq(must(o.snapshot()))
	case *tensor.Dense:
		if o == nil || o.Dtype() != t.dtype || !o.Shape().Eq(t.shape) {
			return false
		}
		host := must(Download(o)) // which puts a view's elements in order
		defer tidy.Dispose(host)
		return must(t.snapshot()).Eq(host)
	}
	return false
}

// Format prints a host copy, or why there cannot be one.
func (t *Tensor) Format(f fmt.State, verb rune) {
	d, err := t.snapshot()
	if err != nil {
		_, _ = fmt.Fprintf(f, "<%v %v on %s: %v>", t.dtype, t.shape, t.device.Name(), err) // fmt reports a failed write itself
		return
	}
	d.Format(f, verb)
}

// String is what Format prints for %v.
func (t *Tensor) String() string { return fmt.Sprint(t) }

// WriteNpy writes a host copy in NumPy's format.
func (t *Tensor) WriteNpy(w io.Writer) error {
	d, err := t.snapshot()
	if err != nil {
		return err
	}
	return d.WriteNpy(w)
}

// GobEncode encodes a host copy, which decodes into a *tensor.Dense.
func (t *Tensor) GobEncode() ([]byte, error) {
	d, err := t.snapshot()
	if err != nil {
		return nil, err
	}
	return d.GobEncode()
}

// MarshalJSON fails, where encoding/json would write "{}" and lose the data.
func (t *Tensor) MarshalJSON() ([]byte, error) {
	return nil, errors.New("cuda: a device tensor has no JSON form: encode its Data and Shape")
}

var errDecode = errors.New("cuda: cannot decode into a device tensor: decode into a *tensor.Dense and Upload that")

// ReadNpy fails. Read into a *tensor.Dense and Upload that.
func (t *Tensor) ReadNpy(io.Reader) error { return errDecode }

// GobDecode fails. Decode into a *tensor.Dense and Upload that.
func (t *Tensor) GobDecode([]byte) error { return errDecode }

// Apply fails: a Go function cannot run on the device.
func (t *Tensor) Apply(any, ...tensor.FuncOpt) (tensor.Tensor, error) {
	return nil, unsupported("Apply")
}
