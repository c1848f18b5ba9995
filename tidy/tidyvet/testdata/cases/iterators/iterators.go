package iterators

import (
	"fmt"
	"iter"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/testdata/cases/layers"
)

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func inDo(yield func(*tensor.Dense) bool) {
	for range 3 {
		_ = tidy.Do(func(*tidy.Scope) error {
			yield(fresh()) // want `^yield is called inside a scope, which takes over the tensors of the caller's loop body: return the value`
			return nil
		})
	}
}

func afterOpen() iter.Seq2[int, error] {
	return func(emit func(int, error) bool) {
		s := tidy.Open()
		defer s.Close()
		emit(1, nil) // want `yield is called inside a scope`
	}
}

func pass(to func(int) bool, n int) bool { return to(n) }

func inAHelper(yield func(int) bool) {
	defer tidy.Open().Close()
	pass(yield, 1) // want `yield is called in pass inside a scope`
}

func afterTheScope(yield func(*tensor.Dense) bool) {
	for range 3 {
		t, err := tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) { return fresh(), nil })
		if err != nil || !yield(t) {
			return
		}
	}
}

func consumerOfAFaultyIterator() (all []*tensor.Dense) {
	for t := range inDo {
		all = append(all, t)
	}
	return all
}

func loopsInAScope(unknown iter.Seq[*tensor.Dense]) (last *tensor.Dense) {
	_ = tidy.Do(func(*tidy.Scope) error {
		for t := range unknown {
			last = t
		}
		return nil
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		for t := range afterTheScope {
			last = t // want `in the captured variable last`
			break
		}
		return nil
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		for _, t := range slices.All([]*tensor.Dense{fresh()}) {
			last = t // want `in the captured variable last`
		}
		return nil
	})
	return last
}

func carried(batches iter.Seq[tensor.Tensor]) (tensor.Tensor, error) {
	return tidy.Tidy(func(s *tidy.Scope) (h tensor.Tensor, err error) {
		h = fresh()
		bias := fresh()
		for x := range batches {
			s.Own(x)
			if h, err = tensor.Add(h, x); err != nil {
				return nil, err
			}
			fmt.Println(bias) // want `used after the Sweep`
			s.Sweep(h)
		}
		return h, nil
	})
}

func stopsAfterDispose(batches iter.Seq[int]) {
	t := fresh()
	for i := range batches {
		fmt.Println(t)
		if i == 3 {
			tidy.Dispose(t)
			break
		}
	}
}

func predicate(keep func(int) bool) (n int, err error) {
	return tidy.Tidy(func(*tidy.Scope) (int, error) {
		if keep(1) {
			return 1, nil
		}
		return 0, nil
	})
}

type samples struct{ matches int }

func (l *samples) count(match func(*tensor.Dense) bool) {
	defer tidy.Open().Close()
	if match(fresh()) {
		l.matches++
	}
}

func (*samples) all(each func(*tensor.Dense) bool) {
	defer tidy.Open().Close()
	each(fresh()) // want `yield is called inside a scope`
}

func rangesOverOtherNames(l *samples) {
	l.count(func(*tensor.Dense) bool { return true })
	for t := range l.all {
		fmt.Println(t)
	}
	for t := range layers.Batches { // want `yield is called in Batches inside a scope`
		fmt.Println(t)
	}
}

func returnsFromTheLoop(batches iter.Seq[tensor.Tensor]) (tensor.Tensor, error) {
	defer tidy.Open().Close()
	for x := range batches {
		y, err := tensor.Neg(x)
		if err != nil {
			return nil, err
		}
		if y.Size() > 0 {
			return y, nil // want `returned after the Close`
		}
	}
	return nil, nil
}

func keepsWhatItReturns(batches iter.Seq[tensor.Tensor]) tensor.Tensor {
	defer tidy.Open().Close()
	for x := range batches {
		if y, _ := tensor.Neg(x); y.Size() > 0 {
			return tidy.Keep(y)
		}
	}
	return nil
}
