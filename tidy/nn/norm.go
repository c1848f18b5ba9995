package nn

import (
	"cmp"
	"math"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/compile/layer"
	"github.com/tensortidy/tensortidy/tidy/internal/nnop"
)

const defaultEps = 1e-5

// LayerNorm returns (x - mean) / √(variance + eps) × scale + bias, with the mean and the variance taken over the last axis.
// scale and bias are vectors of that axis's length, or nil. An eps of 0 means 1e-5.
func LayerNorm(x, scale, bias *G.Node, eps float64) (*G.Node, error) {
	c := call{function: "LayerNorm"}
	shape := c.normalised(x, scale, bias, -1, eps)
	return c.node(layer.RowNorm{Eps: cmp.Or(eps, defaultEps)}, shape)
}

// RMSNorm returns x / √(mean of x² + eps) × scale, with the mean taken over the last axis. scale is a vector of
// that axis's length, or nil. An eps of 0 means the distance from 1 to the next number of x's type.
func RMSNorm(x, scale *G.Node, eps float64) (*G.Node, error) {
	c := call{function: "RMSNorm"}
	shape := c.normalised(x, scale, nil, -1, eps)
	epsilons := map[tensor.Dtype]float64{tensor.Float32: 0x1p-23, tensor.Float64: 0x1p-52}
	return c.node(layer.RowNorm{Eps: cmp.Or(eps, epsilons[c.dtype]), RMS: true}, shape)
}

// NormOptions are the options of [BatchNorm].
type NormOptions struct {
	// Momentum is the share of a new batch in the running statistics, up to 1. Zero means 0.1.
	// Eps is added to the variance. Zero means 1e-5.
	Momentum, Eps float64
	// Frozen makes it work as in eval mode, even on a machine that trains.
	Frozen bool
}

// BatchNorm normalises each channel of x, which has the shape (batch, channels, ...), and then applies scale and bias.
// Those are vectors with an element for each channel, or nil.
//
// mean and variance are variables of that shape too, for the running statistics: start them at zeros and at ones. With
// graph.EvalMode or Frozen they normalise x. Otherwise the batch's own statistics do, and a run that succeeds moves the running
// ones towards those, with the unbiased variance. Such a run fails if the batch has only one value for each channel.
// The running statistics have no gradient, and a machine's Save includes them.
func BatchNorm(x, scale, bias, mean, variance *G.Node, o NormOptions) (*G.Node, error) {
	c := call{function: "BatchNorm"}
	shape := c.normalised(x, scale, bias, 1, o.Eps)
	channels := []int{lengthOf(shape, 1)}
	means, variances := c.variable("mean", mean, nnop.Statistic), c.variable("variance", variance, nnop.Statistic)
	c.require(slices.Equal(means, channels) && slices.Equal(variances, channels), "mean and variance must have the shape (%d)", channels[0])
	c.require(o.Momentum >= 0 && o.Momentum <= 1, "a Momentum of %v is not from 0 to 1", o.Momentum)
	return c.node(layer.BatchNorm{Momentum: cmp.Or(o.Momentum, 0.1), Eps: cmp.Or(o.Eps, defaultEps), Frozen: o.Frozen}, shape)
}

// normalised adds the operands of a norm whose scale and bias lie along the given axis, and returns the shape of x.
func (c *call) normalised(x, scale, bias *G.Node, axis int, eps float64) []int {
	shape := c.floats("x", x)
	c.require(lengthOf(shape, axis) > 0, "x has too few axes")
	c.vector("scale", scale, lengthOf(shape, axis))
	c.vector("bias", bias, lengthOf(shape, axis))
	c.require(eps >= 0 && eps <= math.MaxFloat32, "an eps of %v is negative or not finite", eps)
	return shape
}
