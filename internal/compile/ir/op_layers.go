package ir

// This file has the operations that serve package nn. Each does in blocks what simple instructions could do only with a large temporary.

// Attention is scaled dot-product attention, which never stores its scores whole. [Attention.Operands] lists its views.
//
// A score is Scale times the dot product of a query and a key, plus the mask. The softmax of each query's scores weighs the values.
// A query whose scores are all -Inf gets zeros. Consecutive heads of the queries share one head of the keys and values.
type Attention struct {
	Scale  float64
	Causal bool // query i sees the keys up to At + i, where At is 0 if there is no cache
	Masked bool

	// Appended, unless it is zero, says that the keys and values are a cache of which only the first At + Appended
	// positions are filled. The rest may hold anything. A CopyAt has checked that At is in range, or has failed the run.
	Appended int

	// Dropout is the chance that a weight is replaced by zero. The others are divided by 1 - Dropout. A weight is
	// kept if element p of a Random, uniform from 0 to 1 in float64 and with this Stream, is below 1 - Dropout.
	// There p is the weight's position in an array of the shape (batch, heads, queries, keys).
	Dropout float64
	Stream  uint64

	Gradient bool
}

// AttentionOperands are the views of an Attention. One that it does not have is nil. Those of four
// axes may have any strides, except that the last axis of all but Mask is dense.
type AttentionOperands struct {
	Q, K, V *View // (batch, heads, queries, width), (batch, key heads, keys, width) and (batch, key heads, keys, value width)

	// These two are its outputs, and the next inputs of a gradient.
	Y          *View // (batch, heads, queries, value width)
	Statistics *View // dense (batch, heads, queries, 2): each query's greatest score, and 1 over the sum of exp(score - that)

	DY      *View // the gradient of Y
	Mask    *View // (batch, heads, queries, keys)
	At, Key *View // one Int64 each, with a cache and with dropout

	DQ, DK, DV *View // the outputs of a gradient
}

// Operands names the views of in, whose Op is a. Its inputs and its outputs are in the order of the fields.
// The statistics of a query with no finite score are the most negative finite number, and 0.
func (a Attention) Operands(in *Instr) (o AttentionOperands) {
	rest := in.In
	next := func(isPresent bool) (v *View) {
		if isPresent {
			v, rest = &rest[0], rest[1:]
		}
		return v
	}
	o.Q, o.K, o.V = next(true), next(true), next(true)
	o.Y, o.Statistics, o.DY = next(a.Gradient), next(a.Gradient), next(a.Gradient)
	o.Mask, o.At, o.Key = next(a.Masked), next(a.Appended > 0), next(a.Dropout > 0)
	if a.Gradient {
		o.DQ, o.DK, o.DV = &in.Out[0], &in.Out[1], &in.Out[2]
	} else {
		o.Y, o.Statistics = &in.Out[0], &in.Out[1]
	}
	return o
}

// Counts returns how many inputs of floats it takes, how many of integers after those, and how many outputs it writes.
func (a Attention) Counts() (floats, integers, outputs int) {
	return 3 + 3*oneIf(a.Gradient) + oneIf(a.Masked), oneIf(a.Appended > 0) + oneIf(a.Dropout > 0), 2 + oneIf(a.Gradient)
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

// CopyAt copies In[0] into a cache, which is the external Out[0], from the position that the one Int64 of In[1] gives.
// Both have four axes, and differ only in the length of the third. If In[0] does not fit there, the run fails and nothing is written.
//
// With FromCache it copies the other way: In[0] is the cache, which need not be external, and Out[0] gets the part at that position.
type CopyAt struct{ FromCache bool }

// Operands returns the cache and the part of in, whose Op is c.
func (c CopyAt) Operands(in *Instr) (cache, part *View) {
	if c.FromCache {
		return &in.In[0], &in.Out[0]
	}
	return &in.Out[0], &in.In[0]
}

// Labels turns class labels into floats, so that an expression can compare them with each class. It converts the integers of In[0] to
// Out[0], with -1 for any that is negative, and fills Out[1] with 0, 1, 2 and so on. A label that is not among those fails the run.
type Labels struct{}

// LinearCrossEntropy does the part of a cross-entropy loss that needs the logits x × wᵀ, which it computes a block at a time.
// [LinearCrossEntropy.Operands] lists its views, all of which are dense. If it writes neither gradient, it measures the logits.
type LinearCrossEntropy struct {
	ToX, ToW   bool // which gradients it writes
	Accumulate bool // it adds to DW, which is external
}

// IsGradient reports whether it writes a gradient.
func (l LinearCrossEntropy) IsGradient() bool { return l.ToX || l.ToW }

// LossOperands are the views of a LinearCrossEntropy. One that it does not have is nil.
type LossOperands struct {
	X, W            *View // (rows, width) and (classes, width)
	Labels, Classes *View // (rows) and (classes), as Labels writes them

	// These are (rows). They are its outputs, and the first two are the next inputs of a gradient.
	Greatest *View // the greatest logit, or the most negative finite number if that is greater
	Total    *View // the sum of exp(logit - Greatest)
	Picked   *View // the label's logit, or 0 if the label is -1

	// Weights is (rows). The gradient of a row's logits is its weight times their softmax, less its weight at the label.
	// If the weight is 0, that is zeros whatever the logits are.
	Weights *View
	DX, DW  *View

	Block *View // its workspace, a matrix whose shape says how many rows and classes it takes at a time
}

// Operands names the views of in, whose Op is l. Its inputs and its outputs are in the order of the fields.
func (l LinearCrossEntropy) Operands(in *Instr) LossOperands {
	o := LossOperands{X: &in.In[0], W: &in.In[1], Labels: &in.In[2], Classes: &in.In[3], Block: &in.Out[len(in.Out)-1]}
	if !l.IsGradient() {
		o.Greatest, o.Total, o.Picked = &in.Out[0], &in.Out[1], &in.Out[2]
		return o
	}
	o.Greatest, o.Total, o.Weights = &in.In[4], &in.In[5], &in.In[6]
	if l.ToX {
		o.DX = &in.Out[0]
	}
	if l.ToW {
		o.DW = &in.Out[oneIf(l.ToX)]
	}
	return o
}

// Depthwise is a convolution in which each filter reads one channel, or one of its two gradients. It stores no columns.
//
// It relates three arrays, as a Convolve does: images; dense filters of the shape (filters, window size); and results of the
// shape (batch, filters, places down, places across). The planes of images and results are dense. Consecutive filters share a channel.
type Depthwise struct {
	Window
	To ConvolveOutput
}

// Operands returns the three views of in, whose Op is d.
func (d Depthwise) Operands(in *Instr) (images, filters, results *View) {
	return Convolve{To: d.To}.Operands(in)
}
