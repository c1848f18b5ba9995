package main

import (
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/seeded"
)

const batch = 40

// model is a convnet: two 3x3 layers with pooling, and a dense one.
type model struct {
	g           *G.ExprGraph
	x, y, guess *G.Node
	weights     G.Nodes
	loss, seen  G.Value // read from the cost and from guess
}

func newModel(seed uint64) (*model, error) {
	m := &model{g: G.NewGraph()}
	node := func(name string, init G.InitWFn, shape ...int) *G.Node {
		return G.NewTensor(m.g, G.Float32, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(init))
	}
	glorot := seeded.New(seed).GlorotNormal(1)
	m.x, m.y = node("x", G.Zeroes(), batch, 1, side, side), node("y", G.Zeroes(), batch, classes)
	m.weights = G.Nodes{node("w0", glorot, 16, 1, 3, 3), node("w1", glorot, 32, 16, 3, 3), node("w2", glorot, 32*7*7, classes)}

	h := m.x
	for _, filter := range m.weights[:2] {
		h = G.Must(G.Conv2d(h, filter, tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		h = G.Must(G.MaxPool2D(G.Must(G.Rectify(h)), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	}
	h = G.Must(G.Reshape(h, tensor.Shape{batch, 32 * 7 * 7}))
	m.guess = G.Must(G.SoftMax(G.Must(G.Mul(h, m.weights[2]))))
	cost := G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(m.guess, m.y))))))
	G.Read(cost, &m.loss)
	G.Read(m.guess, &m.seen)
	_, err := G.Grad(cost, m.weights...)
	return m, err
}

// feed fills the inputs with the batch that starts at first, wrapping around.
func (m *model) feed(d dataset, first int) {
	x, y := m.x.Value().Data().([]float32), m.y.Value().Data().([]float32)
	clear(y)
	for row := range batch {
		i := (first + row) % len(d.labels)
		for p, shade := range d.images[i*pixels : (i+1)*pixels] {
			x[row*pixels+p] = float32(shade) / 255
		}
		y[row*classes+int(d.labels[i])] = 1
	}
}

// accuracy runs vm, which computes guess, over all of d.
func (m *model) accuracy(vm G.VM, d dataset) (float64, error) {
	right := 0
	for first := 0; first < len(d.labels); first += batch {
		m.feed(d, first)
		if err := vm.RunAll(); err != nil {
			return 0, err
		}
		vm.Reset()
		best, err := tensor.Argmax(m.seen.(tensor.Tensor), 1)
		if err != nil {
			return 0, err
		}
		for row, class := range best.Data().([]int)[:min(batch, len(d.labels)-first)] {
			if class == int(d.labels[first+row]) {
				right++
			}
		}
	}
	return float64(right) / float64(len(d.labels)), nil
}
