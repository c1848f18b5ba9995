package workers

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

func fresh() *tensor.Dense { return tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(4)) }

func show(t tensor.Tensor) { fmt.Println(t) }

func showLater(t tensor.Tensor) { go show(t) }

func started(x tensor.Tensor, unknown func(tensor.Tensor), group *errgroup.Group) error {
	return tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		data := t.Float32s()
		go show(t)                                      // want `^a tensor is used by a goroutine that starts here, .*: wait for the goroutine, or Keep or copy`
		go unknown(t)                                   // want `by a goroutine`
		go func() { fmt.Println(data[0]) }()            // want `a view or data slice is used by a goroutine`
		showLater(t)                                    // want `by a goroutine that starts in showLater`
		group.Go(func() error { return t.Memset(1) })   // want `by a goroutine`
		time.AfterFunc(time.Second, func() { show(t) }) // want `by a goroutine`
		go func() {                                     // want `by a goroutine`
			for {
				show(t)
			}
		}()

		kept := tidy.Keep(fresh())
		go show(kept)
		go show(x)
		go func() { fmt.Println(t.Shape()) }()
		go fmt.Println(slices.Clone(data))
		go func() { x = fresh() }()
		return nil
	})
}

func waitedFor(n int) {
	_ = tidy.Do(func(*tidy.Scope) error {
		var wg sync.WaitGroup
		t := fresh()
		wg.Add(1)
		go func() { defer wg.Done(); show(t) }()
		wg.Go(func() { show(t) })
		wg.Wait()
		return nil
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		var group errgroup.Group
		for range n {
			t := fresh()
			group.Go(func() error { return t.Memset(1) })
		}
		return group.Wait()
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		t, done := fresh(), make(chan struct{})
		for range n {
			go func() { show(t); done <- struct{}{} }()
		}
		for range n {
			<-done
		}
		return nil
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		var wg sync.WaitGroup
		defer wg.Wait()
		jobs := make(chan tensor.Tensor)
		defer close(jobs)
		wg.Go(func() {
			for t := range jobs {
				show(t)
			}
		})
		jobs <- fresh()
		return nil
	})
}

func waitedForTooLate(ctx context.Context) {
	var wg sync.WaitGroup
	_ = tidy.Do(func(*tidy.Scope) error {
		t := fresh()
		wg.Go(func() { show(t) }) // want `by a goroutine`
		return nil
	})
	wg.Wait()
	_ = tidy.Do(func(*tidy.Scope) error {
		t, done := fresh(), make(chan struct{})
		go func() { show(t); close(done) }() // want `by a goroutine`
		select {
		case <-done:
		case <-ctx.Done():
		}
		return nil
	})
	_ = tidy.Do(func(*tidy.Scope) error {
		jobs := make(chan tensor.Tensor)
		go func() { // want `by a goroutine`
			for t := range jobs {
				show(t)
			}
		}()
		jobs <- fresh()
		return nil
	})
}

func sweptFromAReader(out chan<- tensor.Tensor) {
	s := tidy.Open()
	defer s.Close()
	for {
		out <- fresh()   // want `sent on a channel`
		go show(fresh()) // want `by a goroutine`
		out <- tidy.Keep(fresh())
		s.Sweep()
	}
}

func parents(x tensor.Tensor, outside []tensor.Tensor) (tensor.Tensor, error) {
	return tidy.Tidy(func(s *tidy.Scope) (tensor.Tensor, error) {
		var group errgroup.Group
		t, parts := fresh(), make([]tensor.Tensor, 4)
		for i := range parts {
			group.Go(func() (err error) {
				parts[i], err = tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) { return tensor.Add(t, x) }, tidy.Parent(s))
				outside[i] = parts[i] // want `in an element`
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		go func() {
			y, _ := tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) { return tensor.Neg(x) }, tidy.Parent(s))
			show(y)
		}()
		return tensor.Concat(0, parts[0], parts[1:]...)
	})
}

func resultsOverAChannel(x tensor.Tensor) error {
	results := make(chan tensor.Tensor, 4)
	return tidy.Do(func(s *tidy.Scope) error {
		for range 4 {
			go func() {
				y, _ := tidy.Tidy(func(*tidy.Scope) (tensor.Tensor, error) { return tensor.Neg(x) }, tidy.Parent(s))
				results <- y
			}()
		}
		for range 4 {
			show(<-results)
		}
		return nil
	})
}

func scopeOnAWorker(out chan tensor.Tensor) {
	go func() {
		_ = tidy.Do(func(*tidy.Scope) error {
			out <- fresh() // want `sent on a channel`
			return nil
		})
	}()
}

func disposedUnderAGoroutine(n int) {
	var wg sync.WaitGroup
	a, b, c := fresh(), fresh(), fresh()
	for range n {
		wg.Go(func() { show(a) })
	}
	wg.Wait()
	go show(b) // want `used by a goroutine that starts here, and the Dispose on line \d+ may free it first: wait`
	go func() {
		defer tidy.Dispose(c)
		show(c)
	}()
	tidy.Dispose(a, b)
}

func eachDisposesItsOwn(n int) {
	for range n {
		t := fresh()
		go func() {
			show(t)
			tidy.Dispose(t)
		}()
	}
}

func disposedByASibling() {
	var wg sync.WaitGroup
	t := fresh()
	wg.Go(func() { show(t) })
	go func() {
		wg.Wait()
		tidy.Dispose(t)
	}()
}
