package graph_test

import (
	"cmp"
	"errors"
	"fmt"
	"hash"
	"testing"

	"github.com/chewxy/hm"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/tensortidy/tensortidy/internal/testkit"
	"github.com/tensortidy/tensortidy/tidy"
	"github.com/tensortidy/tensortidy/tidy/graph"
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
			err := tidy.Do(func(*tidy.Scope) error { return vm.RunAll() }, tidy.Limit(cmp.Or(c.limit, 1<<20)))
			require.ErrorContains(t, err, c.want)
			if c.is != nil {
				require.ErrorIs(t, err, c.is)
			}
			require.Zero(t, tidy.Memory().Buffers)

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
