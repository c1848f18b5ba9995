package engine

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
	"github.com/tensortidy/tensortidy/tracker"
)

var (
	errEmptied     = fmt.Errorf("%w, and a stock VM has taken it over since", tracker.ErrDisposed)
	errCopyToEmpty = fmt.Errorf("%w, or is empty, so nothing can be copied into it", tracker.ErrDisposed)
)

// Err returns why t cannot be used, if it is disposed or is a view of a buffer
// that is disposed and not yet in use again.
func Err(t tensor.Tensor) error {
	switch t := t.(type) {
	case *tensor.Dense:
		return denseErr(t)
	case tracker.Holder:
		return t.Buffer().Err()
	}
	return nil
}

func denseErr(d *tensor.Dense) error {
	if d == nil {
		return nil
	}
	e, ours := d.Engine().(*Engine)
	switch {
	case ours && e.gone != nil:
		return e.gone
	case Data(d) == nil && d.IsManuallyManaged() && !d.IsNativelyAccessible():
		return errEmptied
	}
	return tracker.Find(Data(d)).Err()
}

// attach makes d the header of b, if it looks like the one b was allocated for.
func attach(b tracker.Buffer, d *tensor.Dense) bool {
	return d.IsManuallyManaged() && !d.IsView() && b.Attach(addressOf(d), Data(d), int64(len(d.Raw)), empty)
}

// Owned returns the buffer that t is the header of. It returns the zero Buffer
// for a view, and for a tensor that is built on another's data or on the caller's.
func Owned(t tensor.Tensor) tracker.Buffer {
	switch t := t.(type) {
	case *tensor.Dense:
		if b := tracker.Find(Data(t)); attach(b, t) {
			return b
		}
	case tracker.Holder:
		if !t.IsView() {
			return t.Buffer()
		}
	}
	return tracker.Buffer{}
}

// Adopt makes d, a private header over all of b, the header of b if b has none.
func Adopt(b tracker.Buffer, d *tensor.Dense) bool {
	install(d, d.Raw)
	return attach(b, d)
}

// back gives d, whose shape and dtype are set, a buffer of size bytes.
func back(d *tensor.Dense, size int64, dirty bool) error {
	_, mem, err := tracker.Alloc(tracker.Request{Size: size, Dirty: dirty, Header: addressOf(d), Empty: empty})
	if err == nil {
		install(d, mem)
	}
	return err
}

// Result returns a tracked plain tensor of a shape that is not empty. If dirty,
// the caller must write every element.
func Result(dt tensor.Dtype, shape tensor.Shape, dirty bool) (*tensor.Dense, error) {
	size, err := shapes.Bytes(dt.Size(), shape)
	if err != nil {
		return nil, err
	}
	d := blank(dt, shape, 0)
	return d, back(d, size, dirty)
}

// like returns a dirty tensor laid out as a clone of the plain tensor d would be.
func like(d *tensor.Dense) (*tensor.Dense, error) {
	r := blank(d.Dtype(), d.Shape(), d.DataOrder())
	return r, back(r, int64(len(d.Raw)), true)
}

// settle moves a result that stock left on the heap into the pool. It leaves a
// result that lies in a buffer already, or in the memory of one of the operands.
func settle(t tensor.Tensor, operands ...tensor.Tensor) error {
	d, ok := t.(*tensor.Dense)
	if !ok || d == nil || d.IsView() || !poolable(d.Dtype()) {
		return nil
	}
	for _, o := range operands {
		if o, ok := o.(*tensor.Dense); ok && o != nil && (o == d || Data(o) == Data(d)) {
			return nil
		}
	}
	if len(d.Raw) == 0 || tracker.Find(Data(d)).Live() {
		SetMode(d, Tracked)
		return nil
	}
	heap := d.Raw
	if err := back(d, int64(len(heap)), true); err != nil {
		return err
	}
	copy(d.Raw, heap)
	return nil
}
