package uses

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

type state struct{ h, c tensor.Tensor }

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func afterSweep(x tensor.Tensor) error {
	return tidy.Do(func(s *tidy.Scope) error {
		a, b, kept := fresh(), fresh(), tidy.Keep(fresh())
		dataA, dataB := a.Float32s(), fresh().Float32s()
		s.Sweep(a)
		fmt.Println(a, dataA[0], kept, x, b.Shape())
		dataB[0] = 1            // want `a view or data slice is used after the Sweep`
		_, err := tensor.Neg(b) // want `^a tensor is used after the Sweep on line \d+ disposed it: pass it to Sweep, Keep it`
		return err
	})
}

func carried(x tensor.Tensor) (tensor.Tensor, error) {
	return tidy.Tidy(func(s *tidy.Scope) (h tensor.Tensor, err error) {
		h = fresh()
		previous := h
		for i := range 10 {
			next, err := tensor.Add(h, previous)
			if err != nil {
				return nil, err
			}
			previous, h = h, next
			if i%2 == 0 {
				s.Sweep(h, previous)
			}
		}
		return tensor.Add(h, x)
	})
}

func forgetsThePrevious(s *tidy.Scope, x tensor.Tensor) {
	h, previous := x, x
	for range 10 {
		next, _ := tensor.Add(h, previous) // want `used after the Sweep`
		previous, h = h, next
		s.Sweep(h)
	}
}

func forgetsAConstant() error {
	return tidy.Do(func(s *tidy.Scope) (err error) {
		var h tensor.Tensor = fresh()
		bias := fresh()
		for range 10 {
			h, err = tensor.Add(h, bias) // want `used after the Sweep`
			s.Sweep(h)
		}
		return err
	})
}

func (st state) next() state {
	c, _ := tensor.Add(st.c, st.h)
	h, _ := tensor.Tanh(c)
	return state{h, c}
}

func carriedInAStruct(s *tidy.Scope) {
	st := state{fresh(), fresh()}
	for range 10 {
		st = st.next()
		s.Sweep(st)
	}
	for range 10 {
		st = st.next() // want `used in next after the Sweep`
		s.Sweep(st.h)
	}
}

func carriedInLists(s *tidy.Scope) (all []tensor.Tensor) {
	layers, scratch := make([]tensor.Tensor, 3), make([]tensor.Tensor, 3)
	for range 10 {
		for i := range layers {
			scratch[i] = fresh()
			layers[i], _ = tensor.Add(layers[i], scratch[i])
		}
		all = append(all, layers[0])
		s.Sweep(layers, all)
	}
	return all
}

func historyIsSwept() ([]tensor.Tensor, error) {
	return tidy.Tidy(func(s *tidy.Scope) (all []tensor.Tensor, _ error) {
		for range 10 {
			h := fresh()
			all = append(all, h)
			s.Sweep(h)
		}
		return all, nil // want `returned after the Sweep`
	})
}

func carriedOutside(h tensor.Tensor) error {
	return tidy.Do(func(s *tidy.Scope) error {
		for range 10 {
			h, _ = tensor.Neg(h)
			s.Sweep(h)
		}
		tidy.Keep(h)
		return nil
	})
}

func sweepsOnlyItsOwn() error {
	return tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		return tidy.Do(func(inner *tidy.Scope) error {
			inner.Sweep()
			return t.Memset(1)
		})
	})
}

func ownsEachBatch(s *tidy.Scope, batches chan *tensor.Dense, list []*tensor.Dense) {
	for x := range batches {
		s.Own(x)
		fmt.Println(x)
		s.Sweep()
	}
	for _, x := range list {
		s.Own(x)
		s.Sweep()
		fmt.Println(x) // want `used after the Sweep`
	}
}

func afterDispose(x *tensor.Dense, st *state) {
	data := x.Float32s()
	tidy.Dispose(x)
	tidy.Dispose(x)
	fmt.Println(tidy.Disposed(x), x.Shape())
	fmt.Println(data[0]) // want `^a view or data slice is used after the Dispose on line \d+ freed it: dispose it after its last use`

	tidy.Dispose(st.h)
	fmt.Println(st.c, st)
	fmt.Println(st.h) // want `used after the Dispose`

	list := []tensor.Tensor{fresh()}
	tidy.Dispose(list)
	fmt.Println(list[0]) // want `used after the Dispose`

	t := fresh()
	row := t.Float32s()
	_, _ = tidy.FreeVars(&t)
	fmt.Println(t == nil)
	fmt.Println(row) // want `used after the Dispose`
}

func disposeIgnores(st *state) {
	t, plain := fresh(), tensor.Ones(tensor.Float32, 4)
	view, _ := t.Slice(tensor.S(0, 2))
	tidy.Dispose(view, plain, st, &state{h: t})
	fmt.Println(t, view, plain, st.h)
}

func disposedAndReplaced(st *state, x tensor.Tensor, ring []tensor.Tensor, again bool) tensor.Tensor {
	for range 10 {
		next, _ := tensor.Neg(st.h)
		tidy.Dispose(st.h)
		st.h = next
	}
	for i := range ring {
		fmt.Println(ring[i])
		tidy.Dispose(ring[i])
		ring[i] = fresh()
	}
	t := fresh()
	if again {
		tidy.Dispose(t)
		t = fresh()
	}
	h := x
	for range 10 {
		next, _ := tensor.Add(h, t)
		if h != x {
			tidy.Dispose(h)
		}
		h = next
	}
	h, _ = tensor.Add(h, x)
	return h
}

func disposedOnError(check func(tensor.Tensor) error) (tensor.Tensor, error) {
	t := fresh()
	if err := check(t); err != nil {
		tidy.Dispose(t)
		return nil, err
	}
	return t, nil
}

func callsThat(check func(tensor.Tensor) error) {
	t, _ := disposedOnError(check)
	defer tidy.Dispose(t)
	fmt.Println(t)
}

func deferredDispose() []float32 {
	t := fresh()
	defer tidy.Dispose(t)
	return t.Float32s() // want `returned after the Dispose`
}

func ownedAndUsedLater(x tensor.Tensor) {
	_ = tidy.Do(func(s *tidy.Scope) error {
		s.Own(x)
		return nil
	})
	fmt.Println(x) // want `used after the scope on line`
}

func cleanedUpOnError(check func(tensor.Tensor) error) (_ tensor.Tensor, err error) {
	t := fresh()
	defer func() {
		if err != nil {
			tidy.Dispose(t)
		}
	}()
	return t, check(t)
}

func cleanedUpUnlessDone(check func(tensor.Tensor) error) (tensor.Tensor, error) {
	t, done := fresh(), false
	defer func() {
		if !done {
			tidy.Dispose(t)
		}
	}()
	if err := check(t); err != nil {
		return nil, err
	}
	done = true
	return t, nil
}

func callsThose(check func(tensor.Tensor) error) {
	a, _ := cleanedUpOnError(check)
	b, _ := cleanedUpUnlessDone(check)
	fmt.Println(a, b)
}

func disposedOnOnePath(done bool) {
	t := fresh()
	if done {
		tidy.Dispose(t)
	}
	fmt.Println(t) // want `used after the Dispose`
}

func disposedInTheTurnBefore() {
	t := fresh()
	for range 3 {
		fmt.Println(t) // want `used after the Dispose`
		tidy.Dispose(t)
	}
}

func listIsEmptied(s *tidy.Scope) {
	var batch, acts []tensor.Tensor
	for range 10 {
		if batch = append(batch, fresh()); len(batch) == 4 {
			fmt.Println(batch)
			tidy.Dispose(batch)
			batch = batch[:0]
		}
	}
	for range 10 {
		acts = nil
		for range 3 {
			acts = append(acts, fresh())
		}
		fmt.Println(acts[0])
		s.Sweep()
	}
}

func listIsFilledAgain(s *tidy.Scope, acts []tensor.Tensor) {
	gates, states := make([]tensor.Tensor, 3), make([]tensor.Tensor, 3)
	for range 10 {
		for i := range gates {
			gates[i], acts[i] = fresh(), fresh()
		}
		fmt.Println(gates, acts[0])
		for i := range states {
			states[i], _ = tensor.Add(gates[i], states[i]) // want `used after the Sweep`
		}
		s.Sweep()
	}
}

func deferredUseOfAList(s *tidy.Scope, sweep bool) {
	defer fmt.Println([]tensor.Tensor{fresh()}) // want `used after the Sweep`
	if sweep {
		s.Sweep()
	}
}
