package lower

import (
	"errors"
	"reflect"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/ir"
)

// Gorgonia's sparsemax and its gradient are right only along the rows of a matrix,
// so that is what they are given.

func decodeSparsemax(d decoder) rule {
	axis := d.int("axis")
	if d.missing {
		return nil
	}
	alongRows := reflect.New(d.of.Type()).Interface().(G.Op)
	*address[int](fieldsOf(alongRows), "axis") = -1
	return func(b *builder, args []*value) (value, error) { return b.alongRows(alongRows, axis, args) }
}

// sparsemaxGradient takes the result and its gradient.
func sparsemaxGradient(b *builder, args []*value) (value, error) {
	forward := fieldsOf(b.at.operands[0].node.Op())
	axis := forward.int("axis")
	if forward.missing {
		return value{}, errors.ErrUnsupported
	}
	return b.alongRows(b.at.node.Op(), axis, args)
}

// alongRows calls op on matrices whose rows lie along an axis of the operands.
func (b *builder) alongRows(op G.Op, axis int, args []*value) (value, error) {
	x := args[0]
	if axis < 0 {
		axis += len(x.Shape)
	}
	if err := errors.Join(alike(args...), hasAxis(x, axis)); err != nil {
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
	y := b.call(Call{Do: op.Do, Foreign: true, op: op}, Form{Dense, x.dtype, matrix}, rows...)
	y = b.reshaped(&y, shape)
	return y.seenAs(y.Permute(ir.Inverse(order))), nil
}
