package main

import (
	"fmt"
	"math"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// The model's sizes. It sees a window of so many characters.
const window, width, heads, blocks = 64, 128, 4, 6

// model is a transformer over a batch of sequences.
type model struct {
	g       *G.ExprGraph
	batch   int
	letters *G.Node // positions in the alphabet, one sequence after another
	logs    *G.Node // for each of those, the log-probability of every letter to come next
	weights G.Nodes

	random *seeded.Source
	shared G.Nodes // if set, the weights are those of another model
}

func newModel(alphabet, batch int, shared G.Nodes) *model {
	m := &model{g: G.NewGraph(), batch: batch, random: seeded.New(1), shared: shared}
	m.letters = G.NewVector(m.g, tensor.Int, G.WithName("letters"), G.WithValue(tensor.New(tensor.WithBacking(make([]int, batch*window)))))
	h := G.Must(G.ByIndices(m.weight("embedding", m.random.Normal(0, 0.3), alphabet, width), m.letters, 0))
	h = addToEach(h, m.weight("positions", m.random.Normal(0, 0.3), 1, window*width))
	future := make([]float32, window*window)
	for i := range future {
		if i%window > i/window {
			future[i] = -1e9
		}
	}
	mask := G.NewMatrix(m.g, G.Float32, G.WithName("mask"), G.WithValue(tensor.New(tensor.WithShape(1, len(future)), tensor.WithBacking(future))))
	for i := range blocks {
		name := fmt.Sprint("block", i, ".")
		h = G.Must(G.Add(h, m.attention(name, m.norm(name+"norm0", h), mask)))
		wide := G.Must(G.Rectify(m.dense(name+"up", m.norm(name+"norm1", h), 1, 4*width)))
		h = G.Must(G.Add(h, m.dense(name+"down", wide, 0.3, width)))
	}
	m.logs = G.Must(G.LogSoftMax(m.dense("out", m.norm("norm", h), 0.3, alphabet)))
	return m
}

func (m *model) weight(name string, init seeded.Init, shape ...int) *G.Node {
	value := G.WithInit(init)
	if m.shared != nil {
		value = G.WithValue(m.shared[len(m.weights)].Value())
	}
	m.weights = append(m.weights, G.NewMatrix(m.g, G.Float32, G.WithName(name), G.WithShape(shape...), value))
	return m.weights[len(m.weights)-1]
}

func (m *model) dense(name string, x *G.Node, gain float64, out int) *G.Node {
	return G.Must(G.Mul(x, m.weight(name, m.random.GlorotNormal(gain), x.Shape()[1], out)))
}

func reshaped(x *G.Node, shape ...int) *G.Node { return G.Must(G.Reshape(x, shape)) }

// addToEach takes x for rows as long as row, and adds row to each.
func addToEach(x, row *G.Node) *G.Node {
	length := row.Shape()[1]
	return reshaped(G.Must(G.BroadcastAdd(reshaped(x, x.Shape().TotalSize()/length, length), row, nil, []byte{0})), x.Shape()...)
}

// norm scales each row to a mean square of 1, and then each column by a weight.
func (m *model) norm(name string, x *G.Node) *G.Node {
	size := G.Must(G.Sqrt(G.Must(G.Add(G.Must(G.Mean(G.Must(G.Square(x)), 1)), G.NewConstant(float32(1e-5))))))
	x = G.Must(G.BroadcastHadamardDiv(x, size, nil, []byte{1}))
	return G.Must(G.BroadcastHadamardProd(x, m.weight(name, G.Ones(), 1, width), nil, []byte{0}))
}

func (m *model) attention(name string, x, mask *G.Node) *G.Node {
	split := func(part string, axes ...int) *G.Node {
		h := G.Must(G.Transpose(reshaped(m.dense(name+part, x, 1, width), m.batch, window, heads, width/heads), axes...))
		return reshaped(h, m.batch*heads, h.Shape()[2], h.Shape()[3])
	}
	queries, keys, values := split("queries", 0, 2, 1, 3), split("keys", 0, 2, 3, 1), split("values", 0, 2, 1, 3)
	scores := G.Must(G.Mul(G.Must(G.BatchedMatMul(queries, keys)), G.NewConstant(float32(1/math.Sqrt(width/heads)))))
	h := G.Must(G.BatchedMatMul(G.Must(G.SoftMax(addToEach(scores, mask))), values))
	h = G.Must(G.Transpose(reshaped(h, m.batch, heads, window, width/heads), 0, 2, 1, 3))
	return m.dense(name+"mix", reshaped(h, x.Shape()...), 0.3, width)
}

// crossEntropy adds the cost and its gradients. The targets are one-hot rows of the next letters.
func (m *model) crossEntropy() (cost, targets *G.Node, err error) {
	targets = G.NewMatrix(m.g, G.Float32, G.WithName("targets"), G.WithShape(m.logs.Shape()...), G.WithInit(G.Zeroes()))
	cost = G.Must(G.Neg(G.Must(G.Mean(G.Must(G.Sum(G.Must(G.HadamardProd(m.logs, targets)), 1))))))
	_, err = G.Grad(cost, m.weights...)
	return cost, targets, err
}
