package lower

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/tidy/internal/bridge"
)

// This file has the checks of their operands that rules share, and the shapes that they work in.

// floats returns an error unless the operands are floats of one type. That is errors.ErrUnsupported if they are all of another type.
func floats(args ...*value) error {
	for _, x := range args {
		if x.dtype != args[0].dtype {
			return fmt.Errorf("its operands are a %v and a %v", args[0].dtype, x.dtype)
		}
	}
	if !args[0].isFloat() {
		return errors.ErrUnsupported
	}
	return nil
}

// floatsOfOneShape is floats, for operands that must have one shape too.
func floatsOfOneShape(args ...*value) error {
	for _, x := range args {
		if x.kind == bridge.Boxed {
			return errors.New("it takes only dense tensors")
		}
		if !ir.Congruent(x.Shape, args[0].Shape) {
			return mismatch(args[0], x)
		}
	}
	return floats(args...)
}

func mismatch(x, y *value) error {
	return fmt.Errorf("its operands have the shapes %v and %v, which do not fit", tensor.Shape(x.Shape), tensor.Shape(y.Shape))
}

func hasAxis(x *value, axis int) error {
	if axis < 0 || axis >= len(x.Shape) {
		return fmt.Errorf("its operand, of shape %v, has no axis %d", tensor.Shape(x.Shape), axis)
	}
	return nil
}

// around collapses a shape to three axes: those before the given one, that one, and those after it.
func around(shape []int, axis int) []int {
	return []int{ir.Size(shape[:axis]), shape[axis], ir.Size(shape[axis+1:])}
}

func without(shape []int, axis int) []int { return slices.Delete(slices.Clone(shape), axis, axis+1) }
