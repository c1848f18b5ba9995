// Package layer writes the instructions for each function of package nn, and for its gradients. Package nn has checked
// the operands' shapes and types, and documents what each function means.
package layer

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/build"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Layer is one of the functions, with its parameters.
type Layer interface {
	// Build adds the instructions for its result. The operands are in the order that its type's comment
	// gives, and one that was left out is nil. Build may replace them with dense copies.
	Build(c Context, operands []*ir.View) (Result, error)
}

// Context is the program that a layer is added to.
type Context struct {
	*build.Builder
	Training bool

	// RandomKey returns the run's key. Stream tells this layer's random numbers from all others.
	RandomKey func() ir.View
	Stream    uint64
}

// Result is what a layer has built.
type Result struct {
	ir.View

	// Backward adds the instructions that take dy, the gradient of the result, back to the operands that are wanted.
	// It returns a view for each operand, in that one's shape. Only those of differentiable operands may be wanted.
	Backward func(dy ir.View, wanted []bool) []ir.View
	// IsPlain says that package grad differentiates the instructions as well as Backward would, or better.
	IsPlain bool

	// Updates has the new value of each operand, by its index, that a successful run is to set.
	Updates map[int]ir.View
}

// separately returns the Backward of a layer whose operands' gradients share no work, given a function for each.
func separately(gradients ...func(dy ir.View) ir.View) func(ir.View, []bool) []ir.View {
	return func(dy ir.View, wanted []bool) []ir.View {
		views := make([]ir.View, len(wanted))
		for i, gradient := range gradients {
			if wanted[i] {
				views[i] = gradient(dy)
			}
		}
		return views
	}
}

// withAxes returns shape with axes of length 1 in front, so that it has n.
func withAxes(shape []int, n int) []int {
	return append(slices.Repeat([]int{1}, n-len(shape)), shape...)
}

// broadcast repeats v to give shape, by NumPy's rule.
func broadcast(v ir.View, shape []int) ir.View {
	v, _ = v.Reshape(withAxes(v.Shape, len(shape)))
	return v.Broadcast(shape)
}

// reshaped returns v in another shape of the same size, which may take a copy.
func (c Context) reshaped(v ir.View, shape ...int) ir.View { return c.Reshape(&v, shape) }

// sumTo is the gradient of broadcast. It adds a term over the axes along which an array of the given shape is repeated to give f's.
func (c Context) sumTo(shape []int, f *build.Formula, term ir.Ref) ir.View {
	var axes []int
	for axis, length := range withAxes(shape, len(f.Shape)) {
		if length < f.Shape[axis] {
			axes = append(axes, axis)
		}
	}
	if axes != nil {
		return c.reshaped(f.Sum(term, axes...), shape...)
	}
	v, isStored := f.ViewOf(term)
	if !isStored {
		v = f.Value(term)
	}
	return c.reshaped(v, shape...)
}

// viewSumTo is sumTo for a view.
func (c Context) viewSumTo(shape []int, v ir.View) ir.View {
	f := c.Like(v)
	return c.sumTo(shape, f, f.Read(v))
}

// plus returns x + y, where y is broadcast to x's shape, or x if y is nil.
func (c Context) plus(x ir.View, y *ir.View) ir.View {
	if y == nil {
		return x
	}
	f := c.Like(x)
	return f.Value(f.Add(f.Read(x), f.Read(broadcast(*y, x.Shape))))
}
