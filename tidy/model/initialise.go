package model

import (
	"fmt"
	"reflect"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// A weight gets its value only when that is needed. So planning allocates none, and a Load runs no initialiser.

// initialise gives the entries their values. Initialisers run in the order in which they were asked for, so
// those before the last of these run too. The caller holds no lock of the weights.
//
// One that fails is an error only if its entry is among these. What they leave is collected now and then. With frugally, that is every few MiB.
func (w *store) initialise(frugally bool, entries ...*entry) error {
	isDue := func(e *entry) bool { return e.isPending() && (!e.hasFailed || slices.Contains(entries, e)) }
	next := func() (e *entry, asked entry, err error) { // asked is a copy of e, which a Set may change meanwhile
		err = w.reading(func() error {
			if slices.ContainsFunc(entries, (*entry).isPending) {
				e = w.pending[slices.IndexFunc(w.pending, isDue)]
				asked = *e
			}
			return nil
		})
		return e, asked, err
	}
	if e, _, err := next(); e == nil {
		return err
	}
	return w.initialising.Do(func() error {
		const few = 2 << 20
		var garbage, made int64
		for {
			e, asked, err := next()
			if garbage >= few && (e == nil || frugally || garbage > made*3/4) {
				freeGarbage(frugally)
				garbage = 0
			}
			if e == nil {
				return err
			}
			if err := w.initialiseOne(e, asked.Form, asked.init); err != nil {
				w.mu.Lock()
				e.hasFailed = true
				w.mu.Unlock()
				if slices.Contains(entries, e) {
					return fmt.Errorf("initialising %q: %w", e.name, err)
				}
			}
			garbage, made = garbage+garbageOf(asked.Form), made+asked.bytes()
		}
	})
}

// garbageOf returns how much an initialiser allocates. Gorgonia's draw float64s, and then convert them.
func garbageOf(f bridge.Form) int64 { return (8 + 4) * int64(ir.Size(f.Shape)) }

// initialiseAll is initialise for every entry.
func (w *store) initialiseAll(frugally bool) error {
	w.mu.RLock()
	pending := slices.Clone(w.pending)
	w.mu.RUnlock()
	return w.initialise(frugally, pending...)
}

func (w *store) initialiseOne(e *entry, f bridge.Form, init G.InitWFn) error {
	var elements any
	err := recovering(func() error {
		if len(f.Shape) == 0 {
			elements = init(f.Dtype, 1)
		} else {
			elements = init(f.Dtype, slices.Clone(f.Shape)...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if size := ir.Size(f.Shape); reflect.TypeOf(elements) != reflect.SliceOf(f.Dtype.Type) || reflect.ValueOf(elements).Len() != size {
		return fmt.Errorf("its initialiser must return a []%v of length %d", f.Dtype, size)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if e.value != nil || w.closed { // it was set or loaded meanwhile
		return nil
	}
	v, err := w.newTensor(purposeWeights, f)
	if err == nil {
		err = copyValue(v, tensor.New(tensor.WithBacking(elements)))
	}
	if err != nil {
		bridge.Discard(v)
		return err
	}
	e.value, e.init = v, nil
	for len(w.pending) > 0 && w.pending[0].value != nil {
		w.pending = w.pending[1:]
	}
	return nil
}

// recovering calls the user's code, and returns a panic in it as an error.
func recovering(fn func() error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case error:
			err = p
		default:
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return fn()
}
