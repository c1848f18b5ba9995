package graph_test

import (
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/cuda"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

func Example() {
	g := G.NewGraph()
	w := G.NewVector(g, G.Float64, G.WithShape(2), G.WithName("w"), G.WithInit(G.Zeroes()))
	target := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]float64{3, -1})), G.WithName("target"))
	cost := G.Must(G.Sum(G.Must(G.Square(G.Must(G.Sub(w, target))))))
	if _, err := G.Grad(cost, w); err != nil {
		log.Fatal(err)
	}

	vm, err := graph.NewMachine(g, graph.BindDualValues(w))
	if err != nil {
		log.Fatal(err)
	}
	solver := G.NewVanillaSolver(G.WithLearnRate(0.1))
	for range 100 {
		if err := vm.RunAll(); err != nil {
			log.Fatal(err)
		}
		if err := graph.Step(solver, G.NodesToValueGrads(G.Nodes{w})); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%.3f\n", w.Value().Data())
	// Output: [3.000 -1.000]
}

func ExampleMachine_Plan() {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(64, 784), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(784, 16), G.WithName("w"))
	G.Must(G.SoftMax(G.Must(G.Mul(x, w))))

	vm, err := graph.NewMachine(g)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(vm.Plan())
	// Output:
	// 2 steps, 4 KiB at the peak
	//   step       live  does       writes             for
	//      1      4 KiB  product    (1, 64, 16)        Mul #2, shape (64, 16), near "w"
	//      2      4 KiB  softmax    (64, 16, 1)        SoftMax #3, shape (64, 16), near "w"
}

func ExampleFast() {
	g := G.NewGraph()
	x := G.NodeFromAny(g, tensor.New(tensor.WithBacking([]float32{-1, 0, 2})), G.WithName("x"))
	y := G.Must(G.Tanh(x))

	vm, err := graph.NewMachine(g, graph.Fast())
	if err != nil {
		log.Fatal(err)
	}
	if err := vm.RunAll(); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.5f\n", y.Value().Data())
	// Output: [-0.76159 0.00000 0.96403]
}

func ExampleOn() {
	dev, err := cuda.Open() // the GPU, or the host if there is none
	if err != nil {
		panic(err)
	}
	defer func() { _ = dev.Close() }()

	g := G.NewGraph()
	w := G.NewVector(g, G.Float64, G.WithName("w"), G.WithValue(tensor.New(tensor.WithBacking([]float64{1, 2}))))
	cost := G.Must(G.Sum(G.Must(G.Square(w))))
	if _, err := G.Grad(cost, w); err != nil {
		panic(err)
	}
	if err := graph.Move(dev, w); err != nil {
		panic(err)
	}
	vm, err := graph.NewMachine(g, graph.On(dev), graph.BindDualValues(w))
	if err == nil {
		err = vm.RunAll()
	}
	if err == nil {
		err = graph.Step(G.NewVanillaSolver(G.WithLearnRate(0.25)), G.NodesToValueGrads(G.Nodes{w}))
	}
	fmt.Println(cost.Value(), w.Value().Data(), err)
	// Output: 5 [0.5 1] <nil>
}

func ExampleBudget() {
	g := G.NewGraph()
	h := G.NewMatrix(g, G.Float32, G.WithName("x"), G.WithShape(4096, 64), G.WithInit(G.Ones()))
	w := G.NewMatrix(g, G.Float32, G.WithName("w"), G.WithShape(64, 64), G.WithInit(G.GlorotN(1)))
	for range 40 { // each layer keeps 1 MiB for the backward pass
		h = G.Must(G.Tanh(G.Must(G.Mul(h, w))))
	}
	if _, err := G.Grad(G.Must(G.Sum(h)), w); err != nil {
		panic(err)
	}
	vm, err := graph.NewMachine(g, graph.Budget(16<<20))
	if err != nil {
		panic(err) // it gives the least budget that works
	}
	fmt.Println(vm.Plan().PeakBytes <= 16<<20, vm.RunAll())
	// Output: true <nil>
}

func ExampleBackprop() {
	g := G.NewGraph()
	w := G.NewVector(g, G.Float64, G.WithName("w"), G.WithValue(tensor.New(tensor.WithBacking([]float64{1, 2}))))
	for i := range 2 { // new nodes for each step, as with the LispMachine
		cost := G.Must(G.Square(G.Must(G.Slice(w, G.S(i)))))
		vm, err := graph.NewMachine(g.SubgraphRoots(cost), graph.Backprop(cost, w))
		if err == nil {
			err = vm.RunAll()
		}
		if err == nil {
			err = graph.Step(G.NewVanillaSolver(G.WithLearnRate(0.25)), G.NodesToValueGrads(G.Nodes{w}))
		}
		fmt.Println(w.Value().Data(), err)
	}
	// Output:
	// [0.5 2] <nil>
	// [0.5 1] <nil>
}

func ExampleMachine_Save() {
	folder, err := os.MkdirTemp("", "")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()
	file := filepath.Join(folder, "run.safetensors")

	for range 2 { // as if the program were started twice
		g := G.NewGraph()
		model := G.Nodes{G.NewVector(g, G.Float64, G.WithName("w"), G.WithShape(2), G.WithInit(G.Ones()))}
		solver := G.NewMomentum(G.WithLearnRate(0.25), G.WithMomentum(0.5))
		vm, err := graph.NewMachine(g, graph.Backprop(G.Must(G.Sum(model[0]))))
		if err != nil {
			panic(err)
		}
		if err := vm.Load(file, solver, model); err != nil && !errors.Is(err, fs.ErrNotExist) {
			panic(err)
		}
		err = errors.Join(vm.RunAll(), graph.Step(solver, G.NodesToValueGrads(model)), vm.Save(file, solver, model))
		fmt.Println(model[0].Value().Data(), err)
	}
	// Output:
	// [0.75 0.75] <nil>
	// [0.375 0.375] <nil>
}
