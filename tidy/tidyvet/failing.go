package tidyvet

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// Code that stores a tensor, checks an error and then keeps or returns the tensor
// leaves it dangling on the error's path, where nobody reads it. This file finds
// those paths, so that they are not held against it.

func isError(t types.Type) bool { return typeName(t) == "error" }

func isZero(v ssa.Value) bool {
	c, ok := v.(*ssa.Const)
	return ok && c.Value == nil
}

// nilTest returns the value that b ends by comparing with nil, and the index of the successor for nil.
func nilTest(b *ssa.BasicBlock) (tested ssa.Value, whenNil int) {
	branch, ok := b.Instrs[len(b.Instrs)-1].(*ssa.If)
	if !ok {
		return nil, 0
	}
	test, ok := branch.Cond.(*ssa.BinOp)
	if !ok || !isZero(test.Y) {
		return nil, 0
	}
	if test.Op == token.NEQ {
		return test.X, 1
	}
	return test.X, 0
}

// handlesError reports whether b runs only after an error was seen.
func handlesError(b *ssa.BasicBlock) bool {
	for ; b != nil; b = b.Idom() {
		if len(b.Preds) == 1 && onError(b.Preds[0], b) {
			return true
		}
	}
	return false
}

// onError reports whether from goes on at to because an error is not nil.
func onError(from, to *ssa.BasicBlock) bool {
	tested, whenNil := nilTest(from)
	return tested != nil && isError(tested.Type()) && from.Succs[whenNil] != to
}

// givesUp reports whether an edge leads from an error to a return that other paths share.
func givesUp(from, to *ssa.BasicBlock) bool {
	ret, ok := to.Instrs[len(to.Instrs)-1].(*ssa.Return)
	if !ok || len(to.Preds) == 1 || !onError(from, to) && !handlesError(from) {
		return false
	}
	last := len(ret.Results) - 1
	return last < 0 || isError(ret.Results[last].Type()) && !isZero(unspilled(ret.Results[last]))
}

// failures returns the blocks of fn that end by giving up. A function that has no
// other way out, such as one that reads until an error, has none.
func failures(fn *ssa.Function) map[*ssa.BasicBlock]bool {
	failing, succeeds := map[*ssa.BasicBlock]bool{}, false
	for _, b := range fn.Blocks {
		if ret, ok := b.Instrs[len(b.Instrs)-1].(*ssa.Return); ok && b != fn.Recover {
			failing[b] = fails(ret)
			succeeds = succeeds || !failing[b]
		}
	}
	if !succeeds {
		return nil
	}
	return failing
}

// fails reports whether ret gives up. A return from within a range over a function
// counts, since the loop's state reaches the function's other returns as well.
func fails(ret *ssa.Return) bool {
	if resumes(ret) {
		return true
	}
	if n := len(ret.Results); n > 0 && isError(ret.Results[n-1].Type()) {
		switch err := unspilled(ret.Results[n-1]).(type) {
		case *ssa.Const:
			return false
		case *ssa.MakeInterface:
			return true
		case *ssa.UnOp:
			if _, sentinel := err.X.(*ssa.Global); sentinel {
				return true
			}
		case *ssa.Call:
			if name := calleeOf(&err.Call).Name; name == "errors.New" || name == "fmt.Errorf" {
				return true
			}
		}
	}
	return handlesError(ret.Block())
}

func resumes(ret *ssa.Return) bool { return ret.Block().Comment == "rangefunc.resume.match" }

// returnsFromLoop reports whether ret is the only return from a range over a function
// that gives a reference. If the results have no names, they then hold just what it gave.
func returnsFromLoop(ret *ssa.Return) bool {
	fn := ret.Parent()
	if results := fn.Signature.Results(); !resumes(ret) || isLoopBody(fn) || results.Len() == 0 || results.At(0).Name() != "" {
		return false
	}
	giving := map[token.Pos]bool{}
	var visit func(outer *ssa.Function)
	visit = func(outer *ssa.Function) {
		for _, body := range slices.DeleteFunc(slices.Clone(outer.AnonFuncs), func(f *ssa.Function) bool { return !isLoopBody(f) }) {
			visit(body)
			for _, b := range body.Blocks {
				for _, instr := range b.Instrs {
					if store, ok := instr.(*ssa.Store); ok && givesResult(store) {
						giving[store.Pos()] = true
					}
				}
			}
		}
	}
	visit(fn)
	return len(giving) == 1 && giving[ret.Pos()]
}

// givesResult reports whether a loop's body stores a reference in a result of the function around it that has no name.
func givesResult(store *ssa.Store) bool {
	result, ok := store.Addr.(*ssa.FreeVar)
	return ok && result.Name() == "" && !isZero(store.Val) && kindOf(store.Val.Type()) != kindNone
}

// unspilled returns what was stored earlier in the block in the variable that v
// loads, or else v. A function with a defer returns its results that way.
func unspilled(v ssa.Value) ssa.Value {
	load, ok := v.(*ssa.UnOp)
	if !ok || load.Op != token.MUL {
		return v
	}
	for _, instr := range load.Block().Instrs {
		if instr == load {
			break
		}
		if store, ok := instr.(*ssa.Store); ok && store.Addr == load.X {
			v = store.Val
		}
	}
	return v
}

// failedCall returns the call in b that gave the error err, if there is one.
func failedCall(b *ssa.BasicBlock, err ssa.Value) *ssa.Call {
	result, ok := unspilled(err).(*ssa.Extract)
	if !ok {
		return nil
	}
	if call, ok := result.Tuple.(*ssa.Call); ok && call.Block().Dominates(b) {
		return call
	}
	return nil
}
