package ir

// Func is a function of one, two or three floats.
type Func uint8

// The functions of a Term. Those from Add to Where take A and B, MulAdd
// takes C too, and the rest take A. A comparison gives 1 or 0.
const (
	Input    Func = iota // the element of the instruction's input number A
	Constant             // the term's Number

	Add
	Sub
	Mul
	Div
	Pow
	Min // B if it is less than A, and otherwise A
	Max // B if it is greater than A, and otherwise A
	Lt
	Lte
	Gt
	Gte
	Eq
	Ne
	Where // B if A is not zero, and otherwise 0

	// MulAdd is C + A*B. It rounds once on a target where Go fuses the two, as stock's Adam then does.
	MulAdd

	Neg
	Abs
	Sign // of a zero or a NaN, itself
	Ceil
	Floor
	Sqrt
	Exp
	Expm1
	Log
	Log2
	Log10
	Log1p
	Sin
	Cos
	Tanh
	Sigmoid
	Softplus
)

// Arity returns how many other terms f takes.
func (f Func) Arity() int {
	switch {
	case f < Add:
		return 0
	case f < MulAdd:
		return 2
	case f < Neg:
		return 3
	}
	return 1
}

// Ref is the index of a Term in its Expr.
type Ref int32

// Term applies a function to earlier terms.
type Term struct {
	Func   Func
	Args   [3]Ref
	Number float64
}

// Operands returns the terms that t takes.
func (t *Term) Operands() []Ref { return t.Args[:t.Func.Arity()] }

// Expr computes numbers from one element of each input. Each term is rounded to
// the inputs' type, so joining two expressions changes no result.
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
