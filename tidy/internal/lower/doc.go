// Package lower turns Gorgonia's graphs and solvers into programs. It is the only
// reader of their private fields.
//
// [Survey] reads a graph once, and decides which nodes run and what becomes of
// their values. [Graph.Lower] then builds a [Program] for the shapes, slices and
// modes of that moment, and [Program.Holds] says when to build another.
//
// Each of Gorgonia's operations has a rule. Where stock is right, the rule does
// its arithmetic in stock's order. An operation with no rule, or on operands that
// its rule does not take, becomes a [Call] of its own Do.
package lower
