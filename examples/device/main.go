// Command device runs a loop of tensor operations on a GPU, or on the host if
// there is none, and shows that it holds a constant amount of memory.
//
//	go run ./examples/device
//	go run -tags tidycuda ./examples/device -gpu
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
)

func main() {
	log.SetFlags(0)
	gpu := flag.Bool("gpu", false, "fail if there is no GPU")
	host := flag.Bool("host", false, "use the host even if there is a GPU")
	flag.Parse()
	var opts []cuda.Option
	if *gpu {
		opts = append(opts, cuda.RequireGPU())
	}
	if *host {
		opts = append(opts, cuda.ForceHost())
	}
	if err := run(os.Stdout, opts...); err != nil {
		log.Fatal("device: ", err)
	}
}

func run(out io.Writer, opts ...cuda.Option) (err error) {
	dev, err := cuda.Open(opts...)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()

	squares := make([]float32, 1<<18)
	for i := range squares {
		squares[i] = float32((i + 1) * (i + 1))
	}
	roots, err := tidy.Tidy(func(s *tidy.Scope) (*tensor.Dense, error) {
		a, err := dev.Upload(tensor.New(tensor.WithBacking(squares)))
		x := a
		for i := 0; i < 30 && err == nil; i++ {
			x, err = newton(x, a)
			s.Sweep(x, a)
		}
		if err != nil {
			return nil, err
		}
		return cuda.Download(x) // the device's tensors are freed here
	}, tidy.Name("square roots"))
	if err != nil {
		return err
	}
	reading, err := gc.Read()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "on %s, the first square roots are %v\n%v\n", dev.Name(), roots.Float32s()[:5], reading)
	return err
}

// newton takes x one step closer to the square root of a: (x + a/x) / 2.
func newton(x, a tensor.Tensor) (tensor.Tensor, error) {
	quotient, err := tensor.Div(a, x)
	if err != nil {
		return nil, err
	}
	sum, err := tensor.Add(x, quotient)
	if err != nil {
		return nil, err
	}
	return tensor.Div(sum, float32(2))
}
