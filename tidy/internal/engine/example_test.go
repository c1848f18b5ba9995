package engine_test

import (
	"fmt"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
)

// This is the example of docs/targets.md.
func Example_targets() {
	m := tidy.Track(tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float32{7, 4, 0, 2, 8, 0})))
	column := func(i int) tensor.Tensor { v, _ := m.Slice(nil, tensor.S(i)); return v }
	a, b, sum := column(0), column(1), column(2)

	_, err1 := tensor.MaxBetween(a, b, tensor.WithReuse(b)) // b = max(a, b)
	_, err2 := tensor.Mul(a, b, tensor.WithIncr(sum))       // sum += a * b
	_, err3 := tensor.Neg(a, tensor.UseUnsafe())            // a = -a
	fmt.Println(m.Data(), err1, err2, err3)
	// Output: [-7 7 49 -2 8 16] <nil> <nil> <nil>
}
