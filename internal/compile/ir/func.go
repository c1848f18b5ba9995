package ir

import "math"

// Func is a function of up to three floats. Its properties are in [Func.Info], and no code depends on the order of the constants.
type Func uint8

// The functions of a Term, whose operands are called x, y and w. A comparison gives 1 or 0.
const (
	Input    Func = iota // the element of one of the instruction's inputs
	Constant             // the term's Number

	Add
	Sub
	Mul
	Div
	Pow
	Min // y if it is less than x, and otherwise x
	Max // y if it is greater than x, and otherwise x
	Lt
	Lte
	Gt
	Gte
	Eq
	Ne
	Where  // y if x is not zero, and otherwise 0
	MulAdd // w + x*y, rounded once on a processor where Go fuses the two, as Gorgonia's Adam then is

	Neg
	Abs
	Sign // of a zero or a NaN, itself
	Ceil
	Floor
	Sqrt
	Cbrt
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
	NormalCDF // the chance that a standard normal number is below x

	// NumFuncs is how many there are, so that a loop can range over them.
	NumFuncs
)

// Cost is roughly how many cycles a function takes for 16 elements on a processor with vector instructions.
type Cost int

// The costs.
const (
	Cheap     Cost = 2  // one vector instruction
	Moderate  Cost = 8  // a division or a square root
	Expensive Cost = 64 // a polynomial, or a call for each element
)

// FuncInfo is a row of the table of functions. Every function is pure.
type FuncInfo struct {
	Name  string // in a printed program
	Arity int
	Cost  Cost

	Compares bool // its result is 1 or 0, so it can be stored as a Bool

	// Gradients has an entry for each operand: that operand's gradient, given the gradient of the result.
	// An entry is nil where the derivative is zero wherever it exists.
	Gradients []*Gradient
}

// Info returns f's row of the table.
func (f Func) Info() *FuncInfo { return &funcs[f] }

// Arity returns how many other terms f takes.
func (f Func) Arity() int { return funcs[f].Arity }

func (f Func) String() string { return funcs[f].Name }

// Gradient is a formula for the gradient of a function's operand, as a tree. Its leaves are constants and these inputs:
// the function's operands, which are numbered from 0, [GradientOfResult] and [Result].
type Gradient struct {
	Func   Func
	Args   []*Gradient
	Input  int     // of an Input
	Number float64 // of a Constant
}

// The inputs of a Gradient that are not the function's operands.
const (
	GradientOfResult = -1
	Result           = -2
)

var funcs = funcTable()

func funcTable() [NumFuncs]FuncInfo {
	// In the gradients, z = f(x, y, w), and g is the gradient of z.
	x, y, z, g := &Gradient{Input: 0}, &Gradient{Input: 1}, &Gradient{Input: Result}, &Gradient{Input: GradientOfResult}
	number := func(n float64) *Gradient { return &Gradient{Func: Constant, Number: n} }
	of := func(f Func, args ...*Gradient) *Gradient { return &Gradient{Func: f, Args: args} }
	one, gTimes := number(1), func(slope *Gradient) *Gradient { return of(Mul, g, slope) }
	row := func(name string, cost Cost, gradients ...*Gradient) FuncInfo {
		return FuncInfo{Name: name, Arity: len(gradients), Cost: cost, Gradients: gradients}
	}
	comparison := func(name string) FuncInfo {
		return FuncInfo{Name: name, Arity: 2, Cost: Cheap, Compares: true, Gradients: []*Gradient{nil, nil}}
	}
	return [NumFuncs]FuncInfo{
		Input:    row("input", Cheap),
		Constant: row("constant", Cheap),

		Add: row("add", Cheap, g, g),
		Sub: row("sub", Cheap, g, of(Neg, g)),
		Mul: row("mul", Cheap, gTimes(y), gTimes(x)),
		Div: row("div", Moderate, of(Div, g, y), of(Neg, gTimes(of(Div, z, y)))),
		// Each Where keeps 0 times an infinity out of the gradient.
		Pow: row("pow", Expensive, gTimes(of(Where, y, of(Mul, y, of(Pow, x, of(Sub, y, one))))), gTimes(of(Where, x, of(Mul, z, of(Log, x))))),
		Min: row("min", Cheap, of(Where, of(Sub, one, of(Lt, y, x)), g), of(Where, of(Lt, y, x), g)),
		Max: row("max", Cheap, of(Where, of(Sub, one, of(Gt, y, x)), g), of(Where, of(Gt, y, x), g)),

		Lt: comparison("lt"), Lte: comparison("lte"), Gt: comparison("gt"), Gte: comparison("gte"), Eq: comparison("eq"), Ne: comparison("ne"),

		Where:  row("where", Cheap, nil, of(Where, x, g)),
		MulAdd: row("muladd", Cheap, gTimes(y), gTimes(x), g),

		Neg:      row("neg", Cheap, of(Neg, g)),
		Abs:      row("abs", Cheap, gTimes(of(Sign, x))),
		Sign:     row("sign", Cheap, nil),
		Ceil:     row("ceil", Expensive, nil),
		Floor:    row("floor", Expensive, nil),
		Sqrt:     row("sqrt", Moderate, of(Div, g, of(Add, z, z))),
		Cbrt:     row("cbrt", Expensive, of(Div, g, of(Mul, number(3), of(Mul, z, z)))),
		Exp:      row("exp", Expensive, gTimes(z)),
		Expm1:    row("expm1", Expensive, gTimes(of(Exp, x))),
		Log:      row("log", Expensive, of(Div, g, x)),
		Log2:     row("log2", Expensive, of(Div, g, of(Mul, x, number(math.Ln2)))),
		Log10:    row("log10", Expensive, of(Div, g, of(Mul, x, number(math.Ln10)))),
		Log1p:    row("log1p", Expensive, of(Div, g, of(Add, x, one))),
		Sin:      row("sin", Expensive, gTimes(of(Cos, x))),
		Cos:      row("cos", Expensive, of(Neg, gTimes(of(Sin, x)))),
		Tanh:     row("tanh", Expensive, gTimes(of(Sub, one, of(Mul, z, z)))),
		Sigmoid:  row("sigmoid", Expensive, gTimes(of(Mul, z, of(Sub, one, z)))),
		Softplus: row("softplus", Expensive, gTimes(of(Sigmoid, x))),

		NormalCDF: row("normalcdf", Expensive, gTimes(of(Mul, number(1/math.Sqrt(2*math.Pi)), of(Exp, of(Mul, number(-0.5), of(Mul, x, x)))))),
	}
}
