package nn_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/nn"
)

// What holds for a call of any function.

func onHost(t *testing.T) *fixture { return fixture{T: t, device: host, dt: G.Float32}.afresh() }

// unbound adds a variable with no value.
func (f *fixture) unbound(dt tensor.Dtype, shape ...int) *G.Node {
	name := G.WithName(fmt.Sprint("v", len(f.g.AllNodes())))
	if len(shape) == 0 {
		return G.NewScalar(f.g, dt, name)
	}
	return G.NewTensor(f.g, dt, len(shape), G.WithShape(shape...), name)
}

type shapes = map[string][]int

// operandsOf adds a variable for each shape, of integers where the name calls for those.
func (f *fixture) operandsOf(s shapes) operands {
	x := operands{}
	for _, name := range sortedKeys(s) {
		if isIntegers(name) {
			x[name] = f.unbound(G.Int, s[name]...)
		} else {
			x[name] = f.unbound(f.dt, s[name]...)
		}
	}
	return x
}

func isIntegers(operand string) bool {
	return operand == "ids" || operand == "labels" || operand == "at"
}

func TestAWrongShapeOrOptionIsAnErrorWithTheShapesInIt(t *testing.T) {
	type o = torchOptions
	conv := func(c nn.ConvOptions) o { return o{ConvOptions: c} }
	norm := func(n nn.NormOptions) o { return o{NormOptions: n} }
	attention := func(a nn.AttentionOptions) o { return o{AttentionOptions: a} }
	nan, inf := math.NaN(), math.Inf(1)
	heads := shapes{"q": {2, 4, 3, 5}, "k": {2, 2, 3, 5}, "v": {2, 2, 3, 6}}
	cached := shapes{"q": {2, 4, 3, 5}, "k": {2, 2, 3, 5}, "v": {2, 2, 3, 6}, "keys": {2, 2, 7, 5}, "values": {2, 2, 7, 6}, "at": {}}

	// Each row has a call that is right, and then changes to its shapes and options of which each makes it wrong.
	for _, c := range []struct {
		function     string
		shapes       shapes
		options      o
		wrongShapes  []shapes
		wrongOptions []o
	}{
		{"Add", shapes{"a": {2, 3}, "b": {3}}, o{}, []shapes{{"b": {2}}, {"b": {3, 2}}, {"b": {6}}, {"a": {4, 2, 3}, "b": {2, 1, 3}}}, nil},
		{"Mul", shapes{"a": {2, 3}, "b": {3}}, o{}, []shapes{{"b": {2}}, {"a": {3, 4}}}, nil},
		{"MatMul", shapes{"a": {4, 2, 3}, "b": {3, 5}}, o{}, []shapes{{"a": {3}}, {"b": {3}}, {"b": {}}, {"b": {5, 3}}, {"b": {1, 5}}, {"b": {2, 3, 5}}}, nil},
		{"Linear", shapes{"x": {2, 3}, "w": {4, 3}, "b": {4}}, o{},
			[]shapes{{"x": {}}, {"x": {3, 1}}, {"w": {3, 4}}, {"w": {3}}, {"w": {1, 4, 3}}, {"b": {3}}, {"b": {1}}, {"b": {1, 4}}, {"b": {}}}, nil},
		{"Embedding", shapes{"table": {5, 3}, "ids": {2}}, o{}, []shapes{{"table": {5}}, {"table": {}}, {"table": {5, 3, 2}}}, nil},
		{"Narrow", shapes{"x": {2, 5}}, o{Axis: 1, Start: 3, Length: 2}, []shapes{{"x": {}}, {"x": {5}}, {"x": {2, 4}}}, []o{
			{Axis: 2, Length: 1}, {Axis: -3, Length: 1}, {Axis: math.MinInt, Length: 1}, {}, {Length: -1}, {Length: 3}, {Start: 2, Length: 1},
			{Start: -3, Length: 1}, {Start: -1, Length: 2}, {Start: 1, Length: math.MaxInt}, {Start: math.MaxInt, Length: 2}, {Start: math.MinInt, Length: 1},
		}},
		{"Split", shapes{"x": {2, 6}}, o{Axis: 1, Parts: 3}, []shapes{{"x": {}}, {"x": {3, 7}}},
			[]o{{Axis: 2, Parts: 1}, {Axis: -3, Parts: 1}, {}, {Parts: -2}, {Parts: 4}, {Parts: math.MaxInt}}},
		{"Clamp", shapes{"x": {2, 3}}, o{Low: -inf, High: inf}, nil, []o{{Low: 1}, {Low: nan}, {High: nan}}},
		{"LayerNorm", shapes{"x": {2, 3}, "scale": {3}, "bias": {3}}, o{}, []shapes{{"x": {}}, {"scale": {2}}, {"scale": {1, 3}}, {"bias": {1}}, {"bias": {}}},
			[]o{norm(nn.NormOptions{Eps: -1}), norm(nn.NormOptions{Eps: nan}), norm(nn.NormOptions{Eps: inf})}},
		{"RMSNorm", shapes{"x": {2, 3}, "scale": {3}}, o{}, []shapes{{"x": {}}, {"scale": {3, 1}}}, []o{norm(nn.NormOptions{Eps: -1})}},
		{"BatchNorm", shapes{"x": {2, 3, 4}, "scale": {3}, "bias": {3}, "mean": {3}, "variance": {3}}, o{},
			[]shapes{{"x": {3}}, {"x": {}}, {"x": {3, 2, 3}}, {"scale": {4}}, {"bias": {3, 1}}, {"mean": {1, 3}}, {"variance": {2}}, {"variance": {}}},
			[]o{norm(nn.NormOptions{Momentum: -0.1}), norm(nn.NormOptions{Momentum: 1.1}), norm(nn.NormOptions{Momentum: nan}), norm(nn.NormOptions{Eps: -1})}},
		{"Conv2d", shapes{"x": {2, 4, 5, 5}, "w": {6, 4, 3, 3}, "b": {6}}, o{},
			[]shapes{{"x": {4, 5, 5}}, {"x": {}}, {"w": {6, 4, 3}}, {"w": {6, 2, 3, 3}}, {"w": {6, 4, 6, 3}}, {"w": {6, 4, 3, 6}}, {"b": {4}}, {"b": {6, 1, 1}}}, []o{
				conv(nn.ConvOptions{Groups: -1}), conv(nn.ConvOptions{Groups: 2}), conv(nn.ConvOptions{Groups: 3}), conv(nn.ConvOptions{Groups: 4}),
				conv(nn.ConvOptions{Stride: [2]int{1, -1}}), conv(nn.ConvOptions{Padding: [2]int{-1, 0}}), conv(nn.ConvOptions{Dilation: [2]int{-1, 1}}),
				conv(nn.ConvOptions{Dilation: [2]int{1, 3}}), conv(nn.ConvOptions{Stride: [2]int{65537, 1}}),
				conv(nn.ConvOptions{Padding: [2]int{0, math.MaxInt}}), conv(nn.ConvOptions{Dilation: [2]int{math.MaxInt, 1}}),
			}},
		{"Conv2d", shapes{"x": {2, 4, 5, 5}, "w": {4, 1, 3, 3}}, conv(nn.ConvOptions{Groups: 4}), []shapes{{"w": {6, 1, 3, 3}}, {"x": {2, 5, 5, 5}}}, nil},
		{"Attention", heads, o{}, []shapes{
			{"q": {4, 3, 5}}, {"k": {}}, {"v": {2, 2, 3, 6, 1}}, {"q": {1, 4, 3, 5}}, {"q": {2, 3, 3, 5}}, {"q": {2, 1, 3, 5}}, {"q": {2, 4, 3, 6}},
			{"v": {1, 2, 3, 6}}, {"v": {2, 4, 3, 6}}, {"v": {2, 2, 4, 6}}, {"mask": {2}}, {"mask": {2, 3, 3}}, {"mask": {1, 2, 4, 3, 3}},
			{"at": {}}, {"keys": {2, 2, 7, 5}, "values": {2, 2, 7, 6}}, {"keys": {2, 2, 7, 5}, "at": {}},
		}, []o{
			attention(nn.AttentionOptions{Dropout: -0.1}), attention(nn.AttentionOptions{Dropout: 1.1}), attention(nn.AttentionOptions{Dropout: nan}),
			attention(nn.AttentionOptions{Scale: nan}), attention(nn.AttentionOptions{Scale: -inf}),
		}},
		{"Attention", cached, o{}, []shapes{
			{"keys": {2, 4, 7, 5}}, {"keys": {2, 7, 5}}, {"keys": {}}, {"values": {2, 2, 8, 6}}, {"values": {2, 2, 7, 5}},
			{"keys": {2, 2, 2, 5}, "values": {2, 2, 2, 6}}, {"at": {2}}, {"mask": {3, 3}},
		}, nil},
		{"CrossEntropy", shapes{"logits": {2, 3, 5}, "labels": {2, 3}}, o{},
			[]shapes{{"logits": {}, "labels": {}}, {"labels": {6}}, {"labels": {3, 2}}, {"labels": {2, 3, 1}}, {"labels": {}}, {"logits": {2, 3, 1<<24 + 1}}}, nil},
		{"LinearCrossEntropy", shapes{"x": {2, 3}, "w": {5, 3}, "labels": {2}}, o{},
			[]shapes{{"x": {}}, {"w": {3, 5}}, {"w": {3}}, {"labels": {5}}, {"labels": {2, 1}}, {"w": {1<<24 + 1, 3}}}, nil},
	} {
		refused := func(change shapes, options o) {
			f := onHost(t)
			x := f.operandsOf(c.shapes)
			for name, n := range f.operandsOf(change) {
				x[name] = n
			}
			nodes, about := len(f.g.AllNodes()), fmt.Sprintf("%s with %v and %+v", c.function, change, options)
			y, err := functions[c.function](x, options)
			if !assert.ErrorContains(t, err, "nn: "+c.function+": ", about) {
				return
			}
			assert.Nil(t, y, about)
			assert.Len(t, f.g.AllNodes(), nodes, about)
			for name := range change {
				assert.ErrorContains(t, err, fmt.Sprint(x[name].Shape()), about)
			}
			assert.Regexp(t, `float32 \(`, err.Error(), about)
		}
		_, err := functions[c.function](onHost(t).operandsOf(c.shapes), c.options)
		require.NoError(t, err)
		for _, change := range c.wrongShapes {
			refused(change, c.options)
		}
		for _, options := range c.wrongOptions {
			refused(nil, options)
		}
	}
}

func TestAnOperandOfTheWrongKindIsAnError(t *testing.T) {
	for _, c := range torchCases(t) {
		for _, name := range sortedKeys(c.Operands) {
			f, shape := onHost(t), c.Operands[name].Shape
			x := c.bind(f)
			wrong := operands{"bools": f.unbound(G.Bool, shape...), "bytes": f.unbound(G.Byte, shape...), "a statement": G.Read(x[name], new(G.Value))}
			if len(shape) > 0 {
				wrong["no shape"] = G.NewTensor(f.g, x[name].Dtype(), len(shape), G.WithName("shapeless"))
				wrong["an empty axis"] = f.unbound(x[name].Dtype(), append([]int{0}, shape[1:]...)...)
			}
			if isOptional := slices.Contains([]string{"scale", "bias", "mask"}, name) || name == "b" && x["w"] != nil; !isOptional {
				wrong["nil"] = nil
			}
			if len(x) > 1 {
				wrong["another graph"] = onHost(t).unbound(x[name].Dtype(), shape...)
			}
			if len(c.Gradients) > 1 || name != "x" && name != "table" && name != "logits" {
				wrong["float64"] = f.unbound(G.Float64, shape...)
			}
			if !isIntegers(name) && c.Function != "Narrow" && c.Function != "Split" {
				wrong["integers"] = f.unbound(G.Int, shape...)
			}
			if slices.Contains([]string{"mean", "variance", "keys", "values", "at"}, name) {
				wrong["no variable"] = G.Must(G.Add(x[name], x[name]))
			}
			for kind, n := range wrong {
				x[name] = n
				_, err := c.build(x)
				assert.ErrorContains(t, err, "nn: "+c.Function+": ", "%s as %s", kind, name)
			}
		}
	}
}

// A call with operands of random shapes gives an error, or else a node that runs and has the shape that it claims.
func TestARandomCallIsRefusedOrRuns(t *testing.T) {
	cases, random, ran := torchCases(t), onHost(t).random, 0
	trials := testkit.Trials(3000)
	for range trials {
		c, f := cases[random.IntN(len(cases))], onHost(t)
		x := c.bind(f)
		for range 1 + random.IntN(2) {
			name := sortedKeys(x)[random.IntN(len(x))]
			shape := make([]int, random.IntN(5))
			for i := range shape {
				shape[i] = 1 + random.IntN(3)
			}
			x[name] = f.bound(valueOf(x[name].Dtype(), zeros(1), shape...))
		}
		for name, n := range x {
			if isIntegers(name) {
				f.let(n, 0) // which is in range whatever the shapes
			}
		}
		y, err := c.build(x)
		if err != nil {
			continue
		}
		f.run(graph.EvalMode(), graph.Outputs(y), graph.Backprop(f.weighted(y, []float64{1}), c.differentiated(x)...))
		require.Equal(t, y.Shape().TotalSize(), len(elements(y)), c.Function)
		ran++
	}
	require.Greater(t, ran, trials/10)
}

func TestEqualCallsMakeDifferentNodes(t *testing.T) {
	for _, c := range torchCases(t) {
		x := c.bind(onHost(t))
		first, second := G.Must(c.build(x)), G.Must(c.build(x))
		require.NotSame(t, first, second, c.Function)
		require.NotEqual(t, first.ID(), second.ID(), c.Function)
	}
}

func TestGorgoniasMachinesGiveAnErrorThatNamesOurs(t *testing.T) {
	cases := torchCases(t)
	t.Chdir(t.TempDir()) // the LispMachine writes a file when it fails
	for _, c := range cases {
		for name, machine := range map[string]func(f *fixture, y *G.Node, wrt G.Nodes) G.VM{
			"tape": func(f *fixture, _ *G.Node, _ G.Nodes) G.VM { return G.NewTapeMachine(f.g) },
			"tape with gradients": func(f *fixture, y *G.Node, wrt G.Nodes) G.VM {
				must(G.Grad(f.weighted(y, []float64{1}), wrt...))
				return G.NewTapeMachine(f.g, G.BindDualValues(wrt...))
			},
			"Lisp": func(f *fixture, _ *G.Node, _ G.Nodes) G.VM { return G.NewLispMachine(f.g, G.ExecuteFwdOnly()) },
			"Lisp with gradients": func(f *fixture, y *G.Node, _ G.Nodes) G.VM {
				return G.NewLispMachine(f.g.SubgraphRoots(f.weighted(y, []float64{1})))
			},
		} {
			if testkit.Race && strings.HasPrefix(name, "Lisp") {
				continue // after an error it races with its own goroutine
			}
			f := onHost(t)
			x := c.bind(f)
			vm := machine(f, G.Must(c.build(x)), c.differentiated(x))
			assert.ErrorContains(t, vm.RunAll(), "graph.NewMachine", "%s on the %s machine", c.Function, name)
			require.NoError(t, vm.Close())
		}
	}
}

func TestAnOperandMayBeAConstantOfNoGraph(t *testing.T) {
	bothWays(t, func(f *fixture, gradients differentiator) {
		x := f.floats([]float64{1, 2, 3, 4}, 2, 2)
		rows := G.Must(nn.Embedding(x, G.NewConstant(valueOf(G.Int, []float64{1, 1, 0}, 3))))
		y := G.Must(nn.Add(G.NewConstant(valueOf(f.dt, []float64{10, 20}, 2)), G.Must(nn.Mul(rows, G.NewConstant(valueOf(f.dt, []float64{2}))))))
		f.run(graph.Outputs(y), gradients(G.Must(G.Sum(y)), x))
		f.near([]float64{16, 28, 16, 28, 12, 24}, elements(y))
		f.near([]float64{2, 2, 4, 4}, gradient(x))

		_, err := nn.GELU(G.NewConstant(1.0))
		require.ErrorContains(f, err, "constants")
	})
}

// boundAsView binds the numbers of n again, as a slice of a transposed tensor whose other elements are NaN or out of range.
func boundAsView(n *G.Node) {
	shape, data := n.Shape(), elements(n)
	if len(shape) < 2 || slices.Contains(shape, 1) {
		return
	}
	reversed, filler := slices.Clone(shape), math.NaN()
	slices.Reverse(reversed)
	reversed[len(shape)-1]++
	if n.Dtype() == G.Int64 {
		filler = 1000
	}
	whole := valueOf(n.Dtype(), []float64{filler}, reversed...).(*tensor.Dense)
	check(whole.T())
	view := must(whole.Slice(tensor.S(1, shape[0]+1)))
	for i, x := range data {
		check(view.SetAt(valueOf(n.Dtype(), []float64{x}), must(tensor.Itol(i, shape, shape.CalcStrides()))...))
	}
	check(G.Let(n, view))
}

func TestAnOperandMayBeBoundToAView(t *testing.T) {
	cases := torchCases(t)
	everywhere(t, func(f *fixture) {
		for _, c := range cases {
			if c.Options.Eval || c.Options.Dtype != "" {
				continue
			}
			f := f.afresh()
			x := c.bind(f)
			y := G.Must(c.build(x))
			for _, n := range x {
				boundAsView(n)
			}
			f.run(graph.Outputs(y))
			f.near(c.Result.numbers(), elements(y), c.Function)
		}
	})
}

func TestAValueOfAnotherShapeFailsTheRun(t *testing.T) {
	f := onHost(t)
	x := f.drawn(4, 6)
	G.Must(nn.LayerNorm(x, nil, nil, 0))
	vm := f.machine()
	require.NoError(t, x.Value().(*tensor.Dense).Reshape(6, 4))
	err := vm.RunAll()
	require.ErrorContains(t, err, "(4, 6)")
	require.ErrorContains(t, err, "(6, 4)")
}

// The Hessian times a direction is the slope of the gradient along that direction.
func TestBackpropThroughAGradientIsRightOrAnError(t *testing.T) {
	refused := map[string]bool{}
	for _, c := range torchCases(t) {
		if c.Options.Eval || c.Options.Dtype != "" || c.Function == "Clamp" {
			continue
		}
		// along builds the gradient's product with a fixed direction, with each input moved by h in a second one.
		along := func(h float64) (f *fixture, product *G.Node, wrt G.Nodes, moves [][]float64) {
			f = fixture{T: t, device: host, dt: G.Float64}.afresh()
			x := c.bind(f)
			y := G.Must(c.build(x))
			wrt = c.differentiated(x)
			var terms G.Nodes
			for i, dx := range must(G.Grad(f.weighted(G.Must(nn.Mul(y, y)), c.Weights.numbers()), wrt...)) {
				data := elements(wrt[i])
				terms, moves = append(terms, f.weighted(dx, f.draw(len(data)))), append(moves, f.draw(len(data)))
				for j := range data {
					data[j] += h * moves[i][j]
				}
				f.let(wrt[i], data...)
			}
			return f, G.Must(G.ReduceAdd(terms)), wrt, moves
		}
		f, product, wrt, moves := along(0)
		vm, err := graph.NewMachine(f.g, graph.Backprop(product, wrt...))
		if err == nil {
			err = vm.RunAll()
		}
		if err != nil {
			require.ErrorContains(t, err, "Backprop cannot differentiate")
			refused[c.Function] = true
			continue
		}
		var got, want float64
		for i, x := range wrt {
			for j, element := range gradient(x) {
				got += element * moves[i][j]
			}
		}
		for _, h := range []float64{1e-7, -1e-7} {
			f, product, _, _ := along(h)
			f.run()
			want += elements(product)[0] / (2 * h)
		}
		assert.InDelta(t, want, got, 1e-4*max(math.Abs(want), 1), c.Function)
	}
	require.Equal(t, []string{"Attention", "Conv2d", "LinearCrossEntropy"}, sortedKeys(refused))
}

func TestGradOfAGradientIsAnErrorThatNamesBackprop(t *testing.T) {
	f := onHost(t)
	x, other := f.drawn(3), f.drawn(2)
	dx := must(G.Grad(G.Must(G.Sum(G.Must(nn.SiLU(x)))), x))[0]
	_, err := G.Grad(G.Must(G.Sum(G.Must(G.Square(other)))), other)
	require.NoError(t, err, "a gradient must not stop another cost's")
	_, err = G.Grad(G.Must(G.Sum(dx)), x)
	require.ErrorContains(t, err, "graph.Backprop")
}

// Backprop and BindDualValues then take every variable, among which are ids, masks, statistics and caches.
func TestAMachineNeedsNoListOfVariables(t *testing.T) {
	cases := torchCases(t)
	everywhere(t, func(f *fixture) {
		for _, c := range cases {
			for _, hasGrad := range []bool{false, true} {
				if c.Options.Eval || c.Options.Dtype != "" {
					continue
				}
				f := f.afresh()
				x := c.bind(f)
				cost := f.weighted(G.Must(c.build(x)), c.Weights.numbers())
				opt := graph.Backprop(cost)
				if hasGrad {
					must(G.Grad(cost, c.differentiated(x)...))
					opt = graph.BindDualValues()
				}
				f.run(opt, graph.WithNaNWatch(), graph.WithInfWatch())
				for name, want := range c.Gradients {
					f.near(want.numbers(), gradient(x[name]), c.Function, name)
				}
			}
		}
	})
}
