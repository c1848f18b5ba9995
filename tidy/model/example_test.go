package model_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"path/filepath"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// line is a model with two weights, y = wx + b. Its input has a row for each example.
func line(g *model.Graph, x *G.Node) *G.Node {
	return G.Must(nn.Linear(x, g.Weight("w", G.Zeroes(), 1, 1), g.Weight("b", G.Zeroes(), 1)))
}

// predict is a Build that gives the line's values.
func predict(g *model.Graph, in G.Nodes) (G.Nodes, error) { return G.Nodes{line(g, in[0])}, nil }

// squaredError is a Build that gives the line's cost, for inputs and their targets.
func squaredError(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	cost, err := G.Mean(G.Must(G.Square(G.Must(G.Sub(line(g, in[0]), in[1])))))
	return G.Nodes{cost}, err
}

func column(x ...float64) *tensor.Dense {
	return tensor.New(tensor.WithShape(len(x), 1), tensor.WithBacking(x))
}

// check stands for a program's own handling of errors, as must does.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A trainer fits a line to batches of two sizes, and a function of the same weights uses it.
func Example() {
	ctx, weights := context.Background(), model.New(G.Float64)
	defer func() { check(weights.Close()) }()
	trainer, err := weights.Trainer(squaredError, model.Training{Groups: []model.Group{{Solver: G.NewVanillaSolver(G.WithLearnRate(0.1))}}})
	check(err)
	for range 200 {
		check(tidy.Do(func(*tidy.Scope) error { // the scope frees the outputs
			must(trainer.Run(ctx, column(0, 1, 2), column(1, 3, 5)))
			must(trainer.Run(ctx, column(-1, 3), column(-1, 7)))
			return trainer.Step()
		}))
	}
	out, err := weights.Func(predict).Call(ctx, column(10, 20))
	check(err)
	fmt.Printf("%.2f after %d steps\n", out[0].Data(), trainer.Steps())
	// Output: [21.00 41.00] after 200 steps
}

// Set gives a weight its value, so its initialiser does not run. Many goroutines may share the function.
func ExampleWeights_Func() {
	weights := model.New(G.Float64)
	defer func() { check(weights.Close()) }()
	check(weights.Set("w", column(3)))
	f := weights.Func(predict)
	for _, x := range []*tensor.Dense{column(1, 2), column(1, 2, 3)} {
		out, err := f.Call(context.Background(), x)
		check(err)
		fmt.Println(out[0].Data())
	}
	fmt.Println(weights.Names())
	// Output:
	// [3 6]
	// [3 6 9]
	// [b w]
}

// A state keeps its value from run to run, and no solver steps it.
func ExampleGraph_State() {
	weights := model.New(G.Float64)
	defer func() { check(weights.Close()) }()
	trainer, err := weights.Trainer(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		seen := g.State("examples seen", G.Zeroes())
		G.Set(seen, G.Must(G.Add(seen, G.NewConstant(float64(in[0].Shape()[0])))))
		return squaredError(g, in)
	}, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver()}}})
	check(err)
	must(trainer.Run(context.Background(), column(0, 1, 2), column(1, 3, 5)))
	must(trainer.Run(context.Background(), column(3, 4), column(7, 9)))
	fmt.Println(must(weights.Get("examples seen")).Data())
	// Output: 5
}

// A weight that is in no group is frozen. The gradient of the other is clipped.
func ExampleTraining() {
	weights := model.New(G.Float64)
	defer func() { check(weights.Close()) }()
	trainer, err := weights.Trainer(squaredError, model.Training{
		Groups:   []model.Group{{Solver: G.NewVanillaSolver(G.WithLearnRate(1)), Match: func(name string) bool { return name == "b" }}},
		ClipNorm: 0.5,
	})
	check(err)
	must(trainer.Run(context.Background(), column(1, 2), column(3, 5)))
	check(trainer.Step())
	fmt.Println(trainer.GradNorm(), must(weights.Get("w")).Data(), must(weights.Get("b")).Data())
	// Output: 8 [0] [0.5]
}

// A step on a gradient that is not finite moves nothing, and training can go on.
func ExampleTrainer_Step() {
	weights := model.New(G.Float64)
	defer func() { check(weights.Close()) }()
	trainer, err := weights.Trainer(squaredError, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver()}}})
	check(err)
	for _, target := range []float64{math.NaN(), 5} {
		must(trainer.Run(context.Background(), column(1, 2), column(3, target)))
		err := trainer.Step()
		fmt.Println(errors.Is(err, model.ErrDiscarded), trainer.Steps())
	}
	// Output:
	// true 0
	// false 1
}

// Footprint says what a run will need, before anything is allocated.
func ExampleTrainer_Footprint() {
	weights := model.New(G.Float32)
	defer func() { check(weights.Close()) }()
	trainer, err := weights.Trainer(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		cost, err := nn.LinearCrossEntropy(in[0], g.Weight("classes", G.GlorotN(1), 1<<16, 1024), in[1])
		return G.Nodes{cost}, err
	}, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver()}}})
	check(err)
	f, err := trainer.Footprint(tensor.New(tensor.Of(G.Float32), tensor.WithShape(8, 1024)), tensor.New(tensor.Of(G.Int), tensor.WithShape(8)))
	check(err)
	fmt.Printf("weights %d MiB, gradients %d MiB, solver %d MiB\n", f.Weights>>20, f.Gradients>>20, f.Solver>>20)
	// Output: weights 256 MiB, gradients 256 MiB, solver 512 MiB
}

// One file holds the whole run, so a new process goes on where the last one stopped.
func ExampleTrainer_Save() {
	folder := must(os.MkdirTemp("", "example"))
	defer func() { check(os.RemoveAll(folder)) }()
	path := filepath.Join(folder, "run.safetensors")
	for range 2 {
		weights := model.New(G.Float64)
		trainer, err := weights.Trainer(squaredError, model.Training{Groups: []model.Group{{Solver: G.NewAdamSolver()}}})
		check(err)
		if err := trainer.Load(path); !errors.Is(err, fs.ErrNotExist) {
			check(err)
		}
		for range 3 {
			must(trainer.Run(context.Background(), column(1, 2), column(3, 5)))
			check(trainer.Step())
		}
		check(trainer.Save(path))
		fmt.Println(trainer.Steps())
		check(weights.Close())
	}
	// Output:
	// 3
	// 6
}

// A server reads the weights where they lie in the file. With a nil initialiser, a name that the file lacks is an error.
func ExampleOpen() {
	folder := must(os.MkdirTemp("", "example"))
	defer func() { check(os.RemoveAll(folder)) }()
	trained := model.New(G.Float64)
	check(trained.Set("fc.weight", tensor.New(tensor.WithShape(1, 1), tensor.WithBacking([]float64{2.5}))))
	check(errors.Join(trained.Save(filepath.Join(folder, "model.safetensors")), trained.Close()))

	weights, err := model.Open(folder, G.Float64)
	check(err)
	defer func() { check(weights.Close()) }()
	predict := weights.Func(func(g *model.Graph, in G.Nodes) (G.Nodes, error) {
		y, err := nn.Linear(in[0], g.Weight("fc.weight", nil, 1, 1), nil)
		return G.Nodes{y}, err
	})
	out, err := predict.Call(context.Background(), column(1, 2))
	check(err)
	fmt.Println(weights.Names(), out[0].Data())
	// Output: [fc.weight] [2.5 5]
}
