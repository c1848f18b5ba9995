package ir

import (
	"fmt"
	"slices"
)

// operandChecks has an entry for each kind of instruction. It checks the shapes, layouts and types that the kind's Op documents.
var operandChecks = [NumKinds]func(*operandChecker){
	KindMap:        checkMap,
	KindReduce:     checkReduce,
	KindCopy:       checkPairs,
	KindAddParts:   checkAddParts,
	KindConvert:    checkConvert,
	KindProduct:    checkProduct,
	KindUnfold:     func(c *operandChecker) { c.windowed(c.In[0], c.Out[0], c.Op.(Unfold).ColumnsShape) },
	KindRefold:     func(c *operandChecker) { c.windowed(c.Out[0], c.In[0], c.Op.(Refold).ColumnsShape) },
	KindConvolve:   checkConvolve,
	KindMaxPool:    func(c *operandChecker) { c.maxPooled(c.In[0], c.Out, c.Op.(MaxPool).Window) },
	KindUnpool:     func(c *operandChecker) { c.maxPooled(c.Out[0], c.In, c.Op.(Unpool).Window) },
	KindMeanPool:   func(c *operandChecker) { c.windowed(c.In[0], c.Out[0], c.Op.(MeanPool).PooledShape) },
	KindMeanUnpool: func(c *operandChecker) { c.windowed(c.Out[0], c.In[0], c.Op.(MeanUnpool).PooledShape) },
	KindGather:     func(c *operandChecker) { c.indexed(c.In[0], c.In[1], c.Out[0]) },
	KindScatter:    checkScatter,
	KindSoftMax:    checkSoftMax,
	KindMoments:    checkMoments,
	KindRandom:     checkRandom,
	KindCheck:      func(c *operandChecker) { c.stored(c.Compute, c.In[0]) },
	KindCall:       func(*operandChecker) {}, // only the program's maker knows what it takes

	KindAttention:          checkAttention,
	KindCopyAt:             checkCopyAt,
	KindLabels:             checkLabels,
	KindLinearCrossEntropy: checkLinearCrossEntropy,
	KindDepthwise:          checkDepthwise,
}

func verifyOperands(p *Program, in *Instr) error {
	kind := in.Op.Kind()
	if operandChecks[kind] == nil {
		return fmt.Errorf("%v has no entry in operandChecks, in ir/verify_operands.go", kind)
	}
	c := operandChecker{Instr: in, program: p}
	operandChecks[kind](&c)
	if !in.Info().Strided && !c.hasOwnLayouts {
		c.dense(in.In...)
		c.dense(in.Out...)
	}
	return c.err
}

// operandChecker checks the operands of one instruction, and keeps the first error.
type operandChecker struct {
	*Instr
	program       *Program
	hasOwnLayouts bool // set by a check whose Op allows some views that are not dense
	err           error
}

// require records an error about v unless ok, which it returns.
func (c *operandChecker) require(ok bool, v View, problem string) bool {
	if !ok && c.err == nil {
		c.err = fmt.Errorf("its view of v%d %s", v.Value, problem)
	}
	return ok
}

func (c *operandChecker) dense(views ...View) {
	for _, v := range views {
		c.require(v.Dense(), v, "is not dense")
	}
}

// axes reports whether every view has n axes, which must hold before a check indexes a shape.
func (c *operandChecker) axes(n int, views ...View) bool {
	i := slices.IndexFunc(views, func(v View) bool { return len(v.Shape) != n })
	return i < 0 || c.require(false, views[i], fmt.Sprintf("must have %d axes", n))
}

func (c *operandChecker) shaped(shape []int, views ...View) {
	if i := slices.IndexFunc(views, func(v View) bool { return !slices.Equal(v.Shape, shape) }); i >= 0 {
		c.require(false, views[i], fmt.Sprint("must have the shape ", shape))
	}
}

// sized is for dense views whose shape does not matter.
func (c *operandChecker) sized(size int, views ...View) {
	if i := slices.IndexFunc(views, func(v View) bool { return v.Size() != size }); i >= 0 {
		c.require(false, views[i], fmt.Sprintf("must have %d elements", size))
	}
}

func (c *operandChecker) stored(t Type, views ...View) {
	if i := slices.IndexFunc(views, func(v View) bool { return c.program.TypeOf(v) != t }); i >= 0 {
		c.require(false, views[i], fmt.Sprint("must be stored as ", t))
	}
}

// allFloats checks that every operand is stored in the compute type, or in a narrow one where that may be.
func (c *operandChecker) allFloats() {
	for i, v := range c.In {
		if !c.MayWiden(i) || !c.program.TypeOf(v).IsNarrow() {
			c.stored(c.Compute, v)
		}
	}
	c.stored(c.Compute, c.Out...)
}

func checkMap(c *operandChecker) {
	c.shaped(c.Out[0].Shape, c.Out...)
	c.shaped(c.Out[0].Shape, c.In...)
}

func checkReduce(c *operandChecker) {
	shape, out := c.In[0].Shape, c.Out[0]
	c.shaped(shape, c.In...)
	c.dense(out)
	c.stored(c.Compute, out)
	if c.axes(len(shape), out) {
		for axis, length := range out.Shape {
			c.require(length == 1 || length == shape[axis], out, "must have the inputs' length, or 1, on each axis")
		}
	}
}

func checkPairs(c *operandChecker) {
	for i, v := range c.In {
		c.shaped(v.Shape, c.Out[i])
		c.stored(c.program.TypeOf(v), c.Out[i])
	}
}

func checkAddParts(c *operandChecker) {
	checkPairs(c)
	c.allFloats()
	for _, out := range c.Out {
		c.require(out.Value == c.Out[0].Value && c.program.Values[out.Value].Zeroed, out, "must be a part of the one zeroed output")
	}
}

func checkConvert(c *operandChecker) {
	from, to := c.program.TypeOf(c.In[0]), c.program.TypeOf(c.Out[0])
	c.require(from.IsNumber() || from.IsNarrow() && to.IsFloat(), c.In[0], "must hold numbers")
	c.require(to.IsNumber() || to == Bool, c.Out[0], "must hold numbers or bools")
	c.sized(c.In[0].Size(), c.Out[0])
}

func checkProduct(c *operandChecker) {
	op, a, b, out := c.Op.(Product), c.In[0], c.In[1], c.Out[0]
	c.hasOwnLayouts = true
	c.allFloats()
	if !c.axes(3, a, b, out) {
		return
	}
	batch, m, k, n := a.Shape[0], a.Shape[1], a.Shape[2], b.Shape[2]
	c.shaped([]int{batch, k, n}, b)
	c.shaped([]int{batch, m, n}, out)
	c.dense(out)
	c.require(op.Routine == Gemm || n == 1 && (op.Routine == Gemv || m == 1), out, "is too large for its routine")
	if op.Accumulate {
		c.require(op.Routine == Gemm, out, "can be added to only by a Gemm")
		c.external(out)
	}
	if op.TransA {
		a = a.Transposed()
	}
	if op.TransB {
		b = b.Transposed()
	}
	c.require(a.HasDenseRows() || a.IsFlipped(), a, "must give BLAS dense rows, or be flipped")
	c.require(b.HasDenseRows() || b.IsFlipped(), b, "must give BLAS dense rows, or be flipped")
}

// windowed checks images against the array that a window makes of them.
func (c *operandChecker) windowed(images, result View, resultShape func(images []int) []int) {
	c.stored(c.Compute, images, result)
	if c.axes(4, images) {
		c.shaped(resultShape(images.Shape), result)
	}
}

// maxPooled checks images against their maxima, and the positions of those if there are any.
func (c *operandChecker) maxPooled(images View, pooled []View, w Window) {
	c.windowed(images, pooled[0], w.PooledShape)
	c.shaped(pooled[0].Shape, pooled[1:]...)
	c.stored(Int32, pooled[1:]...)
}

func checkConvolve(c *operandChecker) {
	op := c.Op.(Convolve)
	images, filters, results := op.Operands(c.Instr)
	c.hasOwnLayouts = true
	c.allFloats()
	if !c.axes(4, *images) || !c.axes(3, *filters, *results) {
		return
	}
	columns, count := op.ColumnsShape(images.Shape), filters.Shape[1]
	c.shaped([]int{1, count, columns[3]}, *filters)
	c.shaped([]int{1, count, Size(columns[:3])}, *results)
	c.densePlanes(*images)
	if op.To == ToResults {
		c.require(filters.HasDenseRows(), *filters, "must have dense rows")
		c.require(results.HasDenseRows(), *results, "must have dense rows")
	}
}

// indexed checks a table against the entries that are picked from its middle axis.
func (c *operandChecker) indexed(table, positions, picked View) {
	c.require(c.program.TypeOf(positions).Class == Signed, positions, "must hold integers")
	c.stored(c.program.TypeOf(table), picked)
	if c.axes(3, table) {
		c.shaped(WithLength(table.Shape, 1, positions.Size()), picked)
	}
}

func checkScatter(c *operandChecker) {
	if c.Op.(Scatter).Accumulate {
		c.external(c.Out[0])
	}
	c.stored(c.Compute, c.Out[0])
	c.indexed(c.Out[0], c.In[1], c.In[0])
}

func checkSoftMax(c *operandChecker) {
	c.allFloats()
	c.axes(3, c.Out[0])
	c.shaped(c.Out[0].Shape, c.In...)
	c.require(c.Op.(SoftMax).Gradient == (len(c.In) == 2), c.In[0], "must come with a gradient if Gradient is set, and only then")
}

func checkMoments(c *operandChecker) {
	c.allFloats()
	if c.axes(2, c.In[0]) {
		c.sized(c.In[0].Shape[0], c.Out...)
	}
}

func checkRandom(c *operandChecker) {
	c.stored(Int64, c.In[0])
	c.sized(1, c.In[0])
	c.stored(c.Compute, c.Out[0])
}
