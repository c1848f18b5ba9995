package main

import (
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// peer.py has these networks too, but for the RNN.

// design is a network at one size.
type design struct {
	name   string // peer.py's for it
	layers func(*network) *G.Node
	batch  int
	size   int // the MLP's width, or the number of layers, blocks or steps
}

var (
	mlp         = design{"mlp", mlpLayers, 64, 512}
	convnet     = design{"convnet", convnetLayers, 32, 0}
	residual    = design{"residual", residualLayers, 4096, 12}
	transformer = design{"transformer", transformerLayers, 8, 2}
	rnn         = design{"rnn", rnnLayers, 64, 1000}
)

func (d design) sized(batch, size int) design {
	d.batch, d.size = batch, size
	return d
}

type network struct {
	design
	g         *G.ExprGraph
	random    *seeded.Source
	weights   G.Nodes
	variables G.Nodes // the input, the weights and the targets
}

func (n *network) node(name string, init seeded.Init, shape ...int) *G.Node {
	x := G.NewTensor(n.g, G.Float32, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(init))
	n.variables = append(n.variables, x)
	return x
}

func (n *network) input(shape ...int) *G.Node { return n.node("x", n.random.Uniform(0, 1), shape...) }

func (n *network) weight(gain float64, shape ...int) *G.Node {
	return n.learned(n.random.GlorotNormal(gain), shape...)
}

func (n *network) learned(init seeded.Init, shape ...int) *G.Node {
	w := n.node(fmt.Sprint("w", len(n.weights)), init, shape...)
	n.weights = append(n.weights, w)
	return w
}

func (n *network) dense(x *G.Node, gain float64, width int) *G.Node {
	return G.Must(G.Mul(x, n.weight(gain, x.Shape()[1], width)))
}

func mlpLayers(n *network) *G.Node {
	h := n.input(n.batch, 784)
	for range 2 {
		h = G.Must(G.Rectify(n.dense(h, 1, n.size)))
	}
	return n.dense(h, 1, 10)
}

func convnetLayers(n *network) *G.Node {
	h := n.input(n.batch, 1, 28, 28)
	for _, filters := range []int{16, 32} {
		h = G.Must(G.Conv2d(h, n.weight(1, filters, h.Shape()[1], 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		h = G.Must(G.MaxPool2D(G.Must(G.Rectify(h)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	}
	return n.dense(G.Must(G.Reshape(h, tensor.Shape{n.batch, 32 * 7 * 7})), 1, 10)
}

func residualLayers(n *network) *G.Node {
	h := n.input(n.batch, 64)
	for range n.size {
		h = G.Must(G.Add(h, G.Must(G.Rectify(n.dense(h, 0.2, 64)))))
	}
	return n.dense(h, 0.5, 10)
}

// rnnLayers is unrolled, with an input of its own for each step.
func rnnLayers(n *network) *G.Node {
	const width = 128
	h := n.input(n.batch, width)
	in, back := n.weight(1, width, width), n.weight(1, width, width)
	for step := range n.size {
		x := n.node(fmt.Sprint("x", step), n.random.Uniform(-1, 1), n.batch, width)
		h = G.Must(G.Tanh(G.Must(G.Add(G.Must(G.Mul(x, in)), G.Must(G.Mul(h, back))))))
	}
	return n.dense(h, 1, 10)
}

// The transformer's sizes.
const tokens, width, heads = 64, 128, 4

// transformerLayers has blocks that normalise first, on tokens that are already embedded.
func transformerLayers(n *network) *G.Node {
	h := n.input(n.batch*tokens, width)
	for range n.size {
		h = G.Must(G.Add(h, n.attention(n.layerNorm(h))))
		h = G.Must(G.Add(h, n.dense(gelu(n.dense(n.layerNorm(h), 1, 4*width)), 1, width)))
	}
	return n.dense(h, 0.5, 10)
}

func (n *network) attention(x *G.Node) *G.Node {
	split := func(axes ...int) *G.Node {
		h := G.Must(G.Reshape(n.dense(x, 1, width), tensor.Shape{n.batch, tokens, heads, width / heads}))
		h = G.Must(G.Transpose(h, axes...))
		return G.Must(G.Reshape(h, tensor.Shape{n.batch * heads, h.Shape()[2], h.Shape()[3]}))
	}
	queries, keys, values := split(0, 2, 1, 3), split(0, 2, 3, 1), split(0, 2, 1, 3)
	scores := times(G.Must(G.BatchedMatMul(queries, keys)), 1/math.Sqrt(width/heads))
	h := G.Must(G.BatchedMatMul(G.Must(G.SoftMax(scores)), values))
	h = G.Must(G.Transpose(G.Must(G.Reshape(h, tensor.Shape{n.batch, heads, tokens, width / heads})), 0, 2, 1, 3))
	return n.dense(G.Must(G.Reshape(h, x.Shape())), 1, width)
}

func (n *network) layerNorm(x *G.Node) *G.Node {
	down, across := []byte{0}, []byte{1}
	x = G.Must(G.BroadcastSub(x, G.Must(G.Mean(x, 1)), nil, across))
	spread := G.Must(G.Sqrt(plus(G.Must(G.Mean(G.Must(G.Square(x)), 1)), 1e-5)))
	x = G.Must(G.BroadcastHadamardDiv(x, spread, nil, across))
	x = G.Must(G.BroadcastHadamardProd(x, n.learned(n.random.Uniform(0.9, 1.1), 1, width), nil, down))
	return G.Must(G.BroadcastAdd(x, n.learned(n.random.Uniform(-0.1, 0.1), 1, width), nil, down))
}

// gelu is the usual approximation by tanh.
func gelu(x *G.Node) *G.Node {
	inner := times(G.Must(G.Add(x, times(G.Must(G.Cube(x)), 0.044715))), math.Sqrt(2/math.Pi))
	return G.Must(G.HadamardProd(times(x, 0.5), plus(G.Must(G.Tanh(inner)), 1)))
}

func times(x *G.Node, y float64) *G.Node { return G.Must(G.Mul(x, G.NewConstant(float32(y)))) }
func plus(x *G.Node, y float64) *G.Node  { return G.Must(G.Add(x, G.NewConstant(float32(y)))) }

// objective builds a network, its cost and its gradients. Each run stores the cost in loss.
func objective(d design) (n *network, loss *G.Value, err error) {
	n, loss = &network{design: d, g: G.NewGraph(), random: seeded.New(1)}, new(G.Value)
	guess := G.Must(G.SoftMax(d.layers(n)))
	y := n.node("y", n.random.Uniform(0, 0.2), guess.Shape()...)
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(guess, y))))))
	G.Read(cost, loss)
	_, err = G.Grad(cost, n.weights...)
	return n, loss, err
}
