package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/nn"
)

// randomStep is a step of a random graph. Its operands are two earlier values, and then new inputs of the given shapes.
// Every value has the same shape, of four axes.
type randomStep struct {
	name   string
	inputs [][]int
	build  func(x ...node) (node, error)
	want   func(x ...array) array
}

func layerSteps(shape []int) []randomStep {
	channels, time, width := shape[1], shape[2], shape[3]
	ids, mean, variance := drawn(shape[:3], 0, 5), drawn(shape[1:2], -1, 2), drawn(shape[1:2], 1, 4)
	mask, causal := drawnMask([]int{time, time}), nn.AttentionOptions{Causal: true}
	// Products and losses are scaled down, so that values stay near 1 and float32 can follow the gradients.
	shrunk := func(n node, by int) node {
		return G.Must(nn.Mul(n, beside(n, array{data: []float64{1 / float64(by)}}, n.Dtype())))
	}
	plainShrunk := func(a array, by int) array { return a.apply(func(x float64) float64 { return x / float64(by) }) }
	steps := []randomStep{
		{"Add", nil, func(x ...node) (node, error) { return nn.Add(x[0], x[1]) }, func(x ...array) array { return plainAdd(x[0], x[1]) }},
		{"Mul", nil, func(x ...node) (node, error) { return nn.Mul(x[0], x[1]) }, func(x ...array) array { return plainMul(x[0], x[1]) }},
		{"Mul by channel", [][]int{{channels, 1, 1}}, func(x ...node) (node, error) { return nn.Mul(x[2], x[0]) },
			func(x ...array) array { return plainMul(x[2], x[0]) }},
		{"Add of a Narrow", nil, func(x ...node) (node, error) { return nn.Add(x[0], G.Must(nn.Narrow(x[1], 2, -1, 1))) },
			func(x ...array) array { return plainAdd(x[0], plainNarrow(x[1], 2, time-1, 1)) }},
		{"Mul by parts", nil, func(x ...node) (node, error) {
			parts := must(nn.Split(x[1], 1, channels))
			return nn.Mul(x[0], G.Must(nn.Add(parts[0], parts[channels-1])))
		}, func(x ...array) array {
			return plainMul(x[0], plainAdd(plainNarrow(x[1], 1, 0, 1), plainNarrow(x[1], 1, channels-1, 1)))
		}},
		{"Add of a Narrow along each axis", nil, func(x ...node) (node, error) {
			y := x[0]
			for axis := range shape {
				y = G.Must(nn.Add(y, G.Must(nn.Narrow(x[1], axis, -1, 1))))
			}
			return shrunk(y, 4), nil
		}, func(x ...array) array {
			y := x[0]
			for axis, length := range shape {
				y = plainAdd(y, plainNarrow(x[1], axis, length-1, 1))
			}
			return plainShrunk(y, 4)
		}},
		{"MatMul", [][]int{{channels, time, time}}, func(x ...node) (node, error) { return nn.MatMul(x[2], x[0]) },
			func(x ...array) array { return plainMatMul(x[2], x[0]) }},
		{"Linear", [][]int{{width, width}, {width}}, func(x ...node) (node, error) { return nn.Linear(x[0], shrunk(x[2], 1+width/8), x[3]) },
			func(x ...array) array { return plainLinear(x[0], plainShrunk(x[2], 1+width/8), x[3]) }},
		{"Embedding", [][]int{{5, width}}, func(x ...node) (node, error) { return nn.Embedding(x[2], beside(x[2], ids, G.Int)) },
			func(x ...array) array { return plainEmbedding(x[2], ids) }},
		{"LayerNorm", [][]int{{width}, {width}}, func(x ...node) (node, error) { return nn.LayerNorm(x[0], x[2], x[3], 0.2) },
			func(x ...array) array { return plainLayerNorm(x[0], x[2], x[3], 0.2) }},
		{"RMSNorm", nil, func(x ...node) (node, error) { return nn.RMSNorm(x[0], nil, 0.2) },
			func(x ...array) array { return plainRMSNorm(x[0], array{}, 0.2) }},
		{"BatchNorm", [][]int{{channels}, {channels}}, func(x ...node) (node, error) {
			return nn.BatchNorm(x[0], x[2], x[3], beside(x[0], mean, x[0].Dtype()), beside(x[0], variance, x[0].Dtype()), nn.NormOptions{Eps: 0.2})
		}, func(x ...array) array { return plainBatchNorm(x[0], x[2], x[3], array{}, array{}, 0.2) }},
		{"causal Attention", nil, func(x ...node) (node, error) { return nn.Attention(x[0], x[1], x[1], causal) },
			func(x ...array) array { return plainAttention(x[0], x[1], x[1], array{}, causal, 0) }},
		{"masked Attention with one head of keys", nil, func(x ...node) (node, error) {
			k, v := G.Must(nn.Narrow(x[1], 1, 0, 1)), G.Must(nn.Narrow(x[0], 1, -1, 1))
			return nn.Attention(x[0], k, v, nn.AttentionOptions{Mask: beside(k, mask, k.Dtype())})
		}, func(x ...array) array {
			return plainAttention(x[0], plainNarrow(x[1], 1, 0, 1), plainNarrow(x[0], 1, channels-1, 1), mask, nn.AttentionOptions{}, 0)
		}},
		{"Mul by a CrossEntropy", nil, func(x ...node) (node, error) {
			return nn.Mul(x[0], G.Must(nn.CrossEntropy(x[1], beside(x[1], drawn(ids.shape, -1, width), G.Int32))))
		}, func(x ...array) array { return plainMul(x[0], plainCrossEntropy(x[1], drawn(ids.shape, -1, width))) }},
		{"Add of a LinearCrossEntropy of a tied table", [][]int{{5, width}}, func(x ...node) (node, error) {
			labels := beside(x[0], ids, G.Int64)
			return nn.Add(shrunk(G.Must(nn.LinearCrossEntropy(x[0], x[2], labels)), width), G.Must(nn.Embedding(x[2], labels)))
		}, func(x ...array) array {
			return plainAdd(plainShrunk(plainCrossEntropy(plainLinear(x[0], x[2], array{}), ids), width), plainEmbedding(x[2], ids))
		}},
	}
	for _, name := range sorted(activations) {
		steps = append(steps, randomStep{name, nil, func(x ...node) (node, error) { return activations[name](x[0]) },
			func(x ...array) array { return x[0].apply(plainActivations[name]) }})
	}
	for groups := 1; groups <= channels; groups++ {
		if o := (nn.ConvOptions{Padding: [2]int{1, 0}, Groups: groups}); channels%groups == 0 {
			steps = append(steps, randomStep{fmt.Sprint("Conv2d in ", groups), [][]int{{channels, channels / groups, 3, 1}, {channels}},
				func(x ...node) (node, error) { return nn.Conv2d(x[0], x[2], x[3], o) },
				func(x ...array) array { return plainConv2d(x[0], x[2], x[3], o) }})
		}
	}
	return steps
}

func gorgoniaSteps(shape []int) []randomStep {
	swapped := []int{shape[0], shape[2], shape[1], shape[3]}
	return []randomStep{
		{"G.Add", nil, func(x ...node) (node, error) { return G.Add(x[0], x[1]) }, func(x ...array) array { return plainAdd(x[0], x[1]) }},
		{"G.HadamardProd", nil, func(x ...node) (node, error) { return G.HadamardProd(x[0], x[1]) }, func(x ...array) array { return plainMul(x[0], x[1]) }},
		{"G.Tanh", nil, func(x ...node) (node, error) { return G.Tanh(x[0]) }, func(x ...array) array { return x[0].apply(math.Tanh) }},
		{"G.Rectify", nil, func(x ...node) (node, error) { return G.Rectify(x[0]) }, func(x ...array) array { return x[0].apply(plainFunctions["Rectify"]) }},
		{"G.Mean", nil, func(x ...node) (node, error) { return nn.Add(x[0], G.Must(G.Mean(x[1]))) },
			func(x ...array) array { return plainAdd(x[0], array{data: []float64{average(x[1].data)}}) }},
		{"G.Reshape and G.Transpose", nil, func(x ...node) (node, error) { return G.Transpose(G.Must(G.Reshape(x[0], swapped)), 0, 2, 1, 3) },
			func(x ...array) array { return plainTranspose(array{swapped, x[0].data}, 0, 2, 1, 3) }},
		{"G.Transpose and G.Reshape", nil, func(x ...node) (node, error) { return G.Reshape(G.Must(G.Transpose(x[0], 3, 1, 0, 2)), shape) },
			func(x ...array) array { return array{shape, plainTranspose(x[0], 3, 1, 0, 2).data} }},
	}
}

// randomLayerCases returns graphs of the functions of package nn, and if mixed of Gorgonia's operations too.
func randomLayerCases(count int, mixed bool) (cs cases) {
	for seed := range count {
		r := rand.New(rand.NewPCG(uint64(seed), 7))
		shape := [][]int{{2, 4, 3, 5}, {1, 2, 5, 3}, {3, 1, 2, 4}, {2, 3, 1, 7}, {2, 2, 3, 1}, {2, 2, 4, 4}, {1, 2, 4, 64}}[seed%7]
		choices := layerSteps(shape)
		if mixed {
			choices = slices.Concat(choices, gorgoniaSteps(shape), gorgoniaSteps(shape))
		}
		c := oracleCase{name: fmt.Sprint("graph ", seed, " on ", tensor.Shape(shape)), shapes: [][]int{shape, shape}}
		var steps []placedStep
		for i := range 2 + r.IntN(6) {
			step := placedStep{choices[r.IntN(len(choices))], i + r.IntN(2), r.IntN(i + 2)}
			steps = append(steps, step)
			c.name += fmt.Sprintf("; %s of %d and %d", step.name, step.first, step.second)
			c.shapes = append(c.shapes, step.inputs...)
		}
		c.build = func(x ...node) (node, error) {
			return evaluate(steps, x, func(s randomStep, x ...node) node { return G.Must(s.build(x...)) }), nil
		}
		c.want = func(x ...array) array {
			return evaluate(steps, x, func(s randomStep, x ...array) array { return s.want(x...) })
		}
		cs = append(cs, c)
	}
	return cs
}

// placedStep is a step, and which of the earlier values it takes.
type placedStep struct {
	randomStep
	first, second int
}

// evaluate applies the steps to nodes or to arrays. It returns the sum of the first two inputs and of every step's result.
func evaluate[T any](steps []placedStep, inputs []T, apply func(randomStep, ...T) T) T {
	values, inputs := slices.Clone(inputs[:2]), inputs[2:]
	for _, s := range steps {
		values = append(values, apply(s.randomStep, append([]T{values[s.first], values[s.second]}, inputs[:len(s.inputs)]...)...))
		inputs = inputs[len(s.inputs):]
	}
	add := randomStep{build: func(x ...node) (node, error) { return nn.Add(x[0], x[1]) }, want: func(x ...array) array { return plainAdd(x[0], x[1]) }}
	sum := values[0]
	for _, v := range values[1:] {
		sum = apply(add, sum, v)
	}
	return sum
}
