package lower

import (
	"errors"
	"fmt"
	"reflect"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
	"github.com/tensortidy/tensortidy/tidy/internal/stock"
)

// Gorgonia's sparsemax and its gradient are right only along the rows of a matrix,
// so that is what they are given.

func decodeSparsemax(d decoder) rule {
	axis := d.Int("axis")
	if d.Missing {
		return nil
	}
	alongRows := reflect.New(reflect.TypeOf(d.op).Elem()).Interface().(G.Op)
	*stock.Address[int](stock.FieldsOf(alongRows), "axis") = -1
	return func(b *builder, args []*value) (value, error) { return b.alongRows(alongRows, sparsemax, axis, args) }
}

// sparsemax stands for the operation's own Do, whose rows may not add up to 1 if equal elements lie at the threshold.
func sparsemax(args ...G.Value) (G.Value, error) {
	x := args[0]
	y := tensor.New(tensor.Of(x.Dtype()), tensor.WithShape(x.Shape()...))
	switch x.Dtype() {
	case tensor.Float32:
		kernel.Sparsemax(kernel.Elements[float32](y.Raw), kernel.Elements[float32](bridge.Bytes(x)), x.Shape()[1])
	case tensor.Float64:
		kernel.Sparsemax(kernel.Elements[float64](y.Raw), kernel.Elements[float64](bridge.Bytes(x)), x.Shape()[1])
	default:
		return nil, fmt.Errorf("it takes floats, not %v", x.Dtype())
	}
	return y, nil
}

// sparsemaxGradient takes the result and its gradient.
func sparsemaxGradient(b *builder, args []*value) (value, error) {
	forward := stock.FieldsOf(b.at.operands[0].node.Op())
	axis := forward.Int("axis")
	if forward.Missing {
		return value{}, errors.ErrUnsupported
	}
	return b.alongRows(b.at.node.Op(), b.at.node.Op().Do, axis, args)
}

// alongRows calls do, which is for op, on matrices whose rows lie along an axis of the operands.
func (b *builder) alongRows(op G.Op, do func(...G.Value) (G.Value, error), axis int, args []*value) (value, error) {
	x := args[0]
	if axis < 0 {
		axis += len(x.Shape)
	}
	if err := errors.Join(floatsOfOneShape(args...), hasAxis(x, axis)); err != nil {
		return value{}, err
	}
	if x.Shape[axis] == 1 { // the one element gets everything, whatever it is
		one := number(float64(2-len(args)), x.dtype)
		return b.reshaped(&one, x.Shape), nil
	}
	order := append(without(ir.Axes(len(x.Shape)), axis), axis)
	shape, matrix := x.Permute(order).Shape, []int{x.Size() / x.Shape[axis], x.Shape[axis]}
	var rows []*value
	for _, arg := range args {
		moved := b.reshaped(arg, x.Shape)
		moved.View = moved.Permute(order)
		moved = b.reshaped(&moved, matrix)
		rows = append(rows, &moved)
	}
	y := b.call(Call{Do: do, Foreign: true, op: op}, bridge.Form{Kind: bridge.Dense, Dtype: x.dtype, Shape: matrix}, rows...)
	y = b.reshaped(&y, shape)
	return y.viewed(y.Permute(ir.Inverse(order))), nil
}
