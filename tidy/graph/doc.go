// Package graph runs Gorgonia expression graphs in a fraction of the memory.
//
// Swap gorgonia.NewTapeMachine for [NewMachine] and solver.Step for [Step]. The
// numbers stay the same to the last bit, and each intermediate value is recycled
// after its last use. No scope is needed, though one can add a tidy.Limit.
//
// After a run, these can be read:
//
//   - Variables, scalars, gorgonia.Read targets and the gradients of
//     [BindDualValues]. They belong to no scope.
//   - Other gradients, graph roots and [Outputs]. They are fresh on each run and
//     belong to the caller's scope, or to the collector if there is none.
//
// No other node is given a value.
package graph
