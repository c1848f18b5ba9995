package helpers

import (
	"fmt"
	"io"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/history"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/layers"
)

func acrossPackages(x *tensor.Dense, log *history.Log, caching *layers.Caching, keeping *layers.Keeping, out []any) error {
	return tidy.Do(func(*tidy.Scope) error {
		t := layers.Fresh()
		out[0] = layers.Fresh() // want `a tensor outlives`
		out[1] = layers.Row(t)  // want `a view or data slice outlives`
		out[2] = layers.Row(x)
		out[3] = history.Copy(t.Float32s())
		log.Add(t.Float32s()) // want `^a view or data slice outlives its scope, since Add stores it in the field rows: return it`
		log.AddCopy(t.Float32s())
		layers.Record(t) // want `since Record stores it`
		layers.Record(x)
		_, _ = caching.Forward(t) // want `since Forward stores it in the field input`
		out[4], _ = keeping.Forward(t)
		_, _ = new(layers.Caching).Forward(t)
		return layers.Faulty()
	})
}

func throughAnInterface(unknown layers.Layer, out []tensor.Tensor) error {
	stack := []layers.Layer{&layers.Keeping{}, &layers.Caching{}}
	return tidy.Do(func(*tidy.Scope) (err error) {
		for _, l := range stack {
			_, _ = l.Forward(layers.Fresh()) // want `since Forward stores it`
		}
		out[0], err = unknown.Forward(layers.Fresh()) // want `in an element`
		return err
	})
}

type dataset interface{ Batch(int) tensor.Tensor }

func unknownSource(d dataset) (batch tensor.Tensor) {
	_ = tidy.Do(func(*tidy.Scope) error {
		batch = d.Batch(0)
		return nil
	})
	return batch
}

func disposedByAHelper() {
	a, b, c := layers.Fresh(), layers.Fresh(), layers.Fresh()
	layers.Free(a)
	layers.Record(a) // want `used in Record after the Dispose on line`
	layers.Free(b)
	fmt.Println(c)
}

type trainer struct{ last tensor.Tensor }

func (tr *trainer) step(*tidy.Scope) error {
	tr.last = layers.Fresh() // want `in the field last`
	return nil
}

var last tensor.Tensor

func step(*tidy.Scope) (int, error) {
	last = layers.Fresh() // want `in the global last`
	return 0, nil
}

func namedFunctions(tr *trainer) {
	_ = tidy.Do(tr.step)
	_ = tidy.Do(tr.step)
	_, _ = tidy.Tidy(step)
	_ = tidy.Do(layers.Step) // want `since Step stores it in the global last`
}

func inScope(fn func()) { _ = tidy.Do(func(*tidy.Scope) error { fn(); return nil }) }

func wrappers() (out tensor.Tensor) {
	_ = layers.InScope(func() error {
		out = layers.Fresh() // want `in the captured variable out`
		return nil
	})
	inScope(func() {
		out = layers.Fresh() // want `in the captured variable out`
	})
	save := func(t tensor.Tensor) { out = t }
	_ = tidy.Do(func(*tidy.Scope) error {
		save(layers.Fresh()) // want `since a function literal stores it`
		return nil
	})
	return out
}

func registered(register func(func(*tidy.Scope) (tensor.Tensor, error))) (out tensor.Tensor) {
	register(func(*tidy.Scope) (tensor.Tensor, error) {
		out = layers.Fresh() // want `in the captured variable out`
		last = layers.Fresh()
		return last, nil
	})
	return out
}

func literalWithTheScopeOfItsCaller() error {
	return tidy.Do(func(s *tidy.Scope) error {
		var h tensor.Tensor
		step := func(s *tidy.Scope) error {
			h = layers.Fresh()
			s.Sweep(h)
			return nil
		}
		return step(s)
	})
}

func deep1(n int) { deep2(n) }
func deep2(n int) { deep3(n) }
func deep3(n int) { deep4(n) }
func deep4(n int) { deep5(n) }
func deep5(int)   { last = layers.Fresh() }

func farBelow() error {
	return tidy.Do(func(*tidy.Scope) error {
		deep1(0) // want `since deep1 stores it in the global last`
		return nil
	})
}

type named struct {
	layers.Caching
	name string
}

type stacked struct{ layers.Layer }

type labelled struct{ *tensor.Dense }

func promotedMethods(n *named, out []any) error {
	return tidy.Do(func(*tidy.Scope) error {
		var direct, keeping layers.Layer = n, &stacked{&layers.Keeping{}}
		_, _ = direct.Forward(layers.Fresh()) // want `since Forward stores it in the field input`
		out[0], _ = keeping.Forward(layers.Fresh())
		var t tensor.Tensor = labelled{layers.Fresh()}
		out[1] = t.Data() // want `a view or data slice`
		out[2] = t.Shape()
		return nil
	})
}

func promotedFromAnInterface(c *layers.Caching) error {
	return tidy.Do(func(*tidy.Scope) error {
		_, err := layers.Layer(stacked{c}).Forward(layers.Fresh()) // want `since Forward stores it in the field input`
		return err
	})
}

func floats[T interface{ Float32s() []float32 }](t T) []float32 { return t.Float32s() }

func interfacesOfOurOwn(out []any) {
	var closer io.Closer = tidy.Open()
	defer closer.Close()
	var t interface {
		Data() any
		Strides() []int
	} = layers.Fresh()
	out[0] = t.Data() // want `a view or data slice`
	out[1] = t.Strides()
	out[2] = floats(layers.Fresh()) // want `a view or data slice`
}

type typed[T any] struct{ layers.Caching }

func promotedInAnInstance[T any](open *typed[T], known *typed[int]) error {
	return tidy.Do(func(*tidy.Scope) error {
		fmt.Println([]layers.Layer{open})
		_, err := layers.Layer(known).Forward(layers.Fresh()) // want `since Forward stores it`
		return err
	})
}
