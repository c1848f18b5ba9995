package ir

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
