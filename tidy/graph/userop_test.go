package graph_test

import (
	"cmp"
	"errors"
	"fmt"
	"hash"
	"slices"
	"testing"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
	"github.com/tensortidy/tensortidy/tidy/inspect"
)

// doubler is a user's operation. It can be given a mischief to do first.
type doubler struct {
	mischief   func(in tensor.Tensor) error
	overwrites bool
}

func (*doubler) Arity() int            { return 1 }
func (*doubler) ReturnsPtr() bool      { return false }
func (*doubler) CallsExtern() bool     { return false }
func (*doubler) String() string        { return "double" }
func (*doubler) Hashcode() uint32      { return 2 }
func (*doubler) DiffWRT(int) []bool    { return []bool{true} }
func (*doubler) WriteHash(h hash.Hash) { _, _ = fmt.Fprint(h, "double") }
func (*doubler) Type() hm.Type         { return hm.NewFnType(hm.TypeVariable('a'), hm.TypeVariable('a')) }

func (d *doubler) OverwritesInput() int {
	if d.overwrites {
		return 0
	}
	return -1
}

func (*doubler) InferShape(in ...G.DimSizer) (tensor.Shape, error) {
	return in[0].(tensor.Shape).Clone(), nil
}

func (*doubler) SymDiff(_ G.Nodes, _, grad node) (G.Nodes, error) {
	n, err := G.ApplyOp(new(doubler), grad)
	return G.Nodes{n}, err
}

func (d *doubler) Do(in ...G.Value) (G.Value, error) {
	if d.mischief != nil {
		if err := d.mischief(in[0].(tensor.Tensor)); err != nil {
			return nil, err
		}
	}
	return tensor.Add(in[0], in[0])
}

func TestAUsersOperationMayKeepItsOperandAndWhatItAllocates(t *testing.T) {
	testkit.Balanced(t)
	var kept []tensor.Tensor
	var want []string
	b := newBuilder(G.Float32)
	G.Must(G.Exp(G.Must(G.ApplyOp(&doubler{mischief: func(in tensor.Tensor) error {
		kept = append(kept, in, in.Clone().(tensor.Tensor), tidy.New(tensor.Of(G.Float32), tensor.WithShape(5, 7)))
		want = append(want, testkit.Bits(in), testkit.Bits(in), testkit.Bits(kept[len(kept)-1]))
		return nil
	}}, inner(b.p(5, 7))))))
	vm := ours.machine(b.g)
	for range 3 {
		require.NoError(t, tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }))
	}
	testkit.Soil(t)
	for i, k := range kept {
		require.Equal(t, want[i], testkit.Bits(k))
	}
}

func TestAnOperationThatOverwritesItsOperandSpoilsNothing(t *testing.T) {
	b := newBuilder(G.Float32)
	x := b.p(5, 7)
	sum := G.Must(G.Add(G.Must(G.ApplyOp(&doubler{overwrites: true, mischief: func(in tensor.Tensor) error { in.Zero(); return nil }}, x)), x))
	before := values(b.vars)
	run(t, ours.machine(b.g))
	require.Equal(t, before, values(b.vars))
	require.Equal(t, before, values(G.Nodes{sum}))
}

func TestAFailureNamesItsNodeLeaksNothingAndTheMachineRunsAgain(t *testing.T) {
	planned := errors.New("planned")
	type rig struct {
		x  node
		op *doubler
	}
	set := func(v float32) func(rig) { return func(r rig) { r.x.Value().(*tensor.Dense).SetF32(3, v) } }
	for name, c := range map[string]struct {
		spoil func(rig)
		limit int64
		want  string
		is    error
	}{
		"error":    {spoil: func(r rig) { r.op.mischief = func(tensor.Tensor) error { return planned } }, want: `"twice": planned`, is: planned},
		"panic":    {spoil: func(r rig) { r.op.mischief = func(tensor.Tensor) error { panic("oops") } }, want: `"twice": panic: oops`},
		"NaN":      {spoil: set(-1), want: `"logarithm": its value holds a NaN`},
		"Inf":      {spoil: set(0), want: `"logarithm": its value holds an Inf`},
		"limit":    {spoil: func(rig) {}, limit: 200, want: `node "`, is: tidy.ErrOutOfMemory},
		"disposed": {spoil: func(r rig) { d := tidy.Track(tensor.Ones(G.Float32, 5, 7)).Clone(); _ = G.Let(r.x, d); tidy.Dispose(d) }, want: `"x": tidy: tensor was disposed`, is: tidy.ErrDisposed},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Balanced(t)
			b := newBuilder(G.Float32)
			r := rig{G.NewMatrix(b.g, G.Float32, G.WithShape(5, 7), G.WithName("x")), new(doubler)}
			logarithm := G.Must(G.Log(r.x))
			G.WithName("logarithm")(logarithm)
			must(G.Grad(cost(must(G.ApplyOpWithName(r.op, "twice", logarithm))), r.x))
			vm := must(graph.NewMachine(b.g, graph.BindDualValues(), graph.WithNaNWatch(), graph.WithInfWatch()))
			require.ErrorContains(t, vm.RunAll(), `node "x": no value is bound`)

			good := b.value(0.1, 5, 7)
			require.NoError(t, G.Let(r.x, good.Clone()))
			require.NoError(t, vm.RunAll())
			once := must(r.x.Grad()).(*tensor.Dense).Clone().(*tensor.Dense)

			c.spoil(r)
			lasting := tidy.Memory().Buffers
			err := tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(cmp.Or(c.limit, 1<<20)))
			require.ErrorContains(t, err, c.want)
			if c.is != nil {
				require.ErrorIs(t, err, c.is)
			}
			require.Equal(t, lasting, tidy.Memory().Buffers)

			r.op.mischief = nil
			require.NoError(t, G.Let(r.x, good))
			require.NoError(t, vm.RunAll(), "with no Reset")
			require.Equal(t, testkit.Bits(must(once.Add(once))), gradients(G.Nodes{r.x})[0], "the failed run added nothing")
		})
	}
}

func TestALimitAtEveryPointLeaksNothing(t *testing.T) {
	testkit.Balanced(t)
	b := newBuilder(G.Float32)
	must(G.Grad(cost(must(layouts()["MaxPool2D"](b))), b.vars...))
	must(layouts()["Conv2d"](b))
	must(layouts()["Slice, steps"](b))
	vm := ours.machine(b.g)
	for limit := int64(0); ; limit += 64 {
		err := tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(limit))
		require.Zero(t, tidy.Memory().Buffers)
		if err == nil {
			require.Greater(t, limit, int64(1000))
			return
		}
		require.ErrorIs(t, err, tidy.ErrOutOfMemory)
		require.ErrorContains(t, err, "graph: node")
	}
}

// custom is a user's operation that is one function. Its result is like its first operand.
type custom struct {
	doubler
	name  string
	arity int
	do    func(...G.Value) (G.Value, error)
	diff  func(inputs G.Nodes, grad node) (G.Nodes, error)
}

func (c *custom) Arity() int                        { return c.arity }
func (c *custom) String() string                    { return c.name }
func (c *custom) WriteHash(h hash.Hash)             { _, _ = fmt.Fprint(h, c.name) }
func (c *custom) DiffWRT(n int) []bool              { return slices.Repeat([]bool{true}, n) }
func (c *custom) Do(in ...G.Value) (G.Value, error) { return c.do(in...) }

func (c *custom) Type() hm.Type {
	return hm.NewFnType(slices.Repeat([]hm.Type{hm.TypeVariable('a')}, c.arity+1)...)
}

func (c *custom) SymDiff(inputs G.Nodes, _, grad node) (G.Nodes, error) { return c.diff(inputs, grad) }

func TestAnOperationThatKeepsAScopedInputStillHasIt(t *testing.T) {
	var last G.Value
	b := newBuilder(G.Float64)
	x := b.v(2)
	change := G.Must(G.ApplyOp(&custom{name: "change", arity: 1, do: func(in ...G.Value) (G.Value, error) {
		before := cmp.Or(last, in[0])
		last = in[0]
		return tensor.Sub(in[0], before)
	}}, x))
	vm := ours.machine(b.g)
	for _, pair := range [][2]float64{{10, 0}, {13, 3}, {20, 7}} {
		input, want := pair[0], pair[1]
		require.NoError(t, tidy.Do(func(*tidy.Scope) error {
			require.NoError(t, G.Let(x, tidy.Track(vector(input, input)).Clone()))
			run(t, vm)
			require.Equal(t, []float64{want, want}, numbers(change.Value()))
			return nil
		}))
	}
}

// productWithIop multiplies, and its one backward operation writes the second gradient to a G.Iop.
func productWithIop(name string) *custom {
	backward := &custom{name: name + " backward", arity: 4, do: func(in ...G.Value) (G.Value, error) {
		must(tensor.Mul(in[0], in[2], tensor.WithReuse(in[3].(tensor.Tensor))))
		return tensor.Mul(in[1], in[2])
	}}
	return &custom{name: name, arity: 2, do: func(in ...G.Value) (G.Value, error) { return tensor.Mul(in[0], in[1]) },
		diff: func(in G.Nodes, grad node) (G.Nodes, error) {
			second := G.Must(G.ApplyOp(G.Iop{}, in[1]))
			first, err := G.ApplyOp(backward, in[0], in[1], grad, second)
			return G.Nodes{first, second}, err
		}}
}

func TestABackwardOperationMayWriteASecondGradientToAnIop(t *testing.T) {
	for variant := range 4 {
		b := newBuilder(G.Float64)
		x, y := b.bound(vector(1, 2)), b.bound(vector(3, 5))
		operand, wrt, want := y, b.vars[variant&1:], []float64{1, 2}
		if variant&2 != 0 {
			operand, want = G.Must(G.Square(y)), []float64{6, 20}
		}
		must(G.Grad(G.Must(G.Sum(G.Must(G.ApplyOp(productWithIop("product"), x, operand)))), wrt...))
		run(t, ours.machine(b.g, wrt...))
		require.Equal(t, [][]float64{{3, 5}, want}, [][]float64{numbers(y.Value()), numbers(must(y.Grad()))}, "variant %d", variant)
	}

	b := newBuilder(G.Float64)
	y := b.v(2)
	must(G.Grad(cost(G.Must(G.Add(G.Must(G.ApplyOp(productWithIop("a"), b.v(2), y)), G.Must(G.ApplyOp(productWithIop("b"), b.v(2), y))))), b.vars...))
	require.ErrorContains(t, ours.machine(b.g).RunAll(), "the second to write a gradient to one gorgonia.Iop")
}

func TestAnOperationMayGiveAnotherShapeEachTimeAndIsCalledOnce(t *testing.T) {
	testkit.Balanced(t)
	calls := 0
	positives := func(name string) *custom {
		return &custom{name: name, arity: 1, do: func(in ...G.Value) (G.Value, error) {
			calls++
			return vector(slices.DeleteFunc(numbers(in[0]), func(x float64) bool { return x <= 0 })...), nil
		}}
	}
	b := newBuilder(G.Float64)
	x := b.v(4)
	mean := G.Must(G.Mean(G.Must(G.Add(G.Must(G.ApplyOp(positives("a"), x)), G.Must(G.ApplyOp(positives("b"), x))))))
	vm := ours.machine(b.g)
	for _, c := range [][]float64{{1, 2, 3, 6, 6}, {1, -2, 3, -4, 4}, {1, 2, 3, -4, 4}, {1, 2, 3, 6, 6}} {
		calls = 0
		require.NoError(t, G.Let(x, vector(c[:4]...)))
		disposesAll(t, func() { run(t, vm) })
		require.Equal(t, [2]any{c[4], 2}, [2]any{mean.Value().Data(), calls})
	}
}

func TestAnUntrackedVariableIsNotCopiedForAUsersOperation(t *testing.T) {
	b := newBuilder(G.Float64)
	x := b.v(100)
	var got *float64
	G.Must(G.ApplyOp(&custom{name: "look", arity: 1, do: func(in ...G.Value) (G.Value, error) {
		got = &in[0].Data().([]float64)[0]
		return in[0], nil
	}}, x))
	run(t, ours.machine(b.g))
	require.Same(t, &x.Value().Data().([]float64)[0], got)
}

func TestAChainOfSurprisingShapesIsPlannedOnlyTwice(t *testing.T) {
	garbage := func(length int) float64 {
		return testing.AllocsPerRun(1, func() {
			b := newBuilder(G.Float64)
			h := b.v(8, 1)
			for i := range length {
				h = G.Must(G.ApplyOp(&custom{name: fmt.Sprint("flatten", i), arity: 1, do: func(in ...G.Value) (G.Value, error) {
					return vector(numbers(in[0])...), nil
				}}, h))
			}
			run(t, ours.machine(b.g))
			require.Equal(t, tensor.Shape{8}, h.Value().Shape())
		})
	}
	require.Less(t, garbage(200), 11*garbage(20))
}

func TestAProfileNamesTheOperationOrSolverThatRaisedDoubt(t *testing.T) {
	b := newBuilder(G.Float32)
	w := b.p(5, 7)
	cost := G.Must(G.Sum(G.Must(G.ApplyOp(&doubler{mischief: func(tensor.Tensor) error {
		tidy.New(tensor.Of(G.Float32), tensor.WithShape(4))
		return nil
	}}, w))))
	vm := must(graph.NewMachine(b.g, graph.Backprop(cost, w)))
	_, report, err := inspect.Profile(func(*tidy.Scope) (int, error) {
		return 0, errors.Join(vm.RunAll(), graph.Step(solverFunc(G.NewAdamSolver().Step), G.NodesToValueGrads(G.Nodes{w})))
	})
	require.NoError(t, err)
	require.Len(t, report.Doubts, 2)
	require.Contains(t, report.Doubts[0], "a function of type graph_test.solverFunc")
	require.Contains(t, report.Doubts[1], "make it graph.Pure")
}
