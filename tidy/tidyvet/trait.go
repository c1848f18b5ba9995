package tidyvet

import (
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

// A trait says what sort of node or machine a value is. A graph is mostly built
// far from where it runs, so traits come from the code that assigns to a field,
// and need no run to connect the two.
type trait uint8

const (
	traitUnknown  trait = iota
	traitVariable       // a node whose value is bound to it
	traitScalar         // a node whose value is a number
	traitComputed       // a node whose value a run allocates
	traitStock          // one of Gorgonia's machines
	traitPlanned        // a graph.Machine
)

const nodeType = gorgoniaPath + ".Node"

func isGraphPart(t types.Type) bool {
	return typeName(t) == nodeType || typeName(t) == gorgoniaPath+".VM" || machineTrait(t) != traitUnknown
}

func machineTrait(t types.Type) trait {
	switch typeName(t) {
	case gorgoniaPath + ".tapeMachine", gorgoniaPath + ".lispMachine":
		return traitStock
	case graphPath + ".Machine":
		return traitPlanned
	}
	return traitUnknown
}

// traits remembers the trait of each value that has been asked about.
type traits map[ssa.Value]trait

func (ts traits) of(v ssa.Value) trait {
	if t, ok := ts[v]; ok {
		return t
	}
	ts[v] = traitUnknown // for a cycle of phis
	ts[v] = ts.derive(v)
	return ts[v]
}

func (ts traits) derive(v ssa.Value) trait {
	if t := machineTrait(v.Type()); t != traitUnknown {
		return t
	}
	switch v := v.(type) {
	case *ssa.MakeInterface:
		return ts.of(v.X)
	case *ssa.Extract:
		if call, ok := v.Tuple.(*ssa.Call); ok {
			return ts.ofResult(call, v.Index)
		}
	case *ssa.Call:
		return ts.ofResult(v, 0)
	case *ssa.Phi:
		// A loop over layers starts from a variable, and ends with a computed node.
		return ts.greatest(v.Edges)
	}
	return traitUnknown
}

func (ts traits) greatest(vs []ssa.Value) (t trait) {
	for _, v := range vs {
		t = max(t, ts.of(v))
	}
	return t
}

func (ts traits) ofResult(call *ssa.Call, index int) trait {
	fn, results := call.Call.StaticCallee(), call.Call.Signature().Results()
	if fn == nil || index >= results.Len() || !isGraphPart(results.At(index).Type()) {
		return traitUnknown
	}
	if t := machineTrait(results.At(index).Type()); t != traitUnknown {
		return t
	}
	if obj, ok := fn.Object().(*types.Func); ok && obj.Pkg() != nil && buildsNodes(obj.Pkg().Path()) {
		return ts.ofOperation(obj.Name(), call.Call.Args)
	}
	var returned []ssa.Value
	for _, b := range fn.Blocks {
		if ret, ok := b.Instrs[len(b.Instrs)-1].(*ssa.Return); ok {
			returned = append(returned, ret.Results[index])
		}
	}
	return ts.greatest(returned)
}

// buildsNodes reports whether the package of the given path is Gorgonia or package nn.
func buildsNodes(path string) bool { return pkgpath.Below(path, gorgoniaPath) || path == nnPath }

func (ts traits) ofOperation(name string, args []ssa.Value) trait {
	nodes := slices.DeleteFunc(slices.Clone(args), func(v ssa.Value) bool { return typeName(v.Type()) != nodeType })
	switch {
	case name == "Must":
		return ts.of(args[0])
	case name == "NewScalar" || name == "NewConstant", (name == "Sum" || name == "Mean" || name == "Max") && isZero(args[len(args)-1]):
		return traitScalar
	case name == "CrossEntropy" || name == "LinearCrossEntropy":
		return traitScalar
	case strings.HasPrefix(name, "New") || strings.HasSuffix(name, "RandomNode") || name == "NodeFromAny" || name == "OneHotVector":
		return traitVariable
	case len(nodes) > 0 && !slices.ContainsFunc(nodes, func(v ssa.Value) bool { return ts.of(v) != traitScalar }):
		return traitScalar
	}
	return traitComputed
}

// readAsNumber reports whether all that is done with a node's value is to take one number or its shape from it.
func readAsNumber(v ssa.Value) bool {
	for _, user := range *v.Referrers() {
		switch user := user.(type) {
		case *ssa.TypeAssert:
			if kindOf(user.AssertedType) != kindNone && !holdsNumber(user.AssertedType) {
				return false
			}
		case *ssa.Call:
			if m := calleeOf(&user.Call).Model; m != modelInspect && (m != modelData || !readAsNumber(user)) {
				return false
			}
		default:
			return false
		}
	}
	return len(*v.Referrers()) > 0
}

// holdsNumber reports whether t is one of Gorgonia's scalar values, such as *F32.
func holdsNumber(t types.Type) bool {
	return strings.HasPrefix(typeName(t), gorgoniaPath+".") && kindOf(t) == kindNumbers
}
