package builder

import (
	"go/constant"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// This file works out the integers that source shows: constants, and the counters of simple loops.

// term is a number, plus an unknown value unless that is nil. Equal terms stand for equal integers.
type term struct {
	number  int64
	unknown ssa.Value
}

// counters are the values of a loop's variables on one turn.
type counters map[ssa.Value]int64

var arithmetic = map[token.Token]func(x, y int64) int64{
	token.ADD: func(x, y int64) int64 { return x + y },
	token.SUB: func(x, y int64) int64 { return x - y },
	token.MUL: func(x, y int64) int64 { return x * y },
}

func (turn counters) evaluate(v ssa.Value) term { return turn.evaluateWithin(v, 8) }

// evaluateWithin gives up at some depth, since an expression that reuses its parts can take exponential time.
func (turn counters) evaluateWithin(v ssa.Value, depth int) term {
	if n, ok := turn[v]; ok {
		return term{number: n}
	}
	if basic, ok := v.Type().Underlying().(*types.Basic); !ok || basic.Kind() != types.Int || depth == 0 {
		return term{unknown: v}
	}
	switch v := v.(type) {
	case *ssa.Const:
		return term{number: v.Int64()}
	case *ssa.BinOp:
		x, y := turn.evaluateWithin(v.X, depth-1), turn.evaluateWithin(v.Y, depth-1)
		switch apply := arithmetic[v.Op]; {
		case x.unknown != nil || y.unknown != nil:
		case apply != nil:
			return term{number: apply(x.number, y.number)}
		case v.Op == token.QUO && y.number != 0:
			return term{number: x.number / y.number}
		}
	}
	return term{unknown: v}
}

// loop has one way in and one way back, both to its header. The way back is from its latch.
type loop struct{ header, latch *ssa.BasicBlock }

// loopsAround returns the loops that run a block on every turn, from the innermost out.
func loopsAround(block *ssa.BasicBlock) (loops []loop) {
	for header := block; header != nil; header = header.Idom() {
		if i := slices.IndexFunc(header.Preds, block.Dominates); i >= 0 && len(header.Preds) == 2 {
			loops = append(loops, loop{header, header.Preds[i]})
			block = header.Idom() // a loop further out need only reach this one
		}
	}
	return loops
}

// defines reports whether v, which may be nil, is computed in the loop.
func (l loop) defines(v ssa.Value) bool {
	instr, ok := v.(ssa.Instruction)
	return ok && l.header.Dominates(instr.Block())
}

// exit is a block whose branch can leave a loop.
type exit struct {
	block    *ssa.BasicBlock
	leavesIf bool
}

// exits returns the ways out of the loop, other than on an error or by a panic.
func (l loop) exits() (exits []exit) {
	body := reach(l.latch, predecessorsUpTo(l.header))
	for block := range body {
		for _, next := range successorsOnSuccess(block) {
			if _, panics := next.Instrs[len(next.Instrs)-1].(*ssa.Panic); !body[next] && !panics {
				exits = append(exits, exit{block, block.Succs[0] == next})
			}
		}
	}
	return exits
}

// turns returns the counters of the first turns on which the loop runs a block. A loop whose end is unknown is taken to have two.
func (l loop) turns(block *ssa.BasicBlock) (turns []counters) {
	limit := 257 // turns, which show a collision of any counter that moves in equal steps
	back, exits := slices.Index(l.header.Preds, l.latch), l.exits()
	for turn := l.enter(1-back, nil); len(turns) < limit; turn = l.enter(back, turn) {
		for _, e := range exits {
			switch outcome, isKnown := turn.decide(e.block); {
			case !isKnown:
				limit = min(limit, 2)
			case outcome != e.leavesIf:
			case e.block != block && e.block.Dominates(block):
				return turns
			default: // it leaves after the block
				limit = min(limit, len(turns)+1)
			}
		}
		turns = append(turns, turn)
	}
	return turns
}

// enter returns the counters that the header has when it is reached by one of its edges.
func (l loop) enter(edge int, before counters) counters {
	turn := counters{}
	for _, instr := range l.header.Instrs {
		if phi, ok := instr.(*ssa.Phi); ok {
			if t := before.evaluate(phi.Edges[edge]); t.unknown == nil {
				turn[phi] = t.number
			}
		}
	}
	return turn
}

// decide evaluates the comparison that a block ends with.
func (turn counters) decide(block *ssa.BasicBlock) (isTrue, isKnown bool) {
	test := comparisonOf(block)
	if test == nil {
		return false, false
	}
	x, y := turn.evaluate(test.X), turn.evaluate(test.Y)
	if x.unknown != nil || y.unknown != nil {
		return false, false
	}
	return constant.Compare(constant.MakeInt64(x.number), test.Op, constant.MakeInt64(y.number)), true
}

// comparisonOf returns the comparison that a block branches on, or nil.
func comparisonOf(block *ssa.BasicBlock) *ssa.BinOp {
	branch, ok := block.Instrs[len(block.Instrs)-1].(*ssa.If)
	if !ok {
		return nil
	}
	test, _ := branch.Cond.(*ssa.BinOp)
	return test
}
