package cuda_test

import (
	"fmt"
	"log"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy"
)

func Example() {
	dev, err := cuda.Open() // the host, if there is no GPU
	if err != nil {
		log.Fatal(err)
	}
	y, err := tidy.Tidy(func(*tidy.Scope) (*tensor.Dense, error) {
		x, err := dev.Upload(tensor.New(tensor.WithBacking([]float32{1, 2, 3})))
		if err != nil {
			return nil, err
		}
		squares, err := tensor.Mul(x, x)
		if err != nil {
			return nil, err
		}
		return cuda.Download(squares)
	})
	fmt.Println(y.Data(), err, dev.Close())
	// Output: [1 4 9] <nil> <nil>
}

func ExampleMatMul() {
	dev, err := cuda.Open()
	if err != nil {
		panic(err)
	}
	defer func() { _ = dev.Close() }()
	x, err := dev.Upload(tensor.Ones(tensor.Float32, 2, 2))
	if err != nil {
		panic(err)
	}
	y, err := cuda.MatMul(x, x)
	fmt.Println(y.Data(), err)
	// Output: [2 2 2 2] <nil>
}
