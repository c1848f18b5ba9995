package nn

import (
	"cmp"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
)

// AttentionOptions are the options of [Attention].
type AttentionOptions struct {
	// Causal lets the query at time i see only the keys up to time i, or with a cache up to At + i.
	Causal bool
	// Mask is added to the scores, of the shape (batch, heads, queries, keys), with NumPy's broadcasting. -Inf hides
	// a key. It may be used with Causal, and has no gradient. With a cache, its last axis is as long as the cache.
	Mask *G.Node
	// Scale multiplies the scores. Zero means 1 / √width.
	// Dropout is the chance that a weight is dropped. It is off with graph.EvalMode.
	Scale, Dropout float64

	// Keys, Values and At make a cache, so that one machine can generate a sequence a token at a time. Give all three or none.
	//
	// Keys and Values are variables of the shape (batch, heads of k, most, width), and At is a variable of one integer. Each run
	// writes k and v into them in place, from position At on, and attends to those and to all before. If they do not fit, the run
	// fails and writes nothing. A run that fails for another reason may have written them. The machine does not advance At.
	// A cache serves one Attention of a machine, whose other nodes may not use it. It has no gradient.
	Keys, Values, At *G.Node
}

// Attention returns softmax(Scale × q × kᵀ + Mask) × v for each head. It works in blocks, and never stores all of the scores.
//
// q, k and v have the shape (batch, heads, time, width), and so does the result, with the time of q and the width of v.
// k and v may have fewer heads than q, if that number divides q's: consecutive heads of q then share one of theirs.
// A query whose keys are all hidden gets zeros.
func Attention(q, k, v *G.Node, o AttentionOptions) (*G.Node, error) {
	c := call{function: "Attention"}
	queries, keys, values := c.floats("q", q), c.floats("k", k), c.floats("v", v)
	mask := c.optionalFloats("Mask", o.Mask, nnop.ReadOnly)
	if !c.require(len(queries) == 4 && len(keys) == 4 && len(values) == 4, "q, k and v must have the shape (batch, heads, time, width)") {
		return nil, c.failure()
	}
	c.require(keys[0] == queries[0] && keys[3] == queries[3], "k must have the batch and the width of q")
	c.require(slices.Equal(values[:3], keys[:3]), "v must have the batch, the heads and the time of k")
	c.require(queries[1]%keys[1] == 0, "the heads of k must divide those of q")
	scores := ir.WithLength(queries, 3, c.cache(keys, values, o))
	joint, _ := broadcast(mask, scores)
	c.require(slices.Equal(joint, scores), "Mask cannot be broadcast to the scores, of the shape (%d, %d, %d, %d)", scores[0], scores[1], scores[2], scores[3])
	c.require(o.Dropout >= 0 && o.Dropout <= 1, "a Dropout of %v is not from 0 to 1", o.Dropout)
	c.require(math.Abs(o.Scale) <= math.MaxFloat32, "a Scale of %v is not finite", o.Scale)
	l := layer.Attention{Causal: o.Causal, Scale: cmp.Or(o.Scale, 1/math.Sqrt(float64(queries[3]))), Dropout: o.Dropout}
	return c.node(l, ir.WithLength(queries, 3, values[3]))
}

// cache adds the three operands of a cache for the given shapes of k and v. It returns how many keys each query has a score for.
func (c *call) cache(k, v []int, o AttentionOptions) int {
	if o.Keys == nil && o.Values == nil && o.At == nil {
		for range 3 {
			c.operand("", nil, nnop.ReadOnly)
		}
		return k[2]
	}
	c.require(o.Keys != nil && o.Values != nil && o.At != nil, "a cache needs all of Keys, Values and At")
	keys, values, at := c.variable("Keys", o.Keys, nnop.Cache), c.variable("Values", o.Values, nnop.Cache), c.integers("At", o.At)
	most := lengthOf(keys, 2)
	c.require(slices.Equal(keys, ir.WithLength(k, 2, most)), "Keys must have the shape (%d, %d, most, %d)", k[0], k[1], k[3])
	c.require(slices.Equal(values, ir.WithLength(v, 2, most)), "Values must have the shape (%d, %d, %d, %d)", v[0], v[1], most, v[3])
	if c.require(k[2] <= most, "a cache of %d positions has no room for the %d of k", most, k[2]) {
		c.require(o.At.IsVar() && ir.Size(at) == 1, "At must be a variable of one integer")
	}
	return most
}
