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

// elementwise is one of Gorgonia's elementwise operations.
type elementwise struct {
	name string // of the function that builds it
	rule rule
}

// elementwiseOps is by the first word that the operation prints. The second, of a binary one, says whether a comparison gives numbers and not bools.
var elementwiseOps = map[string]elementwise{
	"abs": {"Abs", unary(ir.Abs)}, "sign": {"Sign", unary(ir.Sign)}, "neg": {"Neg", unary(ir.Neg)},
	"ceil": {"Ceil", unary(ir.Ceil)}, "floor": {"Floor", unary(ir.Floor)}, "sqrt": {"Sqrt", unary(ir.Sqrt)},
	"sin": {"Sin", unary(ir.Sin)}, "cos": {"Cos", unary(ir.Cos)}, "tanh": {"Tanh", tanh},
	"exp": {"Exp", unary(ir.Exp)}, "expm1": {"Expm1", unary(ir.Expm1)},
	"ln": {"Log", unary(ir.Log)}, "log2": {"Log2", unary(ir.Log2)}, "log1p": {"Log1p", unary(ir.Log1p)},
	"sigmoid": {"Sigmoid", unary(ir.Sigmoid)}, "softplus": {"Softplus", unary(ir.Softplus)},

	"square":  {"Square", unaryFormula(func(f formula, x ir.Ref) ir.Ref { return f.Mul(x, x) })},
	"cube":    {"Cube", unaryFormula(func(f formula, x ir.Ref) ir.Ref { return f.Mul(x, x, x) })},
	"inv":     {"Inverse", unaryFormula(func(f formula, x ir.Ref) ir.Ref { return f.Div(f.Constant(1), x) })},
	"invSqrt": {"InverseSqrt", unaryFormula(formula.InverseSqrt)},

	"+": {"Add", binary(ir.Add)}, "-": {"Sub", binary(ir.Sub)}, "^": {"Pow", binary(ir.Pow)},
	"⊙": {"HadamardProd", binary(ir.Mul)}, "÷": {"HadamardDiv", binary(ir.Div)},
	"<": {"Lt", binary(ir.Lt)}, "<=": {"Lte", binary(ir.Lte)}, "==": {"Eq", binary(ir.Eq)},
	">": {"Gt", binary(ir.Gt)}, ">=": {"Gte", binary(ir.Gte)}, "!=": {"Ne", binary(ir.Ne)},
}

func decodeElementwise(d decoder) rule {
	symbol, asNumbers, _ := strings.Cut(d.op.String(), " ")
	op, ok := elementwiseOps[symbol]
	d.Missing = !ok
	if asNumbers == "false" && slices.Contains(comparisons, symbol) {
		return asBools(op.rule)
	}
	return op.rule
}

func unary(fn ir.Func) rule {
	return unaryFormula(func(f formula, x ir.Ref) ir.Ref { return f.Apply(fn, x) })
}

func unaryFormula(write func(f formula, x ir.Ref) ir.Ref) rule {
	return func(b *builder, args []*value) (value, error) {
		x := args[0]
		if err := floats(x); err != nil {
			return value{}, err
		}
		f := b.like(*x)
		y := f.value(write(f, f.of(*x))).inFormOf(x)
		y.flipped = x.flipped && !x.isView
		return y, nil
	}
}

var tanhOfATensor = unary(ir.Tanh)

// tanh computes that of a scalar in float64, as stock does.
func tanh(b *builder, args []*value) (value, error) {
	x := args[0]
	if x.kind != bridge.Scalar || x.dtype != tensor.Float32 {
		return tanhOfATensor(b, args)
	}
	y, err := tanhOfATensor(b, []*value{new(b.converted(x, tensor.Float64))})
	return b.converted(&y, x.dtype).inFormOf(x), err
}

func binary(fn ir.Func) rule {
	return func(b *builder, args []*value) (value, error) {
		return b.pairwise(args, func(f formula, x, y ir.Ref) ir.Ref { return f.Apply(fn, x, y) })
	}
}

// asBools wraps the rule of a comparison.
func asBools(compare rule) rule {
	return func(b *builder, args []*value) (value, error) {
		z, err := compare(b, args)
		if err != nil {
			return z, err
		}
		return b.converted(&z, tensor.Bool).inFormOf(&z), nil
	}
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
