package backendtest

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// Data holds the elements of a program's values as float64s. It is indexed by [ir.ID].
type Data = [][]float64

// Evaluate is the reference interpreter. It runs p with plain loops in float64, and rounds each element that it stores
// to its value's type. inputs has the external values, and is not changed. The result has every value as it is at the end.
//
// The error is that of a failed Check or an index out of range, or wraps [errors.ErrUnsupported] for a Call.
func Evaluate(p *ir.Program, inputs Data) (Data, error) {
	data := make(Data, len(p.Values))
	for id, v := range p.Values {
		data[id] = make([]float64, v.Len)
		if v.External && id < len(inputs) {
			copy(data[id], inputs[id])
		}
	}
	for i := range p.Instrs {
		if err := interpret(p, data, &p.Instrs[i]); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// missingRow is the error for a row of package ir's tables that one of this package's files lacks.
func missingRow(row any, table, file string) error {
	return fmt.Errorf("%w: add %T %q to the table %s in internal/backend/backendtest/%s", errors.ErrUnsupported, row, fmt.Sprint(row), table, file)
}

// interpret runs one instruction. It reads all the inputs before it writes an output.
func interpret(p *ir.Program, data Data, instr *ir.Instr) error {
	kind := instr.Op.Kind()
	if references[kind] == nil {
		return missingRow(kind, "references", "reference.go")
	}
	for _, t := range instr.Expr().Terms {
		if t.Func.Arity() > 0 && functions[t.Func].eval == nil {
			return missingRow(t.Func, "functions", "functions.go")
		}
	}
	o := operands{instr: instr, op: instr.Op, compute: instr.Compute}
	for _, v := range instr.In {
		a := zeros(v.Shape)
		eachElement(v, func(i, position int) { a.elements[i] = data[v.Value][position] })
		o.in = append(o.in, a)
	}
	for j, v := range instr.Out {
		a := zeros(v.Shape)
		if updates(instr, j) {
			eachElement(v, func(i, position int) { a.elements[i] = data[v.Value][position] })
		}
		o.out = append(o.out, a)
	}
	if err := references[kind](o); err != nil {
		return err
	}
	for j, v := range instr.Out {
		eachElement(v, func(i, position int) {
			x := o.out[j].elements[i]
			if kind == ir.KindAddParts {
				x += data[v.Value][position]
			}
			data[v.Value][position] = round(p.TypeOf(v), x)
		})
	}
	return nil
}

// updates reports whether an instruction adds to what an output holds, or keeps a part of it.
func updates(in *ir.Instr, output int) bool {
	switch op := in.Op.(type) {
	case ir.Product:
		return op.Accumulate
	case ir.Scatter:
		return op.Accumulate
	case ir.LinearCrossEntropy:
		return op.Accumulate && op.Operands(in).DW == &in.Out[output]
	case ir.CopyAt:
		return !op.FromCache
	}
	return false
}

// round returns x as it is once it has been stored in the type t.
func round(t ir.Type, x float64) float64 {
	switch t {
	case ir.Float32:
		return float64(float32(x))
	case ir.Float16, ir.BFloat16:
		return narrowFormats[t].number(narrowFormats[t].bits(x))
	case ir.Int32, ir.Int64:
		return float64(int64(x))
	case ir.Bool:
		return oneIf(x != 0)
	}
	return x
}

// eachIndex visits every index of a shape, in row-major order.
func eachIndex(shape []int, visit func(index []int)) {
	index := make([]int, len(shape))
	for range ir.Size(shape) {
		visit(index)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			index[axis]++
			if index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
}

// eachElement visits v's elements in row-major order, with their positions in v's value.
func eachElement(v ir.View, visit func(i, position int)) {
	i := 0
	eachIndex(v.Shape, func(index []int) {
		position := v.Offset
		for axis, stride := range v.Strides {
			position += index[axis] * stride
		}
		visit(i, position)
		i++
	})
}

// array is a row-major copy of an operand.
type array struct {
	shape    []int
	elements []float64
}

func zeros(shape []int) array { return array{shape, make([]float64, ir.Size(shape))} }

// at returns the element at an index. An axis of length 1 is broadcast.
func (a array) at(index ...int) *float64 {
	position := 0
	for axis, length := range a.shape {
		position = position*length + choose(length == 1, 0, index[axis])
	}
	return &a.elements[position]
}

// operands are what a reference works on. The outputs start as zeros, but for one that the instruction updates.
type operands struct {
	instr   *ir.Instr
	op      ir.Op
	compute ir.Type
	in, out []array
}

// references has a row for each of [Kinds], which computes its outputs.
var references = [ir.NumKinds]func(operands) error{
	ir.KindMap:        operands.mapExpr,
	ir.KindReduce:     operands.reduce,
	ir.KindCopy:       operands.copy,
	ir.KindAddParts:   operands.copy, // interpret adds as it stores
	ir.KindConvert:    operands.copy, // interpret rounds as it stores
	ir.KindProduct:    operands.product,
	ir.KindUnfold:     operands.unfold,
	ir.KindRefold:     operands.refold,
	ir.KindConvolve:   operands.convolve,
	ir.KindMaxPool:    operands.maxPool,
	ir.KindUnpool:     operands.unpool,
	ir.KindMeanPool:   operands.meanPool,
	ir.KindMeanUnpool: operands.meanUnpool,
	ir.KindGather:     operands.gather,
	ir.KindScatter:    operands.scatter,
	ir.KindSoftMax:    operands.softMax,
	ir.KindMoments:    operands.moments,
	ir.KindRandom:     operands.random,
	ir.KindCheck:      operands.check,

	ir.KindAttention:          operands.attention,
	ir.KindCopyAt:             operands.copyAt,
	ir.KindLabels:             operands.labels,
	ir.KindLinearCrossEntropy: operands.linearCrossEntropy,
	ir.KindDepthwise:          operands.depthwise,
}

// evaluate sets terms to those of e at element i of the inputs.
func (o operands) evaluate(e ir.Expr, i int, terms []float64) {
	for j, t := range e.Terms {
		switch t.Func {
		case ir.Input:
			terms[j] = o.in[t.Args[0]].elements[i]
		case ir.Constant:
			terms[j] = round(o.compute, t.Number)
		default:
			var args [3]float64
			for k, operand := range t.Operands() {
				args[k] = terms[operand]
			}
			terms[j] = round(o.compute, functions[t.Func].eval(args[0], args[1], args[2]))
		}
	}
}

func (o operands) mapExpr() error {
	e := o.op.(ir.Map).Expr
	terms := make([]float64, len(e.Terms))
	for i := range o.out[0].elements {
		o.evaluate(e, i, terms)
		for j, result := range e.Results {
			o.out[j].elements[i] = terms[result]
		}
	}
	return nil
}

// folds has a row for each ir.Fold, which combines the result so far with the next element.
var folds = [ir.NumFolds]func(result, x float64) float64{
	ir.Sum:         func(result, x float64) float64 { return result + x },
	ir.SumFromZero: func(result, x float64) float64 { return result + x },
	ir.MaxFirst:    func(result, x float64) float64 { return choose(x > result, x, result) },
	ir.MaxLast:     func(result, x float64) float64 { return choose(result > x, result, x) },
	ir.MinFirst:    func(result, x float64) float64 { return choose(x < result, x, result) },
	ir.MinLast:     func(result, x float64) float64 { return choose(result < x, result, x) },
}

func (o operands) reduce() error {
	op, out := o.op.(ir.Reduce), o.out[0]
	if folds[op.Fold] == nil {
		return missingRow(op.Fold, "folds", "reference.go")
	}
	terms, i := make([]float64, len(op.Terms)), 0
	eachIndex(o.in[0].shape, func(index []int) {
		o.evaluate(op.Expr, i, terms)
		i++
		isFirst := op.Fold != ir.SumFromZero
		for axis, length := range out.shape {
			isFirst = isFirst && (length > 1 || index[axis] == 0)
		}
		result, x := out.at(index...), terms[op.Results[0]]
		*result = choose(isFirst, x, folds[op.Fold](*result, x))
	})
	return nil
}

func (o operands) copy() error {
	for i, out := range o.out {
		copy(out.elements, o.in[i].elements)
	}
	return nil
}

func (o operands) product() error {
	a, b, c := o.in[0], o.in[1], o.out[0]
	eachIndex(c.shape, func(i []int) {
		for k := range a.shape[2] {
			*c.at(i...) += *a.at(i[0], i[1], k) * *b.at(i[0], k, i[2])
		}
	})
	return nil
}

// eachPick visits each element of picked, with the element of table that In[1] pairs it with.
func (o operands) eachPick(picked, table array, visit func(picked, inTable *float64)) error {
	indices, length := o.in[1].elements, table.shape[1]
	if slices.Min(indices) < 0 || slices.Max(indices) >= float64(length) {
		return fmt.Errorf("an index is outside an axis of length %d", length)
	}
	eachIndex(picked.shape, func(i []int) { visit(picked.at(i...), table.at(i[0], int(indices[i[1]]), i[2])) })
	return nil
}

func (o operands) gather() error {
	return o.eachPick(o.out[0], o.in[0], func(picked, inTable *float64) { *picked = *inTable })
}

func (o operands) scatter() error {
	return o.eachPick(o.in[0], o.out[0], func(picked, inTable *float64) { *inTable += *picked })
}

func (o operands) softMax() error {
	op, x, gradient := o.op.(ir.SoftMax), o.in[0], o.in[len(o.in)-1]
	eachIndex(x.shape, func(i []int) {
		this, g := *x.at(i...), *gradient.at(i...)
		var exps, gradients, products float64
		for k := range x.shape[1] {
			other, otherGradient := *x.at(i[0], k, i[2]), *gradient.at(i[0], k, i[2])
			exps += math.Exp(other - this)
			gradients += otherGradient
			products += other * otherGradient
		}
		if op.Gradient {
			*o.out[0].at(i...) = choose(op.Log, g-math.Exp(this)*gradients, (g-products)*this)
		} else {
			*o.out[0].at(i...) = choose(op.Log, -math.Log(exps), 1/exps)
		}
	})
	return nil
}

func (o operands) moments() error {
	x, means, variances := o.in[0], o.out[0].elements, o.out[1].elements
	n := float64(x.shape[1])
	eachIndex(x.shape, func(i []int) { means[i[0]] += *x.at(i...) / n })
	eachIndex(x.shape, func(i []int) { variances[i[0]] += math.Pow(*x.at(i...)-means[i[0]], 2) / n })
	return nil
}

func (o operands) check() error {
	op := o.op.(ir.Check)
	for _, x := range o.in[0].elements {
		switch {
		case op.NaN && math.IsNaN(x):
			return backend.ErrNaN
		case op.Inf && math.IsInf(x, 0):
			return backend.ErrInf
		}
	}
	return nil
}

// uniforms returns a stream of numbers from 0 to 1. It takes its bits from SplitMix64, as every back end must, so that one key gives the same numbers on all.
func uniforms(key float64, stream uint64) func(position int) float64 {
	const step = 0x9e3779b97f4a7c15
	mix := func(z uint64) uint64 {
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		return z ^ z>>31
	}
	state := mix(mix(uint64(int64(key))) ^ mix(stream+step))
	return func(i int) float64 { return float64(mix(state+uint64(i)*step)>>11) / (1 << 53) }
}

func (o operands) random() error {
	op, out := o.op.(ir.Random), o.out[0].elements
	uniform := uniforms(o.in[0].elements[0], op.Stream)
	for i := range out {
		switch op.Distribution {
		case ir.Uniform:
			out[i] = op.A + (op.B-op.A)*uniform(i)
		case ir.Normal:
			out[i] = op.A + op.B*math.Sqrt(-2*math.Log(1-uniform(2*i)))*math.Cos(2*math.Pi*uniform(2*i+1))
		case ir.Binomial:
			out[i] = binomial(op.A, op.B, uniform(i))
		default:
			return missingRow(op.Distribution, "of distributions", "reference.go")
		}
	}
	return nil
}

// binomial inverts the distribution at u, taking the outcomes in the order mode, mode+1, mode-1, mode+2 and so on.
func binomial(trials, p, u float64) float64 {
	mode := math.Floor((trials + 1) * p)
	for turn := 0.0; turn <= 2*trials; turn++ {
		k := mode + choose(math.Mod(turn, 2) == 1, (turn+1)/2, -turn/2)
		if k < 0 || k > trials {
			continue
		}
		u -= math.Gamma(trials+1) / math.Gamma(k+1) / math.Gamma(trials-k+1) * math.Pow(p, k) * math.Pow(1-p, trials-k)
		if u < 0 {
			return k
		}
	}
	return mode
}
