package graph

import G "gorgonia.org/gorgonia"

// Option configures a Machine.
type Option struct{ apply func(*settings) }

type settings struct {
	bindDuals          bool
	duals, outputs     G.Nodes
	eval               bool
	watchNaN, watchInf bool
}

// BindDualValues gives the nodes, or with none every variable, a gradient of
// their own that each run adds to. A solver's step zeroes it.
func BindDualValues(nodes ...*G.Node) Option {
	return Option{func(s *settings) { s.bindDuals, s.duals = true, append(s.duals, nodes...) }}
}

// EvalMode turns training off in dropout, batch norm and any other
// gorgonia.TrainModeOp. As with the tape machine, the mode is stored in the graph
// when a machine is made, and making one without EvalMode resets batch norm's
// running statistics.
func EvalMode() Option { return Option{func(s *settings) { s.eval = true }} }

// WithNaNWatch fails a run at the first operation whose result holds a NaN.
func WithNaNWatch() Option { return Option{func(s *settings) { s.watchNaN = true }} }

// WithInfWatch fails a run at the first operation whose result holds an infinity.
func WithInfWatch() Option { return Option{func(s *settings) { s.watchInf = true }} }

// Outputs names inner nodes whose Value is read after a run.
func Outputs(nodes ...*G.Node) Option {
	return Option{func(s *settings) { s.outputs = append(s.outputs, nodes...) }}
}
