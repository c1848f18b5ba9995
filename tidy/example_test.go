package tidy_test

import (
	"errors"
	"fmt"
	"log"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

func ExampleTidy() {
	x := tidy.Track(tensor.Ones(tensor.Float32, 2, 2))
	var h tensor.Tensor
	y, err := tidy.Tidy(func(*tidy.Scope) (_ tensor.Tensor, err error) {
		if h, err = tensor.MatMul(x, x); err != nil {
			return nil, err
		}
		return tensor.Square(h)
	})
	fmt.Println(y.Data(), err, tidy.Disposed(h))
	// Output: [4 4 4 4] <nil> true
}

func ExampleOpen() {
	s := tidy.Open()
	x := tidy.New(tensor.Of(tensor.Float64), tensor.WithShape(8))
	kept := tidy.Keep(x.Clone().(tensor.Tensor))
	fmt.Println(s.Close(), tidy.Disposed(x), tidy.Disposed(kept))
	tidy.Dispose(kept)
	// Output: <nil> true false
}

func ExampleScope_Sweep() {
	err := tidy.Do(func(s *tidy.Scope) (err error) {
		var h tensor.Tensor = tidy.New(tensor.Of(tensor.Float64), tensor.WithShape(2))
		for range 1000 {
			if h, err = tensor.Add(h, 1.0); err != nil {
				return err
			}
			s.Sweep(h)
		}
		fmt.Println(h.Data(), s.Stats().PeakBytes, "bytes at the peak")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1000 1000] 32 bytes at the peak
}

func ExampleLimit() {
	err := tidy.Do(func(*tidy.Scope) error {
		tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(1024, 1024))
		return nil
	}, tidy.Name("request"), tidy.Limit(1<<20))
	fmt.Println(errors.Is(err, tidy.ErrOutOfMemory))
	fmt.Println(err)
	// Output:
	// true
	// tidy: out of memory: scope "request" asked for 4 MiB with 0 B of its 1 MiB limit in use
}

func ExampleParent() {
	x := tidy.Track(tensor.Ones(tensor.Float64, 2))
	sum, err := tidy.Tidy(func(s *tidy.Scope) (tensor.Tensor, error) {
		var parts [2]tensor.Tensor
		var group errgroup.Group
		for i := range parts {
			group.Go(func() (err error) {
				parts[i], err = tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) {
					return tensor.Mul(x, float64(i+1))
				}, tidy.Parent(s))
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		return tensor.Add(parts[0], parts[1])
	})
	fmt.Println(sum.Data(), err)
	// Output: [3 3] <nil>
}
