package harness_test

import (
	"fmt"
	"log"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/bench/harness"
	"github.com/tensortidy/tensortidy/tidy"
)

// This is the body of a main function.
func Example() {
	x := tensor.Ones(tensor.Float64, 1<<20)
	step := func(*tidy.Scope) (float64, error) {
		y, err := x.Add(x)
		if err != nil {
			return 0, err
		}
		return y.GetF64(0), nil
	}
	w := harness.Workload{Name: "my step", Warmup: 10, Steps: 100, Variants: []harness.Variant{
		{Name: "stock", Stock: true, Setup: func() (harness.Program, error) {
			return harness.Program{Step: func() (float64, error) { return step(nil) }}, nil
		}},
		{Name: "tensortidy", Setup: func() (harness.Program, error) {
			tidy.Track(x)
			return harness.Program{Step: func() (float64, error) { return tidy.Tidy(step) }}, nil
		}},
	}}
	harness.Serve(w)
	result, err := harness.Compare(w, 5)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result)
}
