// Package lower translates a Gorgonia graph into a program. It does so in two stages.
//
// [Survey] reads the graph once, whatever its shapes. It gives each node a vertex, and decides which nodes run, which values
// are kept afterwards, and which rule translates each. It also finds the mistakes that Gorgonia made while it built the graph, which get
// a correcting rule, a refusal or a warning. The files named survey are this stage.
//
// [Graph.Lower] then applies the rules, for the shapes, slices and modes of that moment. [Program.IsCurrent] says when
// those have changed, and another program is needed. The files named rule have the rules, and operations.go lists them.
//
// Where Gorgonia's result is right, a rule does its arithmetic in the same order, and so gives the same bits. Comments call
// Gorgonia's own machines and operations "stock". An operation that has no rule, or whose
// operands its rule does not take, becomes a [Call] of its own Do.
package lower
