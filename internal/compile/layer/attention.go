package layer

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Attention takes q, k, v, the mask, the caches of keys and of values, and At. The caches are external values, which it writes to.
type Attention struct {
	Causal         bool
	Scale, Dropout float64
}

// Build implements Layer.
func (l Attention) Build(c Context, in []*ir.View) (Result, error) {
	op := ir.Attention{Scale: l.Scale, Causal: l.Causal, Masked: in[3] != nil}
	var at ir.View
	heads := []ir.View{*in[0], *in[1], *in[2]}
	if in[6] != nil {
		op.Appended, at = heads[1].Shape[2], *in[6]
		if c.TypeOf(at) != ir.Int64 {
			at = c.Convert(&at, ir.Int64)
		}
		for i, cache := range in[4:6] {
			c.Emit(ir.CopyAt{}, []ir.View{*cache}, heads[1+i], at)
			heads[1+i] = *cache
		}
	}
	for i := range heads {
		heads[i] = c.withDenseLastAxis(heads[i])
	}
	q := heads[0].Shape

	var optional []ir.View
	if op.Masked {
		optional = append(optional, broadcast(*in[3], ir.WithLength(q, 3, heads[1].Shape[2])))
	}
	if op.Appended > 0 {
		optional = append(optional, at)
	}
	if c.Training && l.Dropout > 0 {
		op.Dropout, op.Stream, optional = l.Dropout, c.Stream, append(optional, c.RandomKey())
	}
	y, statistics := c.headsLike(heads[0], heads[2].Shape[3]), c.Temp(c.TypeOf(heads[0]), ir.WithLength(q, 3, 2))
	c.Emit(op, []ir.View{y, statistics}, slices.Concat(heads, optional)...)

	op.Gradient = true
	return Result{View: y, Backward: func(dy ir.View, wanted []bool) []ir.View {
		gradients := make([]ir.View, len(wanted))
		for i, v := range heads {
			gradients[i] = c.headsLike(v, v.Shape[3])
		}
		c.Emit(op, gradients[:3], slices.Concat(heads, []ir.View{y, statistics, c.withDenseLastAxis(dy)}, optional)...)
		for i := 1; i <= 2 && op.Appended > 0; i++ { // k and v get their part of their cache's gradient
			gradients[i] = c.Result(ir.CopyAt{FromCache: true}, c.TypeOf(y), in[i].Shape, gradients[i], at)
		}
		return gradients
	}}, nil
}

func (c Context) withDenseLastAxis(v ir.View) ir.View {
	if v.HasDenseLastAxis() {
		return v
	}
	return c.Copy(v)
}

// headsLike adds a temporary of v's shape, but for its width. If v is stored with time before heads,
// as it is when it comes from a projection, so is the temporary. Joining its heads again then takes no copy.
func (c Context) headsLike(v ir.View, width int) ir.View {
	batch, heads, time := v.Shape[0], v.Shape[1], v.Shape[2]
	if v.Strides[2] <= v.Strides[1] {
		return c.Temp(c.TypeOf(v), []int{batch, heads, time, width})
	}
	return c.Temp(c.TypeOf(v), []int{batch, time, heads, width}).Permute([]int{0, 2, 1, 3})
}
