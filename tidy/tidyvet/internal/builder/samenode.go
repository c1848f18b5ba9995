package builder

import (
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"

	"github.com/tensortidy/tensortidy/tidy/tidyvet/internal/pkgpath"
)

// This file decides whether two calls take one node. In SSA form a local variable that is assigned
// again is another value, so only fields, package variables and captured ones need more thought.

// takeOneNode reports whether second runs after first, with the same node for its first argument.
// Where each is under a condition of its own, the two may exclude each other, and it reports false.
func takeOneNode(first, second *ssa.Call) bool {
	a, b := first.Block(), second.Block()
	return (precedes(first, second) || a != b && leadsTo(a, b)) && sameValue(first.Call.Args[0], second.Call.Args[0])
}

// precedes reports whether every way to b passes a first.
func precedes(a, b ssa.Instruction) bool {
	if block := a.Block(); block == b.Block() {
		return slices.Index(block.Instrs, a) < slices.Index(block.Instrs, b)
	}
	return a.Block().Dominates(b.Block())
}

// sameValue reports whether x and y are one value, or are read from one variable with no assignment in between.
func sameValue(x, y ssa.Value) bool {
	if x == y || !sameVariable(x, y) {
		return x == y
	}
	a, field := baseOf(x)
	b, _ := baseOf(y)
	from, to := x.(ssa.Instruction), y.(ssa.Instruction)
	if precedes(to, from) {
		from, to = to, from
	}
	return sameValue(a, b) && (field >= 0 || !changesBetween(from, to, x))
}

// leadsTo reports whether the function goes on from a to b, on the same turn of any loop, unless it meets an error.
func leadsTo(a, b *ssa.BasicBlock) bool {
	escapes := false
	reached := reach(a, func(block *ssa.BasicBlock) []*ssa.BasicBlock {
		if block == b {
			return nil
		}
		next := successorsOnSuccess(block)
		_, returns := block.Instrs[len(block.Instrs)-1].(*ssa.Return)
		escapes = escapes || returns || slices.ContainsFunc(next, func(to *ssa.BasicBlock) bool { return to != a && to.Dominates(a) })
		return next
	})
	return reached[b] && !escapes
}

// keepsNode reports whether a call in the loop takes the same node on every turn.
func (l loop) keepsNode(call *ssa.Call) bool {
	x := call.Call.Args[0]
	if !l.defines(x) {
		return true
	}
	return !l.defines(rootOf(x)) && !changesBetween(l.header.Instrs[0], l.latch.Instrs[len(l.latch.Instrs)-1], x)
}

// baseOf returns the pointer that v is loaded from, or is the address of a field of, or else nil. For a load, field is -1.
func baseOf(v ssa.Value) (base ssa.Value, field int) {
	switch v := v.(type) {
	case *ssa.UnOp:
		if v.Op == token.MUL {
			return v.X, -1
		}
	case *ssa.FieldAddr:
		return v.X, v.Field
	}
	return nil, 0
}

// rootOf returns what a chain of loads and fields, such as m.block.x, starts from.
func rootOf(v ssa.Value) ssa.Value {
	if base, _ := baseOf(v); base != nil {
		return rootOf(base)
	}
	return v
}

// sameVariable reports whether x and y are one chain of loads and fields.
func sameVariable(x, y ssa.Value) bool {
	a, i := baseOf(x)
	b, j := baseOf(y)
	return x == y || a != nil && b != nil && i == j && sameVariable(a, b)
}

// changesBetween reports whether an instruction on a way from one to another may assign the variable that x is loaded from.
func changesBetween(from, to ssa.Instruction, x ssa.Value) bool {
	start, end := from.Block(), to.Block()
	after := reach(start, func(b *ssa.BasicBlock) []*ssa.BasicBlock { return b.Succs })
	before := reach(end, predecessorsUpTo(start))
	for block := range before {
		instrs := block.Instrs
		if block == end {
			instrs = instrs[:slices.Index(instrs, to)]
		}
		if block == start {
			instrs = instrs[slices.Index(instrs, from)+1:]
		}
		if after[block] && slices.ContainsFunc(instrs, func(instr ssa.Instruction) bool { return mayAssign(instr, x) }) {
			return true
		}
	}
	return !before[start]
}

// mayAssign reports whether instr stores to a link of the chain that x is loaded by, or calls what could.
func mayAssign(instr ssa.Instruction, x ssa.Value) bool {
	switch instr := instr.(type) {
	case *ssa.Store:
		for link := x; link != nil; link, _ = baseOf(link) {
			if sameVariable(link, instr.Addr) {
				return true
			}
		}
	case *ssa.Call:
		_, isBuiltin := instr.Call.Value.(*ssa.Builtin)
		if isBuiltin || calleeIn(pkgpath.Gorgonia, instr) != "" || calleeIn(pkgpath.Tensor, instr) != "" {
			return false
		}
		_, isDeclared := instr.Call.Value.(*ssa.Function) // and so is no closure, and no method of an interface
		_, isGlobal := rootOf(x).(*ssa.Global)
		return !isDeclared || isGlobal || slices.ContainsFunc(instr.Call.Args, func(arg ssa.Value) bool {
			if boxed, ok := arg.(*ssa.MakeInterface); ok {
				arg = boxed.X
			}
			_, isCallback := arg.Type().Underlying().(*types.Signature)
			return isCallback || rootOf(arg) == rootOf(x) && !types.Identical(arg.Type(), x.Type())
		})
	}
	return false
}

// reach returns the blocks that can be reached from one, itself included, along the edges that next gives.
func reach(from *ssa.BasicBlock, next func(*ssa.BasicBlock) []*ssa.BasicBlock) map[*ssa.BasicBlock]bool {
	reached := map[*ssa.BasicBlock]bool{}
	for queue := []*ssa.BasicBlock{from}; len(queue) > 0; queue = queue[1:] {
		if block := queue[0]; !reached[block] {
			reached[block] = true
			queue = append(queue, next(block)...)
		}
	}
	return reached
}

// predecessorsUpTo returns the edges along which reach goes backwards, and no further than start.
func predecessorsUpTo(start *ssa.BasicBlock) func(*ssa.BasicBlock) []*ssa.BasicBlock {
	return func(block *ssa.BasicBlock) []*ssa.BasicBlock {
		if block == start {
			return nil
		}
		return block.Preds
	}
}

// successorsOnSuccess returns the blocks that can follow one, except the body of an "if err != nil".
func successorsOnSuccess(block *ssa.BasicBlock) []*ssa.BasicBlock {
	if test := comparisonOf(block); test != nil && test.Op == token.NEQ && types.Identical(test.X.Type(), types.Universe.Lookup("error").Type()) {
		return block.Succs[1:]
	}
	return block.Succs
}
