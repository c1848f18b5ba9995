// Package builder is the analyser for calls from which Gorgonia builds another graph than the one
// that was asked for. Once the graph is built, little or nothing of the mistake shows.
//
// Some functions are at fault by themselves. Other calls are wrong in pairs, since Gorgonia returns
// an older node for a new one with the same hash, and some hashes leave a part of the operation out.
// A pair is reported only if its calls are in one function and plainly take one node.
package builder

import (
	"fmt"
	"go/token"
	"go/types"
	"maps"
	"slices"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/passes/buildssa"
	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/waiver"
)

// Analyzer reports the mistakes of Gorgonia's builder that source shows.
var Analyzer = &analysis.Analyzer{
	Name: "builder",
	Doc: `report calls from which Gorgonia builds a wrong graph

It reports slices of one node that lie a multiple of 256 apart, and SoftMax and
LogSoftMax of one node, which become one node; and Unconcat, AveragePool1D and
LogSumExp.

To waive a report, put "//tidyvet:ignore reason" on its line or the line above.`,
	Requires: []*analysis.Analyzer{buildssa.Analyzer},
	Run:      run,
}

const (
	softmaxRemedy = "give it Reshape(x, x.Shape()) for x, or compute a cross-entropy with nn.CrossEntropy"
	splitRemedy   = "use nn.Split or nn.Narrow, with graph.NewMachine; or Reshape the axis to (parts, width) and Slice each part by its index, below 256"
)

// faulty has the report for each of Gorgonia's functions that is at fault by itself.
var faulty = map[string]string{
	"Unconcat":      "Unconcat returns one node for parts that lie a multiple of 256 apart: " + splitRemedy,
	"AveragePool1D": "AveragePool1D builds a max-pool: use AveragePool2D with a window of height 1",
	"LogSumExp":     "LogSumExp adds the maximum inside the logarithm: write max + Log(Sum(Exp(x - max))), or for a cross-entropy use nn.CrossEntropy",
}

// checker holds the reports of one package, with at most one for each place.
type checker struct {
	pass    *analysis.Pass
	reports map[token.Pos]string
}

func run(pass *analysis.Pass) (any, error) {
	if pkgpath.IsLibrary(pass.Pkg.Path()) {
		return nil, nil
	}
	c := checker{pass, map[token.Pos]string{}}
	for id, object := range pass.TypesInfo.Uses {
		if message := faulty[nameIn(pkgpath.Gorgonia, object)]; message != "" {
			c.reports[id.Pos()] = message
		}
	}
	program := pass.ResultOf[buildssa.Analyzer].(*buildssa.SSA)
	c.checkFunction(program.Pkg.Func("init")) // the values of package variables
	for _, fn := range program.SrcFuncs {
		if fn.Parent() == nil {
			c.checkFunction(fn)
		}
	}
	waived := waiver.Read(pass)
	for _, pos := range slices.Sorted(maps.Keys(c.reports)) {
		if !waived.Cover(pos) {
			pass.Report(analysis.Diagnostic{Pos: pos, Message: c.reports[pos]})
		}
	}
	return nil, nil
}

// checkFunction looks for pairs of calls in fn, and in each function literal in it.
func (c checker) checkFunction(fn *ssa.Function) {
	var slicings []slicing
	var softmaxes []*ssa.Call
	for _, block := range fn.DomPreorder() {
		for _, instr := range block.Instrs {
			call, _ := instr.(*ssa.Call)
			switch calleeIn(pkgpath.Gorgonia, call) {
			case "Slice":
				slicings = append(slicings, slicingOf(call))
			case "SoftMax", "LogSoftMax":
				softmaxes = append(softmaxes, call)
			}
		}
	}
	c.checkSlices(slicings)
	c.checkSoftmaxes(softmaxes)
	for _, literal := range fn.AnonFuncs {
		c.checkFunction(literal)
	}
}

// checkSoftmaxes finds a SoftMax and a LogSoftMax along one axis. Their hash has the axis as it was given, and not the logarithm.
func (c checker) checkSoftmaxes(calls []*ssa.Call) {
	axisOf := func(call *ssa.Call) term {
		switch axes, ok := variadic(call); {
		case !ok:
			return term{unknown: call.Call.Args[1]}
		case len(axes) > 0:
			return counters(nil).evaluate(axes[0])
		}
		return term{number: -1}
	}
	for _, second := range calls {
		for _, first := range calls {
			a, b := calleeIn(pkgpath.Gorgonia, first), calleeIn(pkgpath.Gorgonia, second)
			if a != b && axisOf(first) == axisOf(second) && takeOneNode(first, second) {
				c.reports[second.Pos()] = fmt.Sprintf("this %s returns the %s of line %d, since both are of one node: %s", b, a, c.lineOf(first), softmaxRemedy)
				break
			}
		}
	}
}

func (c checker) lineOf(call *ssa.Call) int { return c.pass.Fset.Position(call.Pos()).Line }

// nameIn returns the name of a function of the given package, and "" for any other object.
func nameIn(path string, object types.Object) string {
	fn, ok := object.(*types.Func)
	if !ok || fn.Pkg() == nil || fn.Pkg().Path() != path || fn.Signature().Recv() != nil {
		return ""
	}
	return fn.Name()
}

// calleeIn is nameIn for the function that call calls. call may be nil.
func calleeIn(path string, call *ssa.Call) string {
	if call == nil || call.Call.StaticCallee() == nil {
		return ""
	}
	return nameIn(path, call.Call.StaticCallee().Object())
}

// variadic returns the arguments of a call's last parameter, if they are written out in the call.
func variadic(call *ssa.Call) (args []ssa.Value, ok bool) {
	last := call.Call.Args[len(call.Call.Args)-1]
	list, isList := last.(*ssa.Slice)
	if !isList {
		_, isNil := last.(*ssa.Const)
		return nil, isNil
	}
	array, ok := list.X.(*ssa.Alloc)
	if !ok || array.Comment != "varargs" || array.Pos() < call.Pos() { // a variable may have that name too
		return nil, false
	}
	for _, use := range *array.Referrers() { // each element is stored once, in order
		if element, ok := use.(*ssa.IndexAddr); ok {
			args = append(args, (*element.Referrers())[0].(*ssa.Store).Val)
		}
	}
	return args, true
}
