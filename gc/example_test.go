package gc_test

import (
	"errors"
	"fmt"
	"log"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/gc"
	"github.com/tensortidy/tensortidy/tidy"
)

func ExampleConfigure() {
	config, err := gc.Configure(gc.LowerBound(6e9))
	fmt.Println(err)
	fmt.Println(config.LowerBound, config.UpperBound, config.Delay)
	// Output:
	// gc: LowerBound 6000000000 is above UpperBound 5000000000: set both
	// 100000000 5000000000 1s
}

func ExampleGuard() {
	for step := range 3 {
		if stop, ok := errors.AsType[*gc.StopError](gc.Guard()); ok {
			log.Printf("saving at step %d: %v", step, stop)
			return
		}
		fmt.Println("step", step)
	}
	// Output:
	// step 0
	// step 1
	// step 2
}

func ExampleLargestBatch() {
	batch, err := gc.LargestBatch(1<<20, 4096, func(batch int) error {
		x := tidy.New(tensor.Of(tensor.Float32), tensor.WithShape(batch, 1000))
		_, err := tensor.Tanh(x)
		return err
	})
	fmt.Println(batch, err)
	// Output: 131 <nil>
}
