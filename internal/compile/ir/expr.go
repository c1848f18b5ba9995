package ir

import (
	"encoding/binary"
	"math"
)

// Ref is the index of a Term in its Expr.
type Ref int32

// Term is one node of an expression: a function of earlier terms, an input or a constant.
type Term struct {
	Func   Func
	Args   [3]Ref // the operands; for an Input, Args[0] is the index of the instruction's input
	Number float64
}

// Operands returns the terms that t takes.
func (t *Term) Operands() []Ref { return t.Args[:t.Func.Arity()] }

// Expr computes numbers from one element of each of an instruction's inputs. Every term is rounded
// to the instruction's compute type, so fusing two expressions changes no result.
type Expr struct {
	Terms   []Term
	Results []Ref
}

// ExprOf returns the expression whose one result is what f makes of the first input.
func ExprOf(f func(e *Expr, x Ref) Ref) (e Expr) {
	e.Results = []Ref{f(&e, e.Input(0))}
	return e
}

// Identity is the expression whose result is its input. It must not be changed.
var Identity = Expr{Terms: []Term{{Func: Input}}, Results: []Ref{0}}

// AppendKey appends an encoding of e to b. That of no other expression equals it or begins with it.
func (e *Expr) AppendKey(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(e.Terms)))
	for i := range e.Terms {
		t := &e.Terms[i]
		b = binary.AppendUvarint(append(b, byte(t.Func)), math.Float64bits(t.Number))
		for _, arg := range t.Args {
			b = binary.AppendUvarint(b, uint64(arg))
		}
	}
	b = binary.AppendUvarint(b, uint64(len(e.Results)))
	for _, r := range e.Results {
		b = binary.AppendUvarint(b, uint64(r))
	}
	return b
}

func (e *Expr) add(t Term) Ref {
	e.Terms = append(e.Terms, t)
	return Ref(len(e.Terms) - 1)
}

// Input adds a term for the element of input i.
func (e *Expr) Input(i int) Ref { return e.add(Term{Func: Input, Args: [3]Ref{Ref(i)}}) }

// Constant adds a term for x.
func (e *Expr) Constant(x float64) Ref { return e.add(Term{Func: Constant, Number: x}) }

// Apply adds a term for f of args.
func (e *Expr) Apply(f Func, args ...Ref) Ref {
	t := Term{Func: f}
	copy(t.Args[:], args)
	return e.add(t)
}
