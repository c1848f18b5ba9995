package ir

// This file checks the operands of the operations in op_layers.go.

// counts reports whether the instruction has so many inputs and outputs, which must hold before a check names its operands.
func (c *operandChecker) counts(inputs, outputs int) bool {
	return c.require(len(c.In) == inputs && len(c.Out) == outputs, c.In[0], "does not come with the operands that the parameters call for")
}

// external checks an output whose earlier contents matter.
func (c *operandChecker) external(v View) {
	c.require(c.program.Values[v.Value].External, v, "must be external")
}

func (c *operandChecker) densePlanes(views ...View) {
	for _, v := range views {
		c.require(v.HasDensePlanes(), v, "must have dense planes")
	}
}

func checkAttention(c *operandChecker) {
	op := c.Op.(Attention)
	floats, integers, outputs := op.Counts()
	if !c.counts(floats+integers, outputs) || !c.axes(4, c.In[:floats]...) || !c.axes(4, c.Out...) {
		return
	}
	c.stored(c.Compute, c.In[:floats]...)
	c.stored(c.Compute, c.Out...)
	c.stored(Int64, c.In[floats:]...)
	c.sized(1, c.In[floats:]...)
	o := op.Operands(c.Instr)
	q, k := o.Q.Shape, o.K.Shape
	c.require(q[0] == k[0] && q[1]%k[1] == 0 && q[3] == k[3] && op.Appended <= k[2], *o.K, "does not fit the queries")
	values, result := WithLength(k, 3, o.V.Shape[3]), WithLength(q, 3, o.V.Shape[3])
	for v, shape := range map[*View][]int{o.Q: q, o.K: k, o.V: values, o.Y: result, o.DY: result, o.DQ: q, o.DK: k, o.DV: values} {
		if v != nil {
			c.shaped(shape, *v)
			c.require(v.HasDenseLastAxis(), *v, "must have a dense last axis")
		}
	}
	c.shaped(WithLength(q, 3, 2), *o.Statistics)
	c.dense(*o.Statistics)
	if op.Masked {
		c.shaped(WithLength(q, 3, k[2]), *o.Mask)
	}
}

func checkCopyAt(c *operandChecker) {
	op := c.Op.(CopyAt)
	cache, part := op.Operands(c.Instr)
	c.stored(c.Compute, *cache, *part)
	c.stored(Int64, c.In[1])
	c.sized(1, c.In[1])
	if !op.FromCache {
		c.external(*cache)
	}
	if c.axes(4, *cache, *part) {
		c.shaped(WithLength(cache.Shape, 2, min(part.Shape[2], cache.Shape[2])), *part)
	}
}

func checkLabels(c *operandChecker) {
	c.require(c.program.TypeOf(c.In[0]).Class == Signed, c.In[0], "must hold integers")
	c.stored(c.Compute, c.Out...)
	c.sized(c.In[0].Size(), c.Out[0])
}

func checkLinearCrossEntropy(c *operandChecker) {
	op, inputs, outputs := c.Op.(LinearCrossEntropy), 4, 4
	if op.IsGradient() {
		inputs, outputs = 7, 1+oneIf(op.ToX)+oneIf(op.ToW)
	}
	c.allFloats()
	if !c.counts(inputs, outputs) {
		return
	}
	o := op.Operands(c.Instr)
	if !c.axes(2, *o.X, *o.W, *o.Block) {
		return
	}
	rows, weights := o.X.Shape[:1], []int{o.W.Shape[0], o.X.Shape[1]}
	for v, shape := range map[*View][]int{
		o.W: weights, o.Labels: rows, o.Classes: weights[:1], o.Greatest: rows, o.Total: rows, o.Picked: rows, o.Weights: rows, o.DX: o.X.Shape, o.DW: weights,
	} {
		if v != nil {
			c.shaped(shape, *v)
		}
	}
	if op.Accumulate && c.require(op.ToW, *o.W, "has no gradient to accumulate") {
		c.external(*o.DW)
	}
}

func checkDepthwise(c *operandChecker) {
	op := c.Op.(Depthwise)
	images, filters, results := op.Operands(c.Instr)
	c.hasOwnLayouts = true
	c.allFloats()
	if !c.axes(4, *images, *results) {
		return
	}
	count := results.Shape[1]
	c.require(count%images.Shape[1] == 0, *results, "must have a whole number of filters for each channel")
	c.shaped(WithLength(op.PooledShape(images.Shape), 1, count), *results)
	c.shaped([]int{count, op.Size[0] * op.Size[1]}, *filters)
	c.dense(*filters)
	c.densePlanes(*images, *results)
}
