package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// kMeans is Lloyd's algorithm on points in overlapping clusters. A step's loss is the mean squared distance to the nearest centre.
func kMeans(points, width, clusters int) arrayProgram {
	inputs := func() []*tensor.Dense {
		normal := seeded.New(1).Normal(0, 1)
		means := normal(tensor.Float32, clusters, width).([]float32)
		x := normal(tensor.Float32, points, width).([]float32)
		for i, cluster := range randomLabels(points, clusters) {
			for j := range width {
				x[i*width+j] += means[cluster*width+j]
			}
		}
		return []*tensor.Dense{matrixOf(x, points, width), matrixOf(slices.Clone(x[:clusters*width]), clusters, width)}
	}
	return arrayProgram{
		name:     fmt.Sprintf("tensor code: k-means, %d points of %d in %d clusters", points, width, clusters),
		function: "k_means", steps: 25, goal: 1, inputs: inputs, step: kMeansStep, frugalStep: frugalKMeansStep,
	}
}

func kMeansStep(inputs []*tensor.Dense, create constructor) float64 {
	x, centres := inputs[0], inputs[1]
	a := assign(x, centres)
	moveCentres(centres, x, a.labels, create)
	return a.loss
}

// frugalKMeansStep does by hand what NumPy does by counting references: it overwrites temporaries, and frees them early.
func frugalKMeansStep(inputs []*tensor.Dense, create constructor) float64 {
	x, centres := inputs[0], inputs[1]
	a, err := tidy.Tidy(func(*tidy.Scope) (assignment, error) { return assign(x, centres, tensor.UseUnsafe()), nil })
	if err != nil {
		panic(err)
	}
	moveCentres(centres, x, a.labels, create)
	return a.loss
}

// assignment is the nearest centre to each point, and the mean squared distance to it.
type assignment struct {
	labels *tensor.Dense
	loss   float64
}

// assign gives opts to the operations whose first operand is a large temporary.
func assign(x, centres *tensor.Dense, opts ...tensor.FuncOpt) assignment {
	points := x.Shape()[0]
	// The squared distance is |x|² - 2 x·c + |c|², and its first term does not affect which centre is nearest.
	products := must(tensor.MatMul(x, must(tensor.T(centres))))
	norms := must(tensor.Sum(must(tensor.Square(centres)), 1))
	distances := must(tensor.Sub(asRows(norms, points), must(tensor.Mul(products, float32(2), opts...)), opts...))
	labels := must(tensor.Argmin(distances, 1))
	loss := sumOf(must(distances.Min(1))) + sumOf(must(tensor.Square(x)))
	return assignment{labels, loss / float64(points)}
}

// moveCentres sets each centre to the mean of its points.
func moveCentres(centres, x, labels *tensor.Dense, create constructor) {
	members := create(tensor.Of(tensor.Float32), tensor.WithShape(x.Shape()[0], centres.Shape()[0]))
	setOnes(members, labels.Ints())
	counts := must(tensor.MaxBetween(must(tensor.Sum(members, 0)), float32(1)))
	sums := must(tensor.MatMul(must(tensor.T(members)), x))
	must(tensor.Div(sums, asColumns(counts, x.Shape()[1]), tensor.WithReuse(centres)))
}

// handWrittenMLP trains layers of the given widths with ReLUs, cross-entropy and plain gradient descent.
// Its inputs are a batch, its one-hot labels, and then each layer's weights and biases.
func handWrittenMLP(batch int, widths ...int) arrayProgram {
	inputs := func() []*tensor.Dense {
		random, classes := seeded.New(1), widths[len(widths)-1]
		x := matrixOf(random.Uniform(0, 1)(tensor.Float32, batch, widths[0]), batch, widths[0])
		y := matrixOf(make([]float32, batch*classes), batch, classes)
		setOnes(y, randomLabels(batch, classes))
		all := []*tensor.Dense{x, y}
		for i, out := range widths[1:] {
			weights := random.Normal(0, math.Sqrt(2/float64(widths[i])))(tensor.Float32, widths[i], out)
			all = append(all, matrixOf(weights, widths[i], out), tensor.New(tensor.WithBacking(make([]float32, out))))
		}
		return all
	}
	return arrayProgram{
		name:     fmt.Sprintf("tensor code: MLP %v, batch %d", widths, batch),
		function: "mlp", steps: 100, goal: 1.4, inputs: inputs, step: mlpStep,
	}
}

func mlpStep(inputs []*tensor.Dense, _ constructor) float64 {
	const rate = float32(0.01)
	h, y := inputs[0], inputs[1]
	layers := slices.Collect(slices.Chunk(inputs[2:], 2))
	batch := h.Shape()[0]

	var activations []*tensor.Dense
	for i, layer := range layers {
		if i > 0 {
			h = must(tensor.MaxBetween(h, float32(0)))
		}
		activations = append(activations, h)
		h = must(tensor.Add(must(tensor.MatMul(h, layer[0])), asRows(layer[1], batch)))
	}
	logP := must(tensor.LogSoftMax(h, 1))
	loss := -sumOf(must(tensor.Mul(y, logP))) / float64(batch)

	grad := must(tensor.Div(must(tensor.Sub(must(tensor.Exp(logP)), y)), float32(batch)))
	for i, layer := range slices.Backward(layers) {
		w, b, in := layer[0], layer[1], activations[i]
		gradW := must(tensor.MatMul(must(tensor.T(in)), grad))
		gradB := must(tensor.Sum(grad, 0))
		if i > 0 {
			isActive := must(tensor.Gt(in, float32(0), tensor.AsSameType()))
			grad = must(tensor.Mul(must(tensor.MatMul(grad, must(tensor.T(w)))), isActive))
		}
		must(tensor.Sub(w, must(tensor.Mul(gradW, rate)), tensor.UseUnsafe()))
		must(tensor.Sub(b, must(tensor.Mul(gradB, rate)), tensor.UseUnsafe()))
	}
	return loss
}

// must returns an operation's result, and panics if it failed.
func must(t tensor.Tensor, err error) *tensor.Dense {
	if err != nil {
		panic(err)
	}
	return t.(*tensor.Dense)
}

func sumOf(t *tensor.Dense) float64 { return float64(must(tensor.Sum(t)).GetF32(0)) }

// asRows returns a matrix of n rows, each of which is v. Package tensor does not broadcast.
func asRows(v *tensor.Dense, n int) *tensor.Dense {
	row := v.ShallowClone()
	return must(tensor.Repeat(must(row, row.Reshape(1, v.Size())), 0, n))
}

// asColumns returns a matrix of n columns, each of which is v.
func asColumns(v *tensor.Dense, n int) *tensor.Dense { return must(tensor.Repeat(v, 1, n)) }

// setOnes puts a 1 in each row of a matrix, in the column that the row's label gives.
func setOnes(matrix *tensor.Dense, labels []int) {
	data, width := matrix.Float32s(), matrix.Shape()[1]
	for row, label := range labels {
		data[row*width+label] = 1
	}
}

func randomLabels(n, classes int) []int {
	random, labels := rand.New(rand.NewPCG(1, 2)), make([]int, n)
	for i := range labels {
		labels[i] = random.IntN(classes)
	}
	return labels
}

func matrixOf(data any, rows, cols int) *tensor.Dense {
	return tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(data))
}
