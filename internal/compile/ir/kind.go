package ir

import "math"

// Kind identifies one of the types of [Op]. No code depends on the order of the constants.
type Kind uint8

// The kinds, which are named for their types.
const (
	KindMap Kind = iota
	KindReduce
	KindCopy
	KindAddParts
	KindConvert
	KindProduct
	KindUnfold
	KindRefold
	KindConvolve
	KindMaxPool
	KindUnpool
	KindMeanPool
	KindMeanUnpool
	KindGather
	KindScatter
	KindSoftMax
	KindMoments
	KindRandom
	KindCheck
	KindCall
	KindAttention
	KindCopyAt
	KindLabels
	KindLinearCrossEntropy
	KindDepthwise

	// NumKinds is how many there are, so that a loop can range over them.
	NumKinds
)

// Kind implements Op, here and below.
func (Map) Kind() Kind        { return KindMap }
func (Reduce) Kind() Kind     { return KindReduce }
func (Copy) Kind() Kind       { return KindCopy }
func (AddParts) Kind() Kind   { return KindAddParts }
func (Convert) Kind() Kind    { return KindConvert }
func (Product) Kind() Kind    { return KindProduct }
func (Unfold) Kind() Kind     { return KindUnfold }
func (Refold) Kind() Kind     { return KindRefold }
func (Convolve) Kind() Kind   { return KindConvolve }
func (MaxPool) Kind() Kind    { return KindMaxPool }
func (Unpool) Kind() Kind     { return KindUnpool }
func (MeanPool) Kind() Kind   { return KindMeanPool }
func (MeanUnpool) Kind() Kind { return KindMeanUnpool }
func (Gather) Kind() Kind     { return KindGather }
func (Scatter) Kind() Kind    { return KindScatter }
func (SoftMax) Kind() Kind    { return KindSoftMax }
func (Moments) Kind() Kind    { return KindMoments }
func (Random) Kind() Kind     { return KindRandom }
func (Check) Kind() Kind      { return KindCheck }
func (Call) Kind() Kind       { return KindCall }

func (Attention) Kind() Kind          { return KindAttention }
func (CopyAt) Kind() Kind             { return KindCopyAt }
func (Labels) Kind() Kind             { return KindLabels }
func (LinearCrossEntropy) Kind() Kind { return KindLinearCrossEntropy }
func (Depthwise) Kind() Kind          { return KindDepthwise }

// Count is a range for the number of an instruction's inputs or outputs.
type Count struct{ Min, Max int }

// OpInfo is a row of the table of instructions.
type OpInfo struct {
	Name    string // in a printed program
	Zero    Op     // the operation with every parameter zero
	In, Out Count  // how many inputs and outputs it takes

	Computes    bool // it does floating-point arithmetic, in Instr.Compute
	Converts    bool // its operands may be stored as Bools too; otherwise those of floats are stored in Instr.Compute
	Strided     bool // its views may have any strides; otherwise they are dense, unless its Op says more
	Paired      bool // it takes In[i] to Out[i], for any number of pairs
	Elementwise bool // it evaluates an Expr, so it can be fused
	InPlace     bool // an output may be written over an input that has the same layout
	OptionalOut bool // the outputs past Out.Min can be left out if nothing reads them
	HasEffect   bool // see Instr.HasEffect
	Composite   bool // package rewrite can decompose it into other instructions, for a back end that lacks it

	// Differentiable says that a gradient can be taken back through it: by Adjoint if that is
	// set, and otherwise by a rule in package grad.
	Differentiable bool
	// Adjoint is set if the instruction is linear in In[0]. It returns the operation that takes
	// the gradient of Out[0], and the rest of In, to the gradient of In[0].
	Adjoint func(Op) Op

	// Cycles estimates the time of its arithmetic, given the size of its largest view. Only the proportions matter.
	Cycles func(in *Instr, size int64) int64
}

// Info returns k's row of the table.
func (k Kind) Info() *OpInfo { return &ops[k] }

func (k Kind) String() string { return ops[k].Name }

var ops = opTable()

func opTable() [NumKinds]OpInfo {
	one, two, oneOrTwo := Count{1, 1}, Count{2, 2}, Count{1, 2}
	some, anyNumber := Count{1, math.MaxInt}, Count{0, math.MaxInt}
	return [NumKinds]OpInfo{
		KindMap: {
			Name: "map", Zero: Map{}, In: anyNumber, Out: some, Cycles: exprCycles,
			Computes: true, Converts: true, Strided: true, Elementwise: true, InPlace: true, Differentiable: true,
		},
		KindReduce: {
			Name: "reduce", Zero: Reduce{}, In: some, Out: one, Cycles: exprCycles,
			Computes: true, Converts: true, Strided: true, Elementwise: true, Differentiable: true,
		},
		KindCopy: {Name: "copy", Zero: Copy{}, In: some, Out: some, Cycles: perElement(2), Strided: true, Paired: true, Differentiable: true},
		KindAddParts: {
			Name: "addparts", Zero: AddParts{}, In: some, Out: some, Cycles: perElement(2),
			Computes: true, Strided: true, Paired: true, Differentiable: true,
		},
		KindConvert: {Name: "convert", Zero: Convert{}, In: one, Out: one, Cycles: perElement(2), Differentiable: true},
		KindProduct: {Name: "product", Zero: Product{}, In: two, Out: one, Cycles: productCycles, Computes: true, Differentiable: true},
		KindConvolve: {
			Name: "convolve", Zero: Convolve{}, In: two, Out: one, Cycles: convolveCycles,
			Computes: true, Composite: true, Differentiable: true,
		},
		KindUnfold:     linear("unfold", Unfold{}, one, func(op Op) Op { return Refold(op.(Unfold)) }),
		KindRefold:     linear("refold", Refold{}, one, func(op Op) Op { return Unfold(op.(Refold)) }),
		KindMeanPool:   linear("meanpool", MeanPool{}, one, func(op Op) Op { return MeanUnpool(op.(MeanPool)) }),
		KindMeanUnpool: linear("meanunpool", MeanUnpool{}, one, func(op Op) Op { return MeanPool(op.(MeanUnpool)) }),
		KindScatter:    linear("scatter", Scatter{}, two, func(Op) Op { return Gather{} }),
		KindMaxPool:    {Name: "maxpool", Zero: MaxPool{}, In: one, Out: oneOrTwo, Cycles: perElement(2), Computes: true, OptionalOut: true, Differentiable: true},
		KindUnpool:     {Name: "unpool", Zero: Unpool{}, In: two, Out: one, Cycles: perElement(2), Computes: true},
		KindGather:     {Name: "gather", Zero: Gather{}, In: two, Out: one, Cycles: perElement(2), Differentiable: true},
		KindSoftMax: {
			Name: "softmax", Zero: SoftMax{}, In: oneOrTwo, Out: one, Cycles: perElement(2),
			Computes: true, InPlace: true, Composite: true, Differentiable: true,
		},
		KindMoments: {Name: "moments", Zero: Moments{}, In: one, Out: two, Cycles: perElement(2), Computes: true, Composite: true, Differentiable: true},
		KindRandom:  {Name: "random", Zero: Random{}, In: one, Out: one, Cycles: perElement(2), Computes: true},
		KindCheck:   {Name: "check", Zero: Check{}, In: one, Cycles: perElement(2), Computes: true, Strided: true, HasEffect: true},
		KindCall:    {Name: "call", Zero: Call{}, In: anyNumber, Out: some, Cycles: perElement(20), Strided: true, HasEffect: true},

		// Package layer writes the gradients of these.
		KindAttention:          {Name: "attention", Zero: Attention{}, In: Count{3, 9}, Out: Count{2, 3}, Cycles: attentionCycles, Computes: true, Strided: true},
		KindCopyAt:             {Name: "copyat", Zero: CopyAt{}, In: two, Out: one, Cycles: perElement(2), Computes: true, Strided: true},
		KindLabels:             {Name: "labels", Zero: Labels{}, In: one, Out: two, Cycles: perElement(2), Computes: true},
		KindLinearCrossEntropy: {Name: "linearcrossentropy", Zero: LinearCrossEntropy{}, In: Count{4, 7}, Out: Count{2, 4}, Cycles: lossCycles, Computes: true},
		KindDepthwise:          {Name: "depthwise", Zero: Depthwise{}, In: two, Out: one, Cycles: depthwiseCycles, Computes: true},
	}
}

// linear returns the row of an instruction that is linear in its first input.
func linear(name string, zero Op, in Count, adjoint func(Op) Op) OpInfo {
	return OpInfo{Name: name, Zero: zero, In: in, Out: Count{1, 1}, Cycles: perElement(2), Computes: true, Differentiable: true, Adjoint: adjoint}
}

func perElement(cycles int64) func(*Instr, int64) int64 {
	return func(_ *Instr, size int64) int64 { return cycles * size }
}

func exprCycles(in *Instr, size int64) (cycles int64) {
	const lanes = 8
	for _, t := range in.Expr().Terms {
		if t.Func.Info().Cost == Expensive {
			cycles += 2 * size
		} else if t.Func.Arity() > 0 {
			cycles += size / lanes
		}
	}
	return cycles
}

const multiplyAddsPerCycle = 16

func productCycles(in *Instr, _ int64) int64 {
	return int64(in.Out[0].Size()) * int64(in.In[0].Shape[2]) / multiplyAddsPerCycle
}

func convolveCycles(in *Instr, _ int64) int64 {
	_, filters, results := in.Op.(Convolve).Operands(in)
	return int64(results.Size()) * int64(filters.Shape[2]) / multiplyAddsPerCycle
}

func attentionCycles(in *Instr, _ int64) int64 {
	q, k, v := in.In[0], in.In[1], in.In[2]
	return int64(Size(q.Shape[:3])) * int64(k.Shape[2]) * int64(k.Shape[3]+v.Shape[3]) / multiplyAddsPerCycle
}

func lossCycles(in *Instr, _ int64) int64 {
	return int64(in.In[0].Size()) * int64(in.In[1].Shape[0]) / multiplyAddsPerCycle
}

func depthwiseCycles(in *Instr, size int64) int64 {
	window := in.Op.(Depthwise).Size
	return size * int64(window[0]*window[1]) / 4
}
