package backendtest

import (
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// generators has a row for each of [Kinds], which adds such an instruction with random parameters and operands.
var generators = [ir.NumKinds]func(*generator){
	ir.KindMap:        (*generator).mapExpr,
	ir.KindReduce:     (*generator).reduce,
	ir.KindCopy:       (*generator).copy,
	ir.KindAddParts:   (*generator).addParts,
	ir.KindConvert:    (*generator).convert,
	ir.KindProduct:    (*generator).product,
	ir.KindUnfold:     (*generator).unfold,
	ir.KindRefold:     (*generator).refold,
	ir.KindConvolve:   (*generator).convolve,
	ir.KindMaxPool:    (*generator).maxPool,
	ir.KindUnpool:     (*generator).unpool,
	ir.KindMeanPool:   (*generator).meanPool,
	ir.KindMeanUnpool: (*generator).meanUnpool,
	ir.KindGather:     (*generator).gather,
	ir.KindScatter:    (*generator).scatter,
	ir.KindSoftMax:    (*generator).softMax,
	ir.KindMoments:    (*generator).moments,
	ir.KindRandom:     (*generator).random,
	ir.KindCheck:      (*generator).check,

	ir.KindAttention:          (*generator).attention,
	ir.KindCopyAt:             (*generator).copyAt,
	ir.KindLabels:             (*generator).labels,
	ir.KindLinearCrossEntropy: (*generator).linearCrossEntropy,
	ir.KindDepthwise:          (*generator).depthwise,
}

// Applying returns the expression that applies f to an instruction's first inputs.
func Applying(f ir.Func) (e ir.Expr) {
	var args []ir.Ref
	for i := range f.Arity() {
		args = append(args, e.Input(i))
	}
	e.Results = []ir.Ref{e.Apply(f, args...)}
	return e
}

// applying returns [Applying] and its inputs, which lie in f's domain. The first is no broadcast, so its elements all differ.
func (g *generator) applying(f ir.Func) (e ir.Expr, in []ir.View) {
	g.low, g.high = functions[f].low, functions[f].high
	for i := range f.Arity() {
		in = append(in, g.strided(g.elementwiseShape(), i > 0))
	}
	return Applying(f), in
}

// exactFuncs are the functions of random programs.
var exactFuncs = slices.DeleteFunc(Funcs(), func(f ir.Func) bool { return !functions[f].exact })

// expr returns a random expression of exact functions with so many results, and its inputs.
func (g *generator) expr(results int) (e ir.Expr, in []ir.View) {
	for i := range g.upTo(3) {
		in = append(in, g.strided(g.elementwiseShape(), true))
		e.Input(i)
	}
	e.Constant(float64(g.IntN(3)))
	anyTerm := func() ir.Ref { return ir.Ref(g.IntN(len(e.Terms))) }
	for range g.IntN(4) {
		f := pick(g, exactFuncs...)
		e.Apply(f, []ir.Ref{anyTerm(), anyTerm(), anyTerm()}[:f.Arity()]...)
	}
	e.Results = []ir.Ref{ir.Ref(len(e.Terms) - 1)}
	if g.coin() { // a comparison, which the planner may store as Bools
		e.Results[0] = e.Apply(ir.Gte, e.Input(0), anyTerm())
	}
	for range results - 1 {
		e.Results = append(e.Results, anyTerm())
	}
	return e, in
}

func (g *generator) mapExpr() {
	if g.isSample {
		e, in := g.applying(nextVariant(g, Funcs()...))
		g.result(ir.Map{Expr: e}, g.shape, in...)
		return
	}
	e, in := g.expr(pick(g, 1, 1, 1, 2))
	var out []ir.View
	for range e.Results {
		out = append(out, g.temp(g.float, g.shape...))
	}
	g.emit(ir.Map{Expr: e}, out, in...)
}

func (g *generator) reduce() {
	op := ir.Reduce{Fold: ir.Fold(g.variant % uint64(ir.NumFolds)), Accuracy: pick(g, ir.Checked, ir.InOrder, ir.Accurate)}
	var in []ir.View
	if g.isSample {
		op.Expr, in = g.applying(pick(g, ir.Neg, ir.Mul))
	} else {
		op.Expr, in = g.expr(1)
	}
	kept := slices.Clone(g.shape)
	for axis := range kept {
		kept[axis] = pick(g, 1, kept[axis])
	}
	g.result(op, kept, in...)
}

// halves adds a Zeroed temporary, and returns its two halves in the elementwise shape.
func (g *generator) halves() (first, second ir.View) {
	size := ir.Size(g.elementwiseShape())
	id := g.temp(g.float, 2*size).Value
	g.Values[id].Zeroed = true
	first, second = ir.Whole(id, g.shape), ir.Whole(id, g.shape)
	second.Offset = size
	return first, second
}

func (g *generator) copy() {
	first, second := g.halves()
	if nextVariant(g, false, true) {
		g.emit(ir.Copy{}, []ir.View{first, second}, g.strided(g.shape, true), g.strided(g.shape, true))
	} else {
		g.emit(ir.Copy{}, []ir.View{second}, g.strided(g.shape, true))
	}
}

func (g *generator) addParts() {
	overlapping, second := g.halves()
	overlapping.Offset = (second.Offset + 1) / 2
	from := g.strided(g.shape, true)
	g.emit(ir.AddParts{}, []ir.View{second, overlapping}, from, pick(g, from, g.strided(g.shape, true)))
}

func (g *generator) convert() {
	to, shape := nextVariant(g, ir.Float32, ir.Float64, ir.Int32, ir.Int64, ir.Bool), g.elementwiseShape()
	var from ir.View
	if t := nextVariant(g, g.float, g.float, ir.Int32, ir.Int64); t == g.float {
		from = g.dense(shape...)
	} else {
		from = g.integers(t, -3, 4, shape...)
	}
	g.emit(ir.Convert{}, []ir.View{g.temp(to, shape...)}, from)
}

// matrices returns a batch of matrices, which are stored either as they are or transposed.
func (g *generator) matrices(transposed bool, batch, rows, cols int) ir.View {
	if transposed {
		return g.dense(batch, cols, rows).Transposed()
	}
	return g.dense(batch, rows, cols)
}

func (g *generator) product() {
	op := ir.Product{Routine: nextVariant(g, ir.Gemm, ir.Gemv, ir.Inner), TransA: nextVariant(g, false, true), TransB: nextVariant(g, false, true)}
	batch, m, n, k := g.upTo(2), g.length(20), g.length(40), g.length(20)
	if op.Routine != ir.Gemm {
		n, op.TransB = 1, false
	}
	if op.Routine == ir.Inner {
		m, op.TransA = 1, false
	}
	op.NoMinusZero = g.target.NoMinusZero && op.Routine == ir.Gemm
	factor := func(transposed bool, rows, cols int) ir.View {
		isFlipped := g.target.OwnsProducts && rows > 1 && cols > 1 && g.upTo(3) == 1
		return g.matrices(transposed != isFlipped, batch, rows, cols)
	}
	g.result(op, []int{batch, m, n}, factor(op.TransA, m, k), factor(op.TransB, k, n))
}

// window returns a window with a dilation of at most mostDilation, and the shape of the images that it slides over.
func (g *generator) window(mostDilation int) (w ir.Window, images []int) {
	images = []int{g.upTo(3), g.upTo(3), 4 + g.upTo(5), 4 + g.upTo(5)}
	if g.isSample {
		images = []int{2, 1 + g.upTo(2), 5, 4 + g.upTo(2)}
	}
	for axis := range 2 {
		w.Size[axis], w.Stride[axis], w.Dilation[axis] = g.upTo(3), g.upTo(2), g.upTo(mostDilation)
		w.Pad[axis] = g.IntN(w.Size[axis])
		w.Places[axis] = (images[2+axis]+2*w.Pad[axis]-w.Dilation[axis]*(w.Size[axis]-1)-1)/w.Stride[axis] + 1
	}
	return w, images
}

func (g *generator) unfold() {
	w, images := g.window(2)
	g.result(ir.Unfold{Window: w}, w.ColumnsShape(images), g.dense(images...))
}

func (g *generator) refold() {
	w, images := g.window(2)
	g.result(ir.Refold{Window: w}, images, g.dense(w.ColumnsShape(images)...))
}

func (g *generator) convolve() {
	w, shape := g.window(2)
	op := ir.Convolve{Window: w, To: nextVariant(g, ir.ToResults, ir.ToFilters, ir.ToImages), NoMinusZero: g.target.NoMinusZero}
	isChannelMajor, isTransposed := nextVariant(g, false, true), nextVariant(g, false, true)
	images := func(dense func(...int) ir.View) ir.View {
		if isChannelMajor {
			return dense(shape[1], shape[0], shape[2], shape[3]).Permute([]int{1, 0, 2, 3})
		}
		return dense(shape...)
	}
	filters, depth, places := g.length(9), shape[1]*w.Size[0]*w.Size[1], shape[0]*w.Places[0]*w.Places[1]
	switch op.To {
	case ir.ToResults:
		g.result(op, []int{1, filters, places}, images(g.dense), g.dense(1, filters, depth))
	case ir.ToFilters:
		g.result(op, []int{1, filters, depth}, images(g.dense), g.matrices(isTransposed, 1, filters, places))
	case ir.ToImages:
		g.emit(op, []ir.View{images(g.floatTemp)}, g.dense(1, filters, depth), g.matrices(isTransposed, 1, filters, places))
	}
}

func (g *generator) floatTemp(shape ...int) ir.View { return g.temp(g.float, shape...) }

func (g *generator) maxPool() {
	w, images := g.window(1)
	out := []ir.View{g.floatTemp(w.PooledShape(images)...)}
	if nextVariant(g, false, true) {
		out = append(out, g.temp(ir.Int32, out[0].Shape...))
	}
	g.emit(ir.MaxPool{Window: w}, out, g.dense(images...))
}

func (g *generator) unpool() {
	w, images := g.window(1)
	pooled := w.PooledShape(images)
	winners := g.temp(ir.Int32, pooled...)
	g.emit(ir.MaxPool{Window: w}, []ir.View{g.floatTemp(pooled...), winners}, g.dense(images...))
	g.result(ir.Unpool{Window: w}, images, g.dense(pooled...), winners)
}

func (g *generator) meanPool() {
	w, images := g.window(1)
	g.result(ir.MeanPool{Window: w}, w.PooledShape(images), g.dense(images...))
}

func (g *generator) meanUnpool() {
	w, images := g.window(1)
	g.result(ir.MeanUnpool{Window: w}, images, g.dense(w.PooledShape(images)...))
}

// threeAxes returns the shape of an instruction that works along the middle of three axes.
func (g *generator) threeAxes() []int { return []int{g.upTo(3), g.length(40), g.upTo(3)} }

// indices returns the shapes of a table and of the rows that are picked from it, and the positions of those.
func (g *generator) indices() (table, picked []int, indices ir.View) {
	picked = g.threeAxes()
	table = ir.WithLength(picked, 1, g.upTo(6))
	return table, picked, g.integers(nextVariant(g, ir.Int64, ir.Int32), 0, table[1], picked[1])
}

func (g *generator) gather() {
	table, picked, indices := g.indices()
	g.result(ir.Gather{}, picked, g.dense(table...), indices)
}

func (g *generator) scatter() {
	table, picked, indices := g.indices()
	g.result(ir.Scatter{}, table, g.dense(picked...), indices)
}

func (g *generator) softMax() {
	op := ir.SoftMax{Log: nextVariant(g, false, true), Gradient: nextVariant(g, false, true), Rows: nextVariant(g, false, true)}
	shape := g.threeAxes()
	if op.Rows {
		shape[2] = 1
	}
	in := []ir.View{g.dense(shape...)}
	if op.Gradient {
		in = append(in, g.dense(shape...))
	}
	g.result(op, shape, in...)
}

func (g *generator) moments() {
	rows := g.upTo(3)
	x := g.dense(rows, 1+g.length(900))
	g.emit(ir.Moments{}, []ir.View{g.floatTemp(rows), g.floatTemp(rows)}, x)
}

func (g *generator) random() {
	op := nextVariant(g,
		ir.Random{Distribution: ir.Uniform, A: -1, B: 2},
		ir.Random{Distribution: ir.Normal, A: 1, B: 2},
		ir.Random{Distribution: ir.Binomial, A: 7, B: 0.3},
	)
	op.Stream = g.Uint64()
	g.result(op, g.elementwiseShape(), g.integers(ir.Int64, 0, 1000))
}

func (g *generator) check() {
	op := nextVariant(g, ir.Check{NaN: true}, ir.Check{Inf: true}, ir.Check{NaN: true, Inf: true})
	g.emit(op, nil, g.strided(g.elementwiseShape(), true))
}

// storedComparison adds a Map that writes Bools in any order of the axes, and one that adds the first of them to each.
func (g *generator) storedComparison() {
	e, in := g.expr(1)
	stored := g.permuted(g.shape, func(shape ...int) ir.View { return g.temp(ir.Bool, shape...) })
	g.emit(ir.Map{Expr: e}, []ir.View{stored}, in...)
	g.result(ir.Map{Expr: Applying(ir.Add)}, g.shape, stored, ir.View{Value: stored.Value}.Broadcast(g.shape))
}

// rectifier adds a ReLU layer and its gradient, whose mask the planner may rebuild from the layer's output.
func (g *generator) rectifier() {
	shape := []int{1, g.upTo(9), g.upTo(9)}
	apply := func(f ir.Func, x, y ir.View) ir.View { return g.result(ir.Map{Expr: Applying(f)}, shape, x, y) }
	var isPositive ir.Expr
	isPositive.Results = []ir.Ref{isPositive.Apply(ir.Gte, isPositive.Input(0), isPositive.Constant(0))}

	z := g.result(ir.Product{NoMinusZero: g.target.NoMinusZero}, shape, g.dense(1, shape[1], 1), g.dense(1, 1, shape[2]))
	mask := g.result(ir.Map{Expr: isPositive}, shape, z)
	output := apply(ir.Mul, z, mask)
	gradient := apply(ir.Mul, g.result(ir.Product{}, shape, output, g.dense(1, shape[2], shape[2])), mask)
	apply(ir.Add, gradient, pick(g, output, z, gradient))
}
