// Package tidy gives Gorgonia programs scoped ownership of tensor memory.
//
// [Tidy] tracks the tensors allocated while its function runs, spares what the
// function returns, and recycles the rest at once. A result is tracked if its
// first tensor operand came from [New] or went through [Track], or is such a
// result itself. It belongs to the innermost open scope of the goroutine that
// computed it. Values have stock Gorgonia's bits, except where those are wrong.
//
// A disposed tensor loses its data, and using it fails. A view or a Data slice
// that outlives its scope cannot be emptied, and reads recycled memory. Return
// it, [Keep] it, or find it with TIDY_CHECKED=1 or with the analyser
// [github.com/tensortidy/tensortidy/tidy/tidyvet].
//
// Importing this package calls tensor.DontUsePool. That pool hands one header to
// two goroutines when a tensor is returned to it while still referenced, which
// Gorgonia's solvers do. Do not turn it back on.
//
// For expression graphs, see package [github.com/tensortidy/tensortidy/tidy/graph].
package tidy

import "gorgonia.org/tensor"

func init() { tensor.DontUsePool() }
