package engine

import (
	"errors"
	"fmt"
	"math"
	"math/bits"

	"gorgonia.org/tensor"
)

// New is tensor.New with its data in the pool. Like it, it panics on bad options.
func New(opts []tensor.ConsOpt) *tensor.Dense {
	d := new(tensor.Dense)
	SetMode(d, Stock)
	if err := construct(d, opts); err != nil {
		panic(err)
	}
	if _, done := d.Engine().(*Engine); done && len(d.Mask()) == 0 && d.IsManuallyManaged() && Plain(d) && d.Dims() > 0 {
		return d
	}
	// tensor.New settles the unusual cases, and checks the shape against the data.
	fixed := tensor.New(func(t tensor.Tensor) { *t.(*tensor.Dense) = *d })
	*d = *fixed
	Track(d)
	return d
}

func construct(d *tensor.Dense, opts []tensor.ConsOpt) (err error) {
	defer func() {
		// tensor.WithShape says this and no more.
		if p := recover(); p == "negative dimension size does not make sense" {
			err = negative(d.Shape())
		} else if p != nil {
			panic(p)
		}
	}()
	for _, opt := range opts {
		if opt == nil {
			return errors.New("tidy: New was given a nil option")
		}
		opt(d)
	}
	if d.Dtype().Type == nil {
		return errors.New("tidy: New needs a dtype: pass tensor.Of or tensor.WithBacking")
	}
	size, err := byteSize(d.Dtype(), d.Shape())
	if err != nil || size == 0 || d.Raw != nil || !poolable(d.Dtype()) {
		return err
	}
	if _, ours := d.Engine().(*Engine); !ours && !replaceable(d.Engine()) {
		return nil
	}
	return back(d, size, false)
}

func negative(shape tensor.Shape) error {
	return fmt.Errorf("tidy: shape %v has a negative dimension", shape)
}

func byteSize(dt tensor.Dtype, shape tensor.Shape) (int64, error) {
	size, overflowed := uint64(dt.Size()), false
	for _, n := range shape {
		if n < 0 {
			return 0, negative(shape.Clone())
		}
		var high uint64
		high, size = bits.Mul64(size, uint64(n))
		overflowed = n != 0 && (overflowed || high != 0 || size > math.MaxInt)
	}
	if overflowed {
		return 0, fmt.Errorf("tidy: the size of a %v tensor of shape %v overflows", dt, shape.Clone())
	}
	return int64(size), nil
}
