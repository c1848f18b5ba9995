package nn_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// torchCase is a case of testdata/pytorch.json, which testdata/pytorch.py writes and describes.
type torchCase struct {
	Function                   string
	Options                    torchOptions
	Operands, Gradients, After map[string]torchTensor
	Result, Weights            torchTensor
}

type torchOptions struct {
	nn.AttentionOptions
	nn.ConvOptions
	nn.NormOptions
	Axis, Start, Length, Parts, Part int
	Low, High                        float64
	Eval                             bool
	Dtype                            string // if the answer holds for only one
}

type torchTensor struct {
	Shape    []int
	Data     []*float64
	Integers bool
}

func (t torchTensor) numbers() (list []float64) {
	for _, x := range t.Data {
		if x == nil {
			x = &minusInf
		}
		list = append(list, *x)
	}
	return list
}

type operands = map[string]*G.Node

// functions has every function of the package.
var functions = map[string]func(x operands, o torchOptions) (*G.Node, error){
	"Add":       func(x operands, _ torchOptions) (*G.Node, error) { return nn.Add(x["a"], x["b"]) },
	"Mul":       func(x operands, _ torchOptions) (*G.Node, error) { return nn.Mul(x["a"], x["b"]) },
	"MatMul":    func(x operands, _ torchOptions) (*G.Node, error) { return nn.MatMul(x["a"], x["b"]) },
	"Linear":    func(x operands, _ torchOptions) (*G.Node, error) { return nn.Linear(x["x"], x["w"], x["b"]) },
	"Embedding": func(x operands, _ torchOptions) (*G.Node, error) { return nn.Embedding(x["table"], x["ids"]) },
	"Narrow":    func(x operands, o torchOptions) (*G.Node, error) { return nn.Narrow(x["x"], o.Axis, o.Start, o.Length) },
	"GELU":      func(x operands, _ torchOptions) (*G.Node, error) { return nn.GELU(x["x"]) },
	"GELUTanh":  func(x operands, _ torchOptions) (*G.Node, error) { return nn.GELUTanh(x["x"]) },
	"SiLU":      func(x operands, _ torchOptions) (*G.Node, error) { return nn.SiLU(x["x"]) },
	"Clamp":     func(x operands, o torchOptions) (*G.Node, error) { return nn.Clamp(x["x"], o.Low, o.High) },
	"LayerNorm": func(x operands, o torchOptions) (*G.Node, error) {
		return nn.LayerNorm(x["x"], x["scale"], x["bias"], o.Eps)
	},
	"RMSNorm": func(x operands, o torchOptions) (*G.Node, error) { return nn.RMSNorm(x["x"], x["scale"], o.Eps) },
	"Conv2d": func(x operands, o torchOptions) (*G.Node, error) {
		return nn.Conv2d(x["x"], x["w"], x["b"], o.ConvOptions)
	},
	"CrossEntropy": func(x operands, _ torchOptions) (*G.Node, error) { return nn.CrossEntropy(x["logits"], x["labels"]) },
	"LinearCrossEntropy": func(x operands, _ torchOptions) (*G.Node, error) {
		return nn.LinearCrossEntropy(x["x"], x["w"], x["labels"])
	},
	"Split": func(x operands, o torchOptions) (*G.Node, error) {
		parts, err := nn.Split(x["x"], o.Axis, o.Parts)
		if err != nil {
			return nil, err
		}
		return parts[o.Part], nil
	},
	"BatchNorm": func(x operands, o torchOptions) (*G.Node, error) {
		return nn.BatchNorm(x["x"], x["scale"], x["bias"], x["mean"], x["variance"], o.NormOptions)
	},
	"Attention": func(x operands, o torchOptions) (*G.Node, error) {
		o.Mask, o.Keys, o.Values, o.At = x["mask"], x["keys"], x["values"], x["at"]
		return nn.Attention(x["q"], x["k"], x["v"], o.AttentionOptions)
	},
}

func torchCases(t *testing.T) []torchCase {
	var file struct{ Cases []torchCase }
	require.NoError(t, json.Unmarshal(must(os.ReadFile("testdata/pytorch.json")), &file))
	return file.Cases
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// bind adds the case's operands to f's graph.
func (c torchCase) bind(f *fixture) operands {
	x := operands{}
	for _, name := range sortedKeys(c.Operands) {
		operand, dt := c.Operands[name], f.dt
		if operand.Integers {
			dt = G.Int64
		}
		x[name] = f.bound(valueOf(dt, operand.numbers(), operand.Shape...))
	}
	return x
}

func (c torchCase) build(x operands) (*G.Node, error) { return functions[c.Function](x, c.Options) }

// differentiated returns the operands that have a gradient.
func (c torchCase) differentiated(x operands) (wrt G.Nodes) {
	for _, name := range sortedKeys(c.Gradients) {
		wrt = append(wrt, x[name])
	}
	return wrt
}

func TestEveryFunctionMeansWhatPyTorchsDoes(t *testing.T) {
	cases := torchCases(t)
	for name := range functions {
		require.True(t, slices.ContainsFunc(cases, func(c torchCase) bool { return c.Function == name }), "%s has no case", name)
	}
	bothWays(t, func(f *fixture, gradients differentiator) {
		for i, c := range cases {
			if c.Options.Dtype != "" && c.Options.Dtype != f.dt.String() {
				continue
			}
			f, about := f.afresh(), fmt.Sprint(c.Function, " on line ", i+2)
			x := c.bind(f)
			y := G.Must(c.build(x))
			opts := []graph.Option{graph.Outputs(y), gradients(f.weighted(y, c.Weights.numbers()), c.differentiated(x)...)}
			if c.Options.Eval {
				opts = append(opts, graph.EvalMode())
			}
			require.NoError(f, f.machine(opts...).RunAll(), about)
			require.True(f, slices.Equal(c.Result.Shape, y.Shape()), "%s has the shape %v", about, y.Shape())
			f.near(c.Result.numbers(), elements(y), about)
			for name, want := range c.Gradients {
				f.near(want.numbers(), gradient(x[name]), about, "the gradient of", name)
			}
			for name, want := range c.After {
				f.near(want.numbers(), elements(x[name]), about, name, "after the run")
			}
		}
	})
}
