package graph_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
	"pgregory.net/rapid"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy/graph"
)

type (
	node   = *G.Node
	layout = func(*builder) (node, error)
)

var (
	unaryOps = map[string]func(node) (node, error){
		"Abs": G.Abs, "Sign": G.Sign, "Ceil": G.Ceil, "Floor": G.Floor, "Sin": G.Sin, "Cos": G.Cos, "Exp": G.Exp, "Log": G.Log,
		"Log2": G.Log2, "Neg": G.Neg, "Square": G.Square, "Sqrt": G.Sqrt, "Inverse": G.Inverse, "InverseSqrt": G.InverseSqrt,
		"Cube": G.Cube, "Tanh": G.Tanh, "Sigmoid": G.Sigmoid, "Log1p": G.Log1p, "Expm1": G.Expm1, "Softplus": G.Softplus,
		"Rectify": G.Rectify, "Mish": G.Mish,
	}
	binaryOps = map[string]func(a, b node) (node, error){
		"Add": G.Add, "Sub": G.Sub, "HadamardProd": G.HadamardProd, "HadamardDiv": G.HadamardDiv, "Pow": G.Pow, "Div": G.Div,
	}
	comparisons = map[string]func(a, b node, same bool) (node, error){"Lt": G.Lt, "Gt": G.Gt, "Lte": G.Lte, "Gte": G.Gte, "Eq": G.Eq, "Ne": G.Ne}
	broadcasts  = map[string]func(a, b node, left, right []byte) (node, error){
		"Add": G.BroadcastAdd, "Sub": G.BroadcastSub, "HadamardProd": G.BroadcastHadamardProd, "HadamardDiv": G.BroadcastHadamardDiv, "Pow": G.BroadcastPow,
	}
	broadcastComparisons = map[string]func(a, b node, same bool, left, right []byte) (node, error){
		"Lt": G.BroadcastLt, "Gt": G.BroadcastGt, "Lte": G.BroadcastLte, "Gte": G.BroadcastGte, "Eq": G.BroadcastEq, "Ne": G.BroadcastNe,
	}
)

// inner makes n an intermediate value, which a machine may overwrite.
func inner(n node) node { return G.Must(G.Sqrt(n)) }

func transposed(d *tensor.Dense) *tensor.Dense { return must(d.SafeT()) }

func layouts() map[string]layout {
	one, zero, two := []int{1, 1}, []int{0, 0}, []int{2, 2}
	batchNorm := func(shape ...int) layout {
		return func(b *builder) (node, error) {
			out, _, _, _, err := G.BatchNorm(b.v(shape...), b.v(shape...), b.v(shape...), 0.9, 1e-5)
			return out, err
		}
	}
	all := map[string]layout{
		"Mul":                  func(b *builder) (node, error) { return G.Mul(b.v(5, 7), b.v(7, 9)) },
		"Mul by a vector":      func(b *builder) (node, error) { return G.Mul(b.v(8, 7), b.v(7)) },
		"Mul of a vector":      func(b *builder) (node, error) { return G.Mul(b.v(8), b.v(8, 7)) },
		"Mul of vectors":       func(b *builder) (node, error) { return G.Mul(b.v(9), b.v(9)) },
		"Mul by a scalar":      func(b *builder) (node, error) { return G.Mul(b.v(5, 7), b.s()) },
		"Mul by a constant":    func(b *builder) (node, error) { return G.Mul(b.v(5, 7), b.g.AddNode(G.NewConstant(b.value(-1, 7, 8)))) },
		"Mul, transposed data": func(b *builder) (node, error) { return G.Mul(b.v(5, 7), b.fixed(transposed(b.value(-1, 9, 7)))) },
		"Add, transposed data": func(b *builder) (node, error) { return G.Add(b.v(5, 7), b.fixed(transposed(b.value(-1, 7, 5)))) },
		"Mul, unaligned view": func(b *builder) (node, error) {
			rows := must(b.value(-1, 6, 63).Slice(tensor.S(1, 5))).(*tensor.Dense)
			return G.Conv2d(G.Must(G.Reshape(b.fixed(rows), tensor.Shape{4, 7, 3, 3})), b.v(2, 7, 3, 3), tensor.Shape{3, 3}, one, one, one)
		},
		"BatchedMatMul":            func(b *builder) (node, error) { return G.BatchedMatMul(b.v(2, 4, 8), b.v(2, 8, 4)) },
		"BatchedMatMul, 4 dims":    func(b *builder) (node, error) { return G.BatchedMatMul(b.v(2, 3, 4, 8), b.v(2, 3, 8, 4)) },
		"BatchedMatMul, transpose": func(b *builder) (node, error) { return G.BatchedMatMul(b.v(2, 4, 8), b.v(2, 4, 8), false, true) },
		"OuterProd":                func(b *builder) (node, error) { return G.OuterProd(b.v(8), b.v(8)) },
		"Tensordot":                func(b *builder) (node, error) { return G.Tensordot([]int{1}, []int{0}, b.v(4, 8), b.v(8, 5)) },
		"Auto":                     func(b *builder) (node, error) { return G.Auto(G.BroadcastAdd, b.v(5, 7), b.v(1, 7)) },
		"Norm":                     func(b *builder) (node, error) { return G.Norm(b.v(5, 7), 1, 2) },
		"Norm 3":                   func(b *builder) (node, error) { return G.Norm(b.p(5, 7), 0, 3) },
		"ReduceAdd":                func(b *builder) (node, error) { return G.ReduceAdd(G.Nodes{b.v(5, 7), b.v(5, 7), b.v(5, 7)}) },
		"ReduceMul":                func(b *builder) (node, error) { return G.ReduceMul(G.Nodes{b.v(7, 7), b.v(7, 7), b.v(7, 7)}) },
		"SizeOf": func(b *builder) (node, error) {
			return G.Mul(b.v(3), G.Must(G.SizeOf(1, inner(b.fixed(b.value(0, 5, 7))))))
		},
		"Slice, rows":       func(b *builder) (node, error) { return G.Slice(inner(b.p(5, 7)), G.S(1, 4)) },
		"Slice, column":     func(b *builder) (node, error) { return G.Slice(b.v(5, 7), nil, G.S(2)) },
		"Slice, element":    func(b *builder) (node, error) { return G.Slice(b.v(7), G.S(2)) },
		"Slice, steps":      func(b *builder) (node, error) { return G.Slice(b.v(4, 6, 3), G.S(1, 3), G.S(0, 6, 2)) },
		"Transpose":         func(b *builder) (node, error) { return G.Transpose(inner(b.p(5, 7))) },
		"Transpose, 4 dims": func(b *builder) (node, error) { return G.Transpose(b.v(2, 3, 4, 5), 0, 3, 1, 2) },
		"Concat, rows":      func(b *builder) (node, error) { return G.Concat(0, b.v(2, 7), b.v(3, 7)) },
		"Concat, columns":   func(b *builder) (node, error) { return G.Concat(1, inner(b.p(5, 2)), b.v(5, 3), b.v(5, 4)) },
		"Unconcat":          func(b *builder) (node, error) { return G.ReduceAdd(must(G.Unconcat(b.v(4, 6), 1, 2))) },
		"Reshape":           func(b *builder) (node, error) { return G.Reshape(inner(b.p(4, 6)), tensor.Shape{2, 3, 4}) },
		"Ravel":             func(b *builder) (node, error) { return G.Ravel(inner(b.p(4, 6))) },
		"MinBetween":        func(b *builder) (node, error) { return G.MinBetween(b.v(5, 7), b.v(5, 7)) },
		"MaxBetween":        func(b *builder) (node, error) { return G.MaxBetween(b.v(5, 7), b.v(5, 7)) },
		"DiagFlat":          func(b *builder) (node, error) { return G.DiagFlat(b.v(2, 3)) },
		"BinaryXent":        func(b *builder) (node, error) { return G.BinaryXent(b.p(5, 7), b.p(5, 7)) },
		"LeakyRelu":         func(b *builder) (node, error) { return G.LeakyRelu(b.v(5, 7), 0.1) },
		"Dropout of none":   func(b *builder) (node, error) { return G.Dropout(inner(b.p(5, 7)), 0) },
		"Im2Col":            func(b *builder) (node, error) { return G.Im2Col(b.v(2, 3, 5, 5), two, one, one, one) },
		"Conv2d": func(b *builder) (node, error) {
			return G.Conv2d(b.v(2, 3, 6, 6), b.v(4, 3, 3, 3), tensor.Shape{3, 3}, one, two, one)
		},
		"Conv1d":              func(b *builder) (node, error) { return G.Conv1d(b.v(2, 3, 1, 9), b.v(4, 3, 1, 3), 3, 1, 1, 1) },
		"MaxPool2D":           func(b *builder) (node, error) { return G.MaxPool2D(inner(b.p(2, 3, 6, 6)), two, zero, two) },
		"MaxPool1D":           func(b *builder) (node, error) { return G.MaxPool1D(b.v(2, 3, 1, 8), 2, 0, 2) },
		"AveragePool2D":       func(b *builder) (node, error) { return G.AveragePool2D(inner(b.p(2, 3, 6, 6)), two, zero, two) },
		"AveragePool1D":       func(b *builder) (node, error) { return G.AveragePool1D(b.v(2, 3, 1, 8), 2, 0, 2) },
		"GlobalAveragePool2D": func(b *builder) (node, error) { return G.GlobalAveragePool2D(b.v(2, 3, 4, 4)) },
		"BatchNorm":           batchNorm(5, 7),
		"BatchNorm, images":   batchNorm(2, 3, 4, 4),
		"GroupNorm": func(b *builder) (node, error) {
			return G.GroupNorm(b.v(2, 4, 3, 3), b.v(1, 4, 1, 1), b.v(1, 4, 1, 1), 2, 4, 1e-5)
		},
		"ByIndices":          func(b *builder) (node, error) { return G.ByIndices(b.v(5, 7), b.ints(4, 0, 4), 0) },
		"ByIndices, columns": func(b *builder) (node, error) { return G.ByIndices(b.v(3, 3), b.ints(2, 0, 2), 1) },
		"SoftMax":            func(b *builder) (node, error) { return G.SoftMax(inner(b.p(5, 7))) },
		"SoftMax, axis 0":    func(b *builder) (node, error) { return G.SoftMax(b.v(5, 7), 0) },
		"SoftMax, vector":    func(b *builder) (node, error) { return G.SoftMax(b.v(7)) },
		"LogSoftMax":         func(b *builder) (node, error) { return G.LogSoftMax(b.v(5, 7)) },
		"Sparsemax":          func(b *builder) (node, error) { return G.Sparsemax(b.v(5, 7)) },
		"ConvType":           func(b *builder) (node, error) { return G.ConvType(G.Must(G.Exp(b.p(5, 7))), b.dt, G.Int) },
		"Upsample2D":         func(b *builder) (node, error) { return G.Upsample2D(b.v(2, 3, 4, 4), 2) },
		"OneHotVector":       func(b *builder) (node, error) { return G.Add(b.v(7), G.OneHotVector(2, 7, b.dt)) },
		"Iop":                func(b *builder) (node, error) { return G.ApplyOp(G.Iop{}, inner(b.p(5, 7))) },
		"a user's operation": func(b *builder) (node, error) { return G.ApplyOp(new(doubler), inner(b.p(5, 7))) },
		"CTCLoss": func(b *builder) (node, error) {
			targets := b.fixed(tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]int{1, 2, 2, 3})))
			return G.CTCLoss(G.Must(G.LogSoftMax(b.v(6, 2, 4), 2)), targets, b.ints(6, 6), b.ints(2, 2), G.ReductionMean)
		},
		"YOLOv3": func(b *builder) (node, error) {
			b.dt = G.Float32 // its only dtype
			return G.YOLOv3(inner(b.p(1, 14, 4, 4)), []float32{10, 13, 16, 30}, []int{0, 1}, 32, 2, 0.5)
		},
	}
	for name, op := range unaryOps {
		all[name] = func(b *builder) (node, error) { return op(b.p(5, 7)) }
		all[name+", inner"] = func(b *builder) (node, error) { return op(inner(b.p(5, 7))) }
		all[name+", scalar"] = func(b *builder) (node, error) { return op(b.s()) }
	}
	for name, op := range binaryOps {
		all[name] = func(b *builder) (node, error) { return op(b.p(5, 7), b.p(5, 7)) }
		all[name+", inner"] = func(b *builder) (node, error) { return op(inner(b.p(5, 7)), inner(b.p(5, 7))) }
		all[name+", itself"] = func(b *builder) (node, error) { x := inner(b.p(5, 7)); return op(x, x) }
		all[name+", scalar right"] = func(b *builder) (node, error) { return op(inner(b.p(5, 7)), b.s()) }
		all[name+", scalar left"] = func(b *builder) (node, error) { return op(b.s(), inner(b.p(5, 7))) }
		all[name+", scalars"] = func(b *builder) (node, error) { return op(b.s(), b.s()) }
	}
	for name, op := range comparisons {
		all[name] = func(b *builder) (node, error) {
			x := b.v(5, 7)
			return G.HadamardProd(x, must(op(x, b.fixed(b.value(-1, 5, 7)), true)))
		}
		all[name+", bools"] = func(b *builder) (node, error) { return op(b.v(5, 7), b.s(), false) }
	}
	for name, op := range broadcasts {
		all["Broadcast"+name] = func(b *builder) (node, error) { return op(inner(b.p(5, 7)), b.p(1, 7), nil, []byte{0}) }
		all["Broadcast"+name+", left"] = func(b *builder) (node, error) { return op(b.p(2, 1, 4), b.p(2, 3, 4), []byte{1}, nil) }
	}
	for name, op := range broadcastComparisons {
		all["Broadcast"+name] = func(b *builder) (node, error) { return op(b.v(5, 7), b.v(5), true, nil, []byte{1}) }
	}
	for name, op := range map[string]func(node, ...int) (node, error){"Sum": G.Sum, "Max": G.Max, "Mean": G.Mean} {
		for _, along := range [][]int{nil, {0}, {1}, {2}, {0, 2}} {
			all[fmt.Sprint(name, along)] = func(b *builder) (node, error) { return op(inner(b.p(3, 4, 5)), along...) }
		}
	}
	return all
}

// outcome builds a graph, runs it twice and describes all that can be read. It
// returns nil if Gorgonia cannot build it.
func outcome(t require.TestingT, s side, dt tensor.Dtype, lay layout, backward, eval bool) (bits []string) {
	b := newBuilder(dt)
	var read G.Value
	if !func() (built bool) {
		defer func() { built = recover() == nil }()
		out := must(lay(b))
		if G.Read(out, &read); backward {
			must(G.Grad(cost(out), b.vars...))
		}
		return true
	}() {
		return nil
	}
	before := values(b.vars)
	var vm G.VM
	switch {
	case s == stock && eval:
		vm = G.NewTapeMachine(b.g, G.BindDualValues(b.vars...), G.EvalMode())
	case eval:
		vm = must(graph.NewMachine(b.g, graph.BindDualValues(b.vars...), graph.EvalMode()))
	default:
		vm = s.machine(b.g, b.vars...)
	}
	for range 2 {
		vm.Reset()
		require.NoError(t, vm.RunAll())
		if bits = append(bits, testkit.Bits(read)); backward {
			bits = append(bits, gradients(b.vars)...)
		}
	}
	if s == ours {
		require.Equal(t, before, values(b.vars), "the run changed a variable")
	}
	return bits
}

// wrongOnStock lists the layouts on which the tape machine is wrong, and in which
// modes. The oracle has their right values.
var wrongOnStock = func() map[string]func(backward, eval bool) bool {
	wrong := map[string]func(backward, eval bool) bool{
		"AveragePool2D": func(_, _ bool) bool { return true },
	}
	for _, name := range []string{
		"InverseSqrt", "InverseSqrt, inner", "InverseSqrt, scalar", "Log2", "Log2, inner", "Log2, scalar",
		"Dropout of none", "OuterProd", "CTCLoss",
	} {
		wrong[name] = func(backward, _ bool) bool { return backward }
	}
	return wrong
}()

func TestEveryOperationEqualsTheTapeMachine(t *testing.T) {
	testkit.Balanced(t)
	all := layouts()
	var forwardOnly []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Run(name, func(t *testing.T) {
			if name == "Tensordot" && strconv.IntSize == 32 {
				t.Skip("with 32 bits, stock overwrites its own list of axes")
			}
			for _, dt := range []tensor.Dtype{G.Float32, G.Float64} {
				for mode := range 4 {
					backward, eval := mode&1 != 0, mode&2 != 0
					want := outcome(t, stock, dt, all[name], backward, eval)
					if want == nil {
						require.True(t, backward, "Gorgonia cannot build it")
						forwardOnly = append(forwardOnly, name)
						continue
					}
					testkit.Soil(t)
					var got []string
					disposesAll(t, func() { got = outcome(t, ours, dt, all[name], backward, eval) })
					if isWrong := wrongOnStock[name]; isWrong != nil && isWrong(backward, eval) {
						require.NotEqual(t, want, got, "stock is right after all")
					} else if !fusedOnStock(name) {
						require.Equal(t, want, got, "%v, backward %v, eval %v", dt, backward, eval)
					}
				}
			}
		})
	}
	require.Less(t, len(slices.Compact(forwardOnly)), len(all)/6, "only those that Gorgonia cannot differentiate: %v", forwardOnly)
}

// reference evaluates n in the plainest way: every operation gets copies, and
// nothing is reused. It settles the cases in which the tape machine is wrong.
func reference(n node, memo map[node]G.Value) G.Value {
	if n.Op() == nil {
		return n.Value()
	}
	if memo[n] == nil {
		var args []G.Value
		for children := n.Graph().From(n.ID()); children.Next(); {
			arg := must(G.CloneValue(reference(children.Node().(node), memo)))
			if d, ok := arg.(*tensor.Dense); ok {
				aligned(d)
			}
			args = append(args, arg)
		}
		memo[n] = must(n.Op().Do(args...))
	}
	return memo[n]
}

// referenceOutcome is outcome, backward, for the reference.
func referenceOutcome(dt tensor.Dtype, lay layout) (bits []string) {
	b, memo := newBuilder(dt), map[node]G.Value{}
	out := must(lay(b))
	grads := must(G.Grad(cost(out), b.vars...))
	for runs := range 2 {
		bits = append(bits, testkit.Bits(reference(out, memo)))
		for _, grad := range grads {
			sum := G.ZeroValue(must(G.CloneValue(reference(grad, memo))))
			for range runs + 1 {
				sum = must(tensor.Add(sum, reference(grad, memo)))
			}
			bits = append(bits, testkit.Bits(sum))
		}
	}
	return bits
}

// randomGraph draws a layout, and reports whether that has a reshape.
func randomGraph(t *rapid.T) (lay layout, reshapes bool) { return randomGraphOfSize(t, 8) }

// randomGraphOfSize is on matrices of n by n.
func randomGraphOfSize(t *rapid.T, n int) (lay layout, reshapes bool) {
	ops := []func(a, b node) (node, error){
		G.Add, G.Sub, G.HadamardProd, G.Mul,
		func(a, _ node) (node, error) { return G.Tanh(a) },
		func(a, _ node) (node, error) { return G.Sigmoid(a) },
		func(a, _ node) (node, error) { return G.Rectify(a) },
		func(a, _ node) (node, error) { return G.SoftMax(a) },
		func(a, _ node) (node, error) { return G.Transpose(a) },
		func(a, b node) (node, error) { return G.Mul(a, G.Must(G.Mean(b))) },
		func(a, b node) (node, error) { return G.BroadcastAdd(a, G.Must(G.Sum(b, 0)), nil, []byte{0}) },
		func(a, b node) (node, error) { return G.Slice(G.Must(G.Concat(1, a, b)), nil, G.S(3, 3+n)) },
		func(a, _ node) (node, error) { return G.Reshape(G.Must(G.Ravel(a)), tensor.Shape{n, n}) },
	}
	choices := rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 999), 3, 3), 1, 12).Draw(t, "choices")
	lay = func(b *builder) (node, error) {
		nodes := G.Nodes{b.v(n, n), b.v(n, n)}
		for _, c := range choices {
			nodes = append(nodes, must(ops[c[0]%len(ops)](nodes[c[1]%len(nodes)], nodes[c[2]%len(nodes)])))
		}
		return G.ReduceAdd(nodes)
	}
	return lay, slices.ContainsFunc(choices, func(c []int) bool { return c[0]%len(ops) == len(ops)-1 })
}

func TestRandomGraphsEqualTheReferenceAndTheTapeMachine(t *testing.T) {
	testkit.Balanced(t)
	rapid.Check(t, func(t *rapid.T) {
		lay, reshapes := randomGraph(t)
		dt := rapid.SampledFrom([]tensor.Dtype{G.Float32, G.Float64}).Draw(t, "dtype")
		got := outcome(t, ours, dt, lay, true, false)
		require.Equal(t, referenceOutcome(dt, lay), got)
		if !reshapes { // the tape machine can overwrite a value through its reshaped alias
			require.Equal(t, outcome(t, stock, dt, lay, true, false), got)
		}
	})
}
