// Command rnn runs a recurrent cell over a long stream in constant memory. It is
// plain tensor code: Sweep carries the state from step to step, and Own takes over
// the batches that another goroutine prefetches.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"os"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

const batch, inputs, width = 32, 64, 128

func main() {
	log.SetFlags(0)
	steps := flag.Int("steps", 2000, "the length of the stream")
	flag.Parse()
	if *steps < 1 {
		log.Fatalf("rnn: -steps is %d, and must be at least 1", *steps)
	}
	if _, _, err := run(*steps, os.Stdout); err != nil {
		log.Fatal("rnn: ", err)
	}
}

type cell struct{ wx, wh *tensor.Dense }

func newCell() cell {
	glorot := seeded.New(1).GlorotNormal(1)
	weight := func(shape ...int) *tensor.Dense {
		return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(glorot(tensor.Float32, shape...)))
	}
	return cell{weight(inputs, width), weight(width, width)}
}

// next returns tanh(x·wx + h·wh). It knows nothing of scopes.
func (c cell) next(h, x tensor.Tensor) (tensor.Tensor, error) {
	fromInput, err := tensor.MatMul(x, c.wx)
	if err != nil {
		return nil, err
	}
	fromState, err := tensor.MatMul(h, c.wh)
	if err != nil {
		return nil, err
	}
	sum, err := tensor.Add(fromInput, fromState)
	if err != nil {
		return nil, err
	}
	return tensor.Tanh(sum)
}

// fill writes one step of the stream: a sine wave for each input.
func fill(x *tensor.Dense, step int) *tensor.Dense {
	data := x.Float32s()
	for i := range data {
		data[i] = float32(math.Sin(float64(step*(1+i%inputs))/100 + float64(i/inputs)))
	}
	return x
}

// prefetch makes batches ahead of their use. Its goroutine has no scope, so they
// are unscoped, and any that are never received go to the collector.
func prefetch(ctx context.Context, steps int) <-chan *tensor.Dense {
	batches := make(chan *tensor.Dense, 4)
	go func() {
		defer close(batches)
		for step := range steps {
			select {
			case batches <- fill(tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, inputs)), step):
			case <-ctx.Done():
				return
			}
		}
	}()
	return batches
}

// run returns the last state and what the scope counted.
func run(steps int, out io.Writer) (h tensor.Tensor, stats tidy.Stats, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := newCell()
	h, err = tidy.Tidy(func(s *tidy.Scope) (h tensor.Tensor, err error) {
		h = tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, width))
		step := 0
		for x := range prefetch(ctx, steps) {
			s.Own(x)
			if h, err = c.next(h, x); err != nil {
				return nil, err
			}
			s.Sweep(h) // frees x, the intermediates and the previous state
			if step++; step%max(steps/5, 1) == 0 {
				stats = s.Stats()
				if _, err := fmt.Fprintf(out, "step %5d: h[0,0] = %+.5f, %d KiB live, %d KiB at the peak, %d buffers disposed\n",
					step, h.Data().([]float32)[0], stats.Bytes>>10, stats.PeakBytes>>10, stats.Disposed); err != nil {
					return nil, err
				}
			}
		}
		return h, nil
	}, tidy.Name("rnn"))
	return h, stats, err
}
