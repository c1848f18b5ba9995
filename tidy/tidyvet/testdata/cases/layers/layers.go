package layers

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/history"
)

type Layer interface {
	Forward(tensor.Tensor) (tensor.Tensor, error)
}

// Caching holds on to its input.
type Caching struct{ input tensor.Tensor }

func (l *Caching) Forward(x tensor.Tensor) (tensor.Tensor, error) {
	l.input = x
	return tensor.Neg(x)
}

// Keeping keeps what it holds on to.
type Keeping struct{ output tensor.Tensor }

func (l *Keeping) Forward(x tensor.Tensor) (_ tensor.Tensor, err error) {
	if l.output, err = tensor.Neg(x); err != nil {
		return nil, err
	}
	return tidy.Keep(l.output), nil
}

var Log history.Log

func Fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func Row(t *tensor.Dense) []float32 { return history.Head(t.Float32s()) }

func Record(t *tensor.Dense) { Log.Add(Row(t)) }

func Release(ts ...tensor.Tensor) {
	for _, t := range ts {
		tidy.Dispose(t)
	}
}

func Free(t tensor.Tensor) { tidy.Dispose(t) }

func InScope(fn func() error) error {
	return tidy.Do(func(*tidy.Scope) error { return fn() })
}

var last tensor.Tensor

func Step(*tidy.Scope) error {
	last = Fresh()
	return nil
}

func Faulty() error {
	return tidy.Do(func(*tidy.Scope) error {
		last = Fresh() // want `in the global last`
		return nil
	})
}

// Remember is waived for all its callers.
func Remember(t tensor.Tensor) {
	last = t //tidyvet:ignore only the same scope reads it
}

// Batches is an iterator that does not look like one.
func Batches(each func(*tensor.Dense) bool) {
	defer tidy.Open().Close()
	each(Fresh())
}
