// Package ir defines the typed program that a graph is compiled to, and that every back end runs.
//
// A [Program] is a list of instructions over values. A [Value] is a flat array of elements, and a [View]
// selects elements of one with an offset and strides. Reshapes, slices, transpositions and broadcasts are
// all views, so only an [Instr] moves data.
//
// A value is either a temporary or external. Exactly one instruction writes a temporary, before any reads
// it. The program's caller binds the external values, and instructions may write to those any number of times.
// An instruction has no state but its operands. So a pass may drop, move or repeat any instruction that has no
// [Instr.HasEffect], as long as it keeps reads and writes of an external value in order.
//
// Two tables describe the instruction set: [Func.Info] for the functions of an expression, and [Kind.Info] for
// instructions. Passes and back ends ask the tables, and their tests go through every row.
//
// The package imports nothing of Gorgonia or of the tracker.
package ir
