package lower

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// function is one of Gorgonia's elementwise operations: the name of the function that builds it,
// and either the ir.Func that it is or a formula of several.
type function struct {
	name    string
	term    ir.Func
	formula func(f formula, x ir.Ref) ir.Ref
}

// binaries and unaries are by what the operation prints.
var (
	binaries = map[string]function{
		"+": {name: "Add", term: ir.Add}, "-": {name: "Sub", term: ir.Sub}, "^": {name: "Pow", term: ir.Pow},
		"⊙": {name: "HadamardProd", term: ir.Mul}, "÷": {name: "HadamardDiv", term: ir.Div},
		"<": {name: "Lt", term: ir.Lt}, "<=": {name: "Lte", term: ir.Lte}, "==": {name: "Eq", term: ir.Eq},
		">": {name: "Gt", term: ir.Gt}, ">=": {name: "Gte", term: ir.Gte}, "!=": {name: "Ne", term: ir.Ne},
	}
	unaries = map[string]function{
		"abs": {name: "Abs", term: ir.Abs}, "sign": {name: "Sign", term: ir.Sign}, "neg": {name: "Neg", term: ir.Neg},
		"ceil": {name: "Ceil", term: ir.Ceil}, "floor": {name: "Floor", term: ir.Floor}, "sqrt": {name: "Sqrt", term: ir.Sqrt},
		"sin": {name: "Sin", term: ir.Sin}, "cos": {name: "Cos", term: ir.Cos}, "tanh": {name: "Tanh", term: ir.Tanh},
		"exp": {name: "Exp", term: ir.Exp}, "expm1": {name: "Expm1", term: ir.Expm1},
		"ln": {name: "Log", term: ir.Log}, "log2": {name: "Log2", term: ir.Log2}, "log1p": {name: "Log1p", term: ir.Log1p},
		"sigmoid": {name: "Sigmoid", term: ir.Sigmoid}, "softplus": {name: "Softplus", term: ir.Softplus},

		"square":  {name: "Square", formula: func(f formula, x ir.Ref) ir.Ref { return f.Mul(x, x) }},
		"cube":    {name: "Cube", formula: func(f formula, x ir.Ref) ir.Ref { return f.Mul(x, x, x) }},
		"inv":     {name: "Inverse", formula: func(f formula, x ir.Ref) ir.Ref { return f.Div(f.Constant(1), x) }},
		"invSqrt": {name: "InverseSqrt", formula: formula.InverseSqrt},
	}
)

func decodeUnary(d decoder) rule {
	fn, ok := unaries[d.op.String()]
	d.Missing = !ok
	return func(b *builder, args []*value) (value, error) {
		x := *args[0]
		if err := floats(&x); err != nil {
			return value{}, err
		}
		if fn.term == ir.Tanh && x.kind == bridge.Scalar { // stock computes this one in float64
			x = b.converted(&x, tensor.Float64)
		}
		f := b.like(x)
		var y value
		if fn.formula != nil {
			y = f.value(fn.formula(f, f.of(x)))
		} else {
			y = f.value(f.Apply(fn.term, f.of(x)))
		}
		y = b.converted(&y, args[0].dtype)
		y.kind, y.stockShape, y.flipped = args[0].kind, args[0].stockShape, args[0].flipped && !args[0].isView
		return y, nil
	}
}

func decodeBinary(d decoder) rule {
	symbol, asNumbers, _ := strings.Cut(d.op.String(), " ")
	fn, ok := binaries[symbol]
	d.Missing = !ok
	asBools := fn.term.Info().Compares && asNumbers == "false"
	return func(b *builder, args []*value) (value, error) {
		z, err := b.pairwise(args, func(f formula, x, y ir.Ref) ir.Ref { return f.Apply(fn.term, x, y) })
		if err != nil || !asBools {
			return z, err
		}
		return b.converted(&z, tensor.Bool).inFormOf(&z), nil
	}
}

func minBetween(b *builder, args []*value) (value, error) {
	return b.pairwise(args, func(f formula, x, y ir.Ref) ir.Ref { return f.Apply(ir.Min, x, y) })
}

func maxBetween(b *builder, args []*value) (value, error) {
	return b.pairwise(args, func(f formula, x, y ir.Ref) ir.Ref { return f.Apply(ir.Max, x, y) })
}

// pairwise computes a function of two operands of one shape, or of a scalar and any other.
func (b *builder) pairwise(args []*value, write func(f formula, x, y ir.Ref) ir.Ref) (value, error) {
	x, y := *args[0], *args[1]
	if x.isConstant && y.isConstant {
		x.retype(b.at.node.Dtype())
		y.retype(b.at.node.Dtype())
	}
	x.retype(y.dtype)
	y.retype(x.dtype)
	if err := floats(&x, &y); err != nil {
		return value{}, err
	}
	if len(x.Shape) > 0 && len(y.Shape) > 0 && !ir.Congruent(x.Shape, y.Shape) {
		return value{}, mismatch(&x, &y)
	}
	f := b.formula(x.dtype, x.Shape)
	if len(y.Shape) > len(x.Shape) {
		f.Shape = y.Shape
	}
	z := f.value(write(f, f.of(x), f.of(y)))
	// Stock gives the result the shape of the first operand that has one.
	for _, shown := range [...][]int{y.stockShape, x.stockShape} {
		if len(shown) > 0 && ir.Size(shown) == z.Size() {
			z.stockShape = shown
		}
	}
	if x.kind == bridge.Scalar && y.kind == bridge.Scalar {
		z.stockShape = nil
		z = z.asScalar()
	}
	return z, nil
}

// retype converts a constant float to the float type dt, through its printed form. Gorgonia merges two constants
// that print the same, whatever their types, so a float32 graph may hold a float64 constant.
func (x *value) retype(dt tensor.Dtype) {
	if x.isConstant && x.isFloat() && x.dtype != dt && slices.Contains([]tensor.Dtype{tensor.Float32, tensor.Float64}, dt) {
		printed := strconv.FormatFloat(x.number, 'g', -1, 8*int(x.dtype.Size()))
		x.number, _ = strconv.ParseFloat(printed, 8*int(dt.Size()))
		x.dtype = dt
	}
}

func convType(b *builder, args []*value) (value, error) {
	x, to := args[0], b.at.node.Dtype()
	if !bridge.TypeOf(x.dtype).IsNumber() || !bridge.TypeOf(to).IsNumber() {
		return value{}, errors.ErrUnsupported
	}
	y := b.converted(x, to)
	if len(y.stockShape) == 0 && (x.dtype == tensor.Int || to == tensor.Int) {
		y.stockShape = []int{1} // as on stock
	}
	return y.asScalar(), nil
}
