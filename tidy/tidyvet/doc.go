// Package tidyvet finds mistakes of ownership that no runtime can see, such as a
// Data slice that leaves its scope through a captured variable. Its command is in
// cmd/tidyvet, and docs/tidyvet.md lists its reports. The command has a second
// analyser, for the mistakes of Gorgonia's builder, in internal/builder.
//
// # How it works
//
// Each function is lowered from SSA to the few operations that move references
// (program.go, lower.go). A package's lowered functions are its fact, so a helper
// in another package is followed just as a local one is. Gorgonia and tensortidy
// are never lowered: model.go says what their functions do.
//
// Every function that can reach a scope, a Sweep or a Dispose is then run on
// abstract values (value.go, flow.go), with its callees run in place and its loops
// repeated until nothing changes. When a scope closes in such a run, whatever
// older memory still reaches one of its buffers is an escape (escape.go).
//
// Where it cannot follow the program, it assumes that the program is right.
package tidyvet
