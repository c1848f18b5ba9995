package model_test

import (
	"context"
	"fmt"
	"hash"
	"maps"
	"slices"

	"github.com/chewxy/hm"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/model"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// This file has the models, solvers and operations that the tests share.

// single makes a Build of a function with one output.
func single(b func(g *model.Graph, in G.Nodes) *G.Node) model.Build {
	return func(g *model.Graph, in G.Nodes) (G.Nodes, error) { return G.Nodes{b(g, in)}, nil }
}

// dot returns the sum of the products of the elements, with broadcasting.
func dot(a, b *G.Node) *G.Node {
	product := G.Must(nn.Mul(a, b))
	if product.IsScalar() {
		return product
	}
	return G.Must(G.Sum(product))
}

// linear returns a model with a weight of ones for each name. Each weight's gradient is the input at its position, summed over any rows.
func linear(names ...string) model.Build {
	return single(func(g *model.Graph, in G.Nodes) (cost *G.Node) {
		for i, x := range in {
			term := dot(x, g.Weight(names[i], values(1), x.Shape()[max(x.Dims()-1, 0):]...))
			if i > 0 {
				term = G.Must(G.Add(cost, term))
			}
			cost = term
		}
		return cost
	})
}

// classifier has every kind of state: tied, scalar and frozen weights, statistics, a counter, and dropout.
// Its inputs are a batch, its labels, and a scalar by which it multiplies the cost.
func classifier(g *model.Graph, in G.Nodes) (G.Nodes, error) {
	weight := func(name string, seed int, shape ...int) *G.Node {
		return g.Weight(name, values(draw(seed, 24)...), shape...)
	}
	h := G.Must(nn.Linear(in[0], weight("matrix.in", 1, 6, 4), weight("frozen", 2, 6)))
	h = G.Must(nn.BatchNorm(h, weight("vector.scale", 3, 6), weight("vector.bias", 4, 6),
		g.State("mean", G.Zeroes(), 6), g.State("variance", G.Ones(), 6), nn.NormOptions{}))
	h = G.Must(G.Dropout(G.Must(G.Tanh(h)), 0.25))
	logits := G.Must(nn.Mul(G.Must(nn.MatMul(h, weight("matrix.in", 1, 6, 4))), weight("vector.gain", 5)))
	cost := G.Must(G.Mul(G.Must(nn.CrossEntropy(logits, in[1])), in[2]))
	count := g.State("count", G.Zeroes())
	G.Set(count, G.Must(G.Add(count, G.NewConstant(dense(count.Dtype(), []float64{1}).Data()))))
	return G.Nodes{cost, logits}, nil
}

// batch returns inputs for the classifier.
func (f *fixture) batch(seed, rows int) []tensor.Tensor {
	return []tensor.Tensor{dense(f.dt, draw(seed, 4*rows), rows, 4), dense(G.Int, []float64{float64(seed % 4), 3, 1}, rows), f.scalar(1)}
}

// twoGroups returns a training of the classifier, with the named solver for its matrix.
func twoGroups(solver string, opts ...graph.Option) model.Training {
	return model.Training{ClipNorm: 0.4, Options: opts, Groups: []model.Group{
		{Solver: solvers[solver](G.WithLearnRate(0.01)), Match: prefixed("matrix.")},
		{Solver: G.NewMomentum(G.WithLearnRate(0.05)), Match: prefixed("vector.")},
	}}
}

var solvers = map[string]func(...G.SolverOpt) G.Solver{
	"Vanilla":         func(o ...G.SolverOpt) G.Solver { return G.NewVanillaSolver(o...) },
	"Momentum":        func(o ...G.SolverOpt) G.Solver { return G.NewMomentum(o...) },
	"Adam":            func(o ...G.SolverOpt) G.Solver { return G.NewAdamSolver(o...) },
	"AdamW":           func(o ...G.SolverOpt) G.Solver { return G.NewAdamW(o...) },
	"RMSProp":         func(o ...G.SolverOpt) G.Solver { return G.NewRMSPropSolver(o...) },
	"AdaGrad":         func(o ...G.SolverOpt) G.Solver { return G.NewAdaGradSolver(o...) },
	"BarzilaiBorwein": func(o ...G.SolverOpt) G.Solver { return G.NewBarzilaiBorweinSolver(o...) },
}

var solverNames = slices.Sorted(maps.Keys(solvers))

// solverFunc is a solver of a user's own.
type solverFunc func([]G.ValueGrad) error

func (s solverFunc) Step(weights []G.ValueGrad) error { return s(weights) }

// ownOp is an operation of a user's own, which declares a result like its operand.
type ownOp struct {
	do       func(x G.Value) (G.Value, error)
	gradient func(ofResult *G.Node) *G.Node // nil passes it on unchanged
}

func (*ownOp) Arity() int           { return 1 }
func (*ownOp) Type() hm.Type        { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }
func (*ownOp) ReturnsPtr() bool     { return false }
func (*ownOp) CallsExtern() bool    { return false }
func (*ownOp) OverwritesInput() int { return -1 }
func (*ownOp) String() string       { return "own" }
func (*ownOp) Hashcode() uint32     { return 1 }
func (*ownOp) DiffWRT(int) []bool   { return []bool{true} }

func (o *ownOp) WriteHash(h hash.Hash)               { _, _ = fmt.Fprintf(h, "%p", o) }
func (o *ownOp) Do(args ...G.Value) (G.Value, error) { return o.do(args[0]) }

func (*ownOp) InferShape(in ...G.DimSizer) (tensor.Shape, error) {
	return in[0].(tensor.Shape).Clone(), nil
}

func (o *ownOp) SymDiff(_ G.Nodes, _, gradient *G.Node) (G.Nodes, error) {
	if o.gradient != nil {
		gradient = o.gradient(gradient)
	}
	return G.Nodes{gradient}, nil
}

// through returns x, by way of an operation that calls visit and fails if that does.
func through(x *G.Node, visit func() error) *G.Node {
	return G.Must(G.ApplyOp(&ownOp{do: func(x G.Value) (G.Value, error) { return x, visit() }}, x))
}

// positives returns the elements of a vector that are over zero, so its result's shape depends on the data.
func positives(x *G.Node, visit func()) *G.Node {
	return G.Must(G.ApplyOp(&ownOp{do: func(x G.Value) (G.Value, error) {
		visit()
		kept := slices.DeleteFunc(numbers(x), func(x float64) bool { return x <= 0 })
		return dense(x.Dtype(), kept, len(kept)), nil
	}}, x))
}

// countdown is a context that is cancelled once it has been asked so many times. It stops a run at a chosen step.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}
