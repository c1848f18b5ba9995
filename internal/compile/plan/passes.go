package plan

import "github.com/tensortidy/tensortidy/internal/compile/rewrite"

// pass is one stage of planning.
type pass struct {
	name string
	// run transforms the planner's program. It returns false only if it changed nothing, and the next pass then shares its dataflow.
	// It may assign to an instruction's fields, but must not write to the views or terms that those point to, which are the caller's.
	run func(*planner) (changed bool)
	// after names the passes that must come before it. A test checks that they do.
	after []string
}

// passes are run in this order. To add one, write its function, add its row, and put its cases in testdata/NAME/*.txt.
var passes = []pass{
	{"decompose", decompose, nil},
	{"flip", flip, []string{"decompose"}},
	{"widen", widen, []string{"decompose", "flip"}}, // a product that reads a matrix where it lies can widen it too
	{"prune", prune, []string{"decompose", "flip", "widen"}},
	{"order", order, []string{"prune"}},                          // a dead reader would keep a value alive
	{"rematerialise", rematerialise, []string{"order"}},          // which would move the copies back up
	{"fuse", fuse, []string{"prune", "rematerialise"}},           // the copies are to be fused with their readers
	{"narrow", narrow, []string{"fuse"}},                         // a Map that writes Bools is not fused
	{"adjoin", adjoin, []string{"fuse", "narrow"}},               // it looks for the Maps as they will run
	{"budget", meetBudget, []string{"fuse", "narrow", "adjoin"}}, // it recomputes only what the others could not save
	{"place", place, []string{"budget"}},                         // it must be the last
}

// run runs one pass, and discards the dataflow if that is then out of date.
func (p *planner) run(pass pass) {
	if pass.run(p) {
		p.isAnalysed = false
	}
}

// decompose replaces the composite instructions that the back end lacks with simple ones.
func decompose(p *planner) bool {
	rewrite.Decompose(&p.Program, p.Target)
	return true
}
