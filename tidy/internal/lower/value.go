package lower

import (
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// value is a node's value while the program is built: where its elements are, and how Gorgonia's users see it.
type value struct {
	ir.View    // in its node's shape, if it has that but for axes of length 1
	dtype      tensor.Dtype
	stockShape []int // the shape that Gorgonia's own machines give it
	kind       bridge.Kind
	lowered    bool

	// These say what Gorgonia would hand to BLAS, whose order of addition depends on it.
	inPlace bool // a variable's own memory, and not a copy
	isView  bool // a view of a tensor, which Gorgonia's reshape copies
	flipped bool // a matrix that is stored transposed

	isConstant bool // every element is number, and it lies in no memory
	number     float64
}

// tensorOf returns the elements of a view as a dense tensor.
func tensorOf(v ir.View, dt tensor.Dtype) value {
	return value{View: v, dtype: dt, stockShape: v.Shape}
}

// number returns a constant scalar.
func number(x float64, dt tensor.Dtype) value {
	return value{dtype: dt, kind: bridge.Scalar, isConstant: true, number: x}
}

func (x *value) isFloat() bool { return x.dtype == tensor.Float32 || x.dtype == tensor.Float64 }

func (x *value) operand() bridge.Operand {
	return bridge.Operand{View: x.View, Form: bridge.Form{Kind: x.kind, Dtype: x.dtype, Shape: x.stockShape}}
}

// viewed returns another view of x's memory, or of its constant, as a new tensor.
func (x *value) viewed(v ir.View) value {
	return value{View: v, dtype: x.dtype, stockShape: v.Shape, isConstant: x.isConstant, number: x.number}
}

// inFormOf returns x, which has as many elements as o, as Gorgonia's users would see o.
func (x value) inFormOf(o *value) value {
	x.kind, x.stockShape = o.kind, o.stockShape
	return x
}

// asScalar makes x a G.Scalar if it has no axes.
func (x value) asScalar() value {
	if len(x.stockShape) == 0 && bridge.NewScalar(x.dtype) != nil {
		x.kind = bridge.Scalar
	}
	return x
}

// stored returns x as a view of memory. A constant is stored as one element, which is broadcast.
func (b *builder) stored(x *value) value {
	if !x.isConstant {
		return *x
	}
	dt := x.dtype
	if !x.isFloat() {
		dt = tensor.Float64
	}
	f := b.formula(dt, nil)
	one := f.value(f.Constant(x.number))
	one = b.converted(&one, x.dtype)
	return tensorOf(one.Broadcast(x.Shape), x.dtype).inFormOf(x)
}

// copied returns x in a dense temporary of its own.
func (b *builder) copied(x value) value {
	v := b.stored(&x).View
	if !x.isConstant || !b.Covers(v) {
		v = b.Copy(v)
	}
	c := tensorOf(v, x.dtype).inFormOf(&x)
	c.lowered = x.lowered
	return c
}

// operandOf returns x's view, for a method of [build.Builder] that may replace it with a dense copy, which x's later users then share.
// They do not if x is a constant, or if Gorgonia would still have it stored transposed.
func (b *builder) operandOf(x *value) *ir.View {
	if x.isConstant || x.flipped {
		return new(b.stored(x).View)
	}
	return &x.View
}

// dense returns a view of x whose elements follow one another, which may take a copy.
func (b *builder) dense(x *value) ir.View { return b.Dense(b.operandOf(x)) }

// denseAs is dense, in another shape of the same size.
func (b *builder) denseAs(x *value, shape ...int) ir.View { return b.DenseAs(b.operandOf(x), shape) }

// reshaped returns x in another shape of the same size, which may take a copy.
func (b *builder) reshaped(x *value, shape []int) value {
	if x.isConstant {
		return x.viewed(ir.View{}.Broadcast(shape))
	}
	return x.viewed(b.Reshape(b.operandOf(x), shape))
}

// converted returns x as another type of number.
func (b *builder) converted(x *value, to tensor.Dtype) value {
	if x.dtype == to {
		return x.viewed(x.View)
	}
	return tensorOf(b.Convert(b.operandOf(x), bridge.TypeOf(to)), to)
}

// compute adds an instruction with one result, which is a new dense tensor.
func (b *builder) compute(op ir.Op, dt tensor.Dtype, shape []int, in ...ir.View) value {
	return tensorOf(b.Result(op, bridge.TypeOf(dt), shape, in...), dt)
}
