package engine

import (
	"errors"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/shapes"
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
			_, err = shapes.Bytes(1, d.Shape())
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
	size, err := shapes.Bytes(d.Dtype().Size(), d.Shape())
	if err != nil || size == 0 || d.Raw != nil || !poolable(d.Dtype()) {
		return err
	}
	if _, ours := d.Engine().(*Engine); !ours && !replaceable(d.Engine()) {
		return nil
	}
	return back(d, size, false)
}
