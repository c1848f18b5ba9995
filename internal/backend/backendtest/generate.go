package backendtest

import (
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// generator writes a random program, and runs the reference as it goes. Its inputs
// are small whole numbers, so that most results are exact in any order of addition.
type generator struct {
	*rand.Rand
	reference
	float ir.Type
	exact []ir.View // results that later instructions may read
}

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 9)), reference: reference{Program: new(ir.Program)}}
	g.float = []ir.Type{ir.Float32, ir.Float64}[g.IntN(2)]
	return g
}

func (g *generator) upTo(n int) int { return 1 + g.IntN(n) }

func (g *generator) shape() []int {
	shape := make([]int, g.IntN(5))
	for i := range shape {
		shape[i] = g.upTo(5)
	}
	if len(shape) > 0 && g.IntN(3) == 0 {
		shape[g.IntN(len(shape))] = 1 + g.upTo(6000/ir.Size(shape)) // past a block
	}
	return shape
}

func (g *generator) temp(t ir.Type, shape ...int) ir.View {
	g.data = append(g.data, make([]float64, ir.Size(shape)))
	return g.Temp(t, shape)
}

// external returns whole numbers from low up to, but not including, high.
func (g *generator) external(t ir.Type, low, high int, shape ...int) ir.View {
	v := g.temp(t, shape...)
	g.Values[v.Value].External = true
	for i := range g.data[v.Value] {
		g.data[v.Value][i] = float64(low + g.IntN(high-low))
	}
	return v
}

// dense returns an earlier result or a new input.
func (g *generator) dense(shape ...int) ir.View {
	for _, v := range slices.Backward(g.exact) {
		if v.Size() == ir.Size(shape) && g.IntN(4) > 0 {
			return ir.Whole(v.Value, shape)
		}
	}
	return g.external(g.float, -3, 4, shape...)
}

// strided is dense, or a transposition, a slice or a broadcast of that.
func (g *generator) strided(shape []int) ir.View {
	if len(shape) == 0 {
		return g.dense()
	}
	axis, changed := g.IntN(len(shape)), slices.Clone(shape)
	switch g.IntN(6) {
	case 0:
		order := g.Perm(len(shape))
		return g.dense(ir.Whole(0, shape).Permute(order).Shape...).Permute(ir.Inverse(order))
	case 1:
		changed[axis] = 2*shape[axis] + 1
		return g.dense(changed...).Slice(axis, 1, shape[axis], g.upTo(2))
	case 2:
		changed[axis] = 1
		return g.dense(changed...).Broadcast(shape)
	}
	return g.dense(shape...)
}

func (g *generator) expr(shape []int, results int) (e ir.Expr, in []ir.View) {
	for i := range g.upTo(3) {
		in = append(in, g.strided(shape))
		e.Input(i)
	}
	e.Constant(float64(g.IntN(3)))
	funcs := slices.Sorted(maps.Keys(functions))
	pick := func() ir.Ref { return ir.Ref(g.IntN(len(e.Terms))) }
	for range g.IntN(4) {
		f := funcs[g.IntN(len(funcs))]
		e.Apply(f, []ir.Ref{pick(), pick(), pick()}[:f.Arity()]...)
	}
	e.Results = []ir.Ref{ir.Ref(len(e.Terms) - 1)}
	if g.IntN(2) == 0 {
		e.Results[0] = e.Apply(ir.Gte, e.Input(0), pick())
	}
	for range results - 1 {
		e.Results = append(e.Results, pick())
	}
	return e, in
}

func (g *generator) emit(op ir.Op, out []ir.View, in ...ir.View) {
	instr := g.NewInstr(op, out, in...)
	g.Instrs = append(g.Instrs, instr)
	g.run(&instr)
	for _, v := range out {
		isSmallAndWhole := !slices.ContainsFunc(g.data[v.Value], func(x float64) bool { return x != float64(int(x)) || x*x > 50 })
		switch op.(type) {
		case ir.SoftMax, ir.Moments, ir.MeanPool, ir.MeanUnpool:
		default:
			if g.TypeOf(v) == g.float && isSmallAndWhole {
				g.exact = append(g.exact, ir.Whole(v.Value, []int{len(g.data[v.Value])}))
			}
		}
	}
}

func (g *generator) one(op ir.Op, shape []int, in ...ir.View) {
	g.emit(op, []ir.View{g.temp(g.float, shape...)}, in...)
}

// instruction adds one, which works on shape if it is elementwise.
func (g *generator) instruction(shape []int) {
	three := []int{g.upTo(3), g.upTo(40), g.upTo(3)}
	switch g.IntN(18) {
	case 0, 1:
		fold, kept := ir.Fold(g.IntN(int(ir.NumFolds))), slices.Clone(shape)
		for axis := range kept {
			kept[axis] = []int{1, kept[axis]}[g.IntN(2)]
		}
		e, in := g.expr(shape, 1)
		g.one(ir.Reduce{Expr: e, Fold: fold}, kept, in...)
	case 2:
		from := g.strided(shape)
		to := g.temp(g.float, append([]int{2}, shape...)...)
		g.Values[to.Value].Zeroed = true
		part := ir.View{Value: to.Value, Offset: to.Strides[0], Shape: shape, Strides: to.Strides[1:]}
		if overlapping := part; from.Size()%2 == 0 {
			overlapping.Offset /= 2
			g.emit(ir.AddParts{}, []ir.View{part, overlapping}, from, from)
		} else {
			g.emit(ir.Copy{}, []ir.View{part}, from)
		}
	case 3:
		from := g.dense(shape...)
		g.emit(ir.Convert{}, []ir.View{g.temp([]ir.Type{ir.Float32, ir.Float64, ir.Int32, ir.Int64, ir.Bool}[g.IntN(5)], shape...)}, from)
	case 4:
		g.product()
	case 5:
		length := g.upTo(6)
		if indices := g.external(ir.Int64, 0, length, three[1]); g.IntN(2) == 0 {
			g.one(ir.Gather{}, three, g.dense(three[0], length, three[2]), indices)
		} else {
			g.one(ir.Scatter{}, []int{three[0], length, three[2]}, g.dense(three...), indices)
		}
	case 6:
		op := ir.SoftMax{Log: g.IntN(2) == 0, Gradient: g.IntN(2) == 0, Rows: three[2] == 1}
		g.one(op, three, []ir.View{g.dense(three...), g.dense(three...)}[:1+int(truth(op.Gradient))]...)
	case 7:
		x := g.dense(three[0], g.upTo(900))
		g.emit(ir.Moments{}, []ir.View{g.temp(g.float, three[0]), g.temp(g.float, three[0])}, x)
	case 8:
		g.window()
	case 9:
		g.rectifier()
	case 10:
		g.truths(shape)
	default:
		e, in := g.expr(shape, 1+g.IntN(4)/3)
		var out []ir.View
		for range e.Results {
			out = append(out, g.temp(g.float, shape...))
		}
		g.emit(ir.Map{Expr: e}, out, in...)
	}
}

func (g *generator) product() {
	op := ir.Product{Routine: ir.Routine(g.IntN(3)), TransA: g.IntN(2) == 0, TransB: g.IntN(2) == 0}
	batch, m, n, k := g.upTo(2), g.upTo(20), g.upTo(40), g.upTo(20)
	if op.Routine != ir.Gemm {
		n, op.TransB = 1, false
	}
	if op.Routine == ir.Inner {
		m, op.TransA = 1, false
	}
	factor := func(transposed bool, rows, cols int) ir.View {
		if transposed {
			return g.dense(batch, cols, rows).Permute([]int{0, 2, 1})
		}
		return g.dense(batch, rows, cols)
	}
	g.one(op, []int{batch, m, n}, factor(op.TransA, m, k), factor(op.TransB, k, n))
}

// truths writes Bools in any order of the axes, and adds the first to each.
func (g *generator) truths(shape []int) {
	order := g.Perm(len(shape))
	stored := g.temp(ir.Bool, ir.Whole(0, shape).Permute(order).Shape...).Permute(ir.Inverse(order))
	e, in := g.expr(shape, 1)
	g.emit(ir.Map{Expr: e}, []ir.View{stored}, in...)
	var sum ir.Expr
	sum.Results = []ir.Ref{sum.Apply(ir.Add, sum.Input(0), sum.Input(1))}
	g.one(ir.Map{Expr: sum}, shape, stored, ir.View{Value: stored.Value}.Broadcast(shape))
}

// rectifier adds a product, its mask and their product, which later instructions may read.
func (g *generator) rectifier() {
	shape := []int{1, g.upTo(9), g.upTo(9)}
	last := func() ir.View { return ir.Whole(ir.ID(len(g.Values)-1), shape) }
	pairwise := func(f ir.Func, in ...ir.View) ir.View {
		var e ir.Expr
		x, y := e.Input(0), e.Constant(0)
		if len(in) > 1 {
			y = e.Input(1)
		}
		e.Results = []ir.Ref{e.Apply(f, x, y)}
		g.one(ir.Map{Expr: e}, shape, in...)
		return last()
	}
	g.one(ir.Product{NoMinusZero: true}, shape, g.dense(1, shape[1], 1), g.dense(1, 1, shape[2]))
	z := last()
	mask := pairwise(ir.Gte, z)
	h := pairwise(ir.Mul, z, mask)
	g.one(ir.Product{}, shape, h, g.dense(1, shape[2], shape[2]))
	grad := pairwise(ir.Mul, last(), mask)
	pairwise(ir.Add, grad, []ir.View{h, z, grad}[g.IntN(3)])
}

func (g *generator) window() {
	kind, images := g.IntN(5), []int{g.upTo(3), g.upTo(3), 4 + g.upTo(5), 4 + g.upTo(5)}
	var w ir.Window
	for axis := range 2 {
		w.Size[axis], w.Stride[axis], w.Dilation[axis] = g.upTo(3), g.upTo(2), 1
		if w.Pad[axis] = g.IntN(w.Size[axis]); kind < 2 {
			w.Dilation[axis] = g.upTo(2)
		}
		w.Places[axis] = (images[2+axis]+2*w.Pad[axis]-w.Dilation[axis]*(w.Size[axis]-1)-1)/w.Stride[axis] + 1
	}
	columns, pools := []int{images[0], w.Places[0], w.Places[1], images[1] * w.Size[0] * w.Size[1]}, []int{images[0], images[1], w.Places[0], w.Places[1]}
	switch kind {
	case 0:
		g.one(ir.Unfold{Window: w}, columns, g.dense(images...))
	case 1:
		g.one(ir.Refold{Window: w}, images, g.dense(columns...))
	case 2:
		g.one(ir.MeanPool{Window: w}, pools, g.dense(images...))
	case 3:
		g.one(ir.MeanUnpool{Window: w}, images, g.dense(pools...))
	case 4:
		x, winners := g.dense(images...), g.temp(ir.Int32, pools...)
		g.emit(ir.MaxPool{Window: w}, []ir.View{g.temp(g.float, pools...), winners}, x)
		g.one(ir.Unpool{Window: w}, images, g.dense(pools...), winners)
	}
}
