// Package graph runs Gorgonia expression graphs in a fraction of the memory.
//
// Swap gorgonia.NewTapeMachine for [NewMachine] and solver.Step for [Step]. The
// machine plans the whole run first, and recycles each intermediate value after its
// last use. No scope is needed, though one can add a tidy.Limit.
//
// Results equal the tape machine's, bit for bit, wherever that is right. Elsewhere they are
// corrected, or the run fails and names the node: docs/numbers.md lists the cases.
//
// After a run, these can be read:
//
//   - Variables, scalars, gorgonia.Read targets and the gradients of
//     [BindDualValues]. They belong to no scope.
//   - Other gradients, graph roots and [Outputs]. They are new tensors on each run,
//     and belong to the caller's scope, or to the collector if there is none.
//
// No other node has a value, unless [TraceExec] is set.
//
// For attention, norms and losses, see package [github.com/tensortidy/tensortidy/tidy/nn].
package graph
