package nn_test

import (
	"fmt"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
	"github.com/tensortidy/tensortidy/tidy/seeded"
)

// A language model of one block learns to count.
func Example() {
	const words, width, heads, time = 10, 16, 2, 6
	g, random := G.NewGraph(), seeded.New(1)
	var weights G.Nodes
	weight := func(name string, shape ...int) *G.Node {
		weights = append(weights, G.NewTensor(g, G.Float32, len(shape), G.WithName(name), G.WithShape(shape...), G.WithInit(random.Normal(0, 0.2))))
		return weights[len(weights)-1]
	}
	ids := G.NodeFromAny(g, tensor.New(tensor.WithShape(1, time), tensor.WithBacking([]int{1, 2, 3, 4, 5, 6})), G.WithName("ids"))
	next := G.NodeFromAny(g, tensor.New(tensor.WithShape(1, time), tensor.WithBacking([]int{2, 3, 4, 5, 6, 7})), G.WithName("next"))

	table := weight("table", words, width)
	x := G.Must(nn.Embedding(table, ids))
	projected := G.Must(nn.Linear(G.Must(nn.LayerNorm(x, nil, nil, 0)), weight("qkv", 3*width, width), nil))
	qkv, err := nn.Split(projected, -1, 3)
	check(err)
	for i, part := range qkv { // from (batch, time, width) to (batch, heads, time, width of a head)
		qkv[i] = G.Must(G.Transpose(G.Must(G.Reshape(part, tensor.Shape{1, time, heads, width / heads})), 0, 2, 1, 3))
	}
	mixed := G.Must(nn.Attention(qkv[0], qkv[1], qkv[2], nn.AttentionOptions{Causal: true}))
	x = G.Must(nn.Add(x, G.Must(G.Reshape(G.Must(G.Transpose(mixed, 0, 2, 1, 3)), x.Shape()))))
	cost := G.Must(nn.LinearCrossEntropy(G.Must(nn.GELU(x)), table, next))

	vm, err := graph.NewMachine(g, graph.Backprop(cost, weights...), graph.InPlace())
	check(err)
	solver := G.NewAdamSolver(G.WithLearnRate(0.03))
	for step := range 51 {
		check(vm.RunAll())
		check(graph.Step(solver, G.NodesToValueGrads(weights)))
		if step%50 == 0 {
			fmt.Printf("step %d: loss %.1f\n", step, cost.Value().Data())
		}
	}
	// Output:
	// step 0: loss 2.5
	// step 50: loss 0.0
}

// One machine takes a token at a time. Every key is the same here, so each result is the mean of the values so far.
func ExampleAttention_cache() {
	g := G.NewGraph()
	variable := func(name string, time int) *G.Node {
		return G.NewTensor(g, G.Float32, 4, G.WithName(name), G.WithShape(1, 1, time, 2), G.WithInit(G.Zeroes()))
	}
	q, k, v, at := variable("q", 1), variable("k", 1), variable("v", 1), G.NewScalar(g, G.Int, G.WithName("at"))
	y := G.Must(nn.Attention(q, k, v, nn.AttentionOptions{Keys: variable("keys", 3), Values: variable("values", 3), At: at}))

	vm, err := graph.NewMachine(g, graph.EvalMode())
	check(err)
	for position, value := range []float32{2, 4, 9, 1} {
		check(G.Let(at, position))
		check(G.Let(v, tensor.New(tensor.WithShape(1, 1, 1, 2), tensor.WithBacking([]float32{value, 1}))))
		if err := vm.RunAll(); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(y.Value().Data())
		}
	}
	// Output:
	// [2 1]
	// [3 1]
	// [5 1]
	// graph: node "nn.Attention": At is 3, and a cache of 3 positions has no room for 1 there (shape (1, 1, 1, 2), near "at")
}

func ExampleConv2d() {
	g := G.NewGraph()
	x := G.NewTensor(g, G.Float32, 4, G.WithName("x"), G.WithShape(8, 32, 56, 56))
	w := G.NewTensor(g, G.Float32, 4, G.WithName("w"), G.WithShape(32, 1, 3, 3))

	depthwise, _ := nn.Conv2d(x, w, nil, nn.ConvOptions{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}, Groups: 32})
	fmt.Println(depthwise.Shape())
	_, err := nn.Conv2d(x, w, nil, nn.ConvOptions{})
	fmt.Println(err)
	// Output:
	// (8, 32, 28, 28)
	// nn: Conv2d: with Groups 1, the second axis of w must have the length 32; x is float32 (8, 32, 56, 56), w is float32 (32, 1, 3, 3)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
