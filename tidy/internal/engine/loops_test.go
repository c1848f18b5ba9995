package engine_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"

	"gorgonia.org/tensor"
)

// This file gives each operation of package tensor twice: as a call, and as plain loops.

// array is a tensor as the loops see it, with its elements in row-major order.
type array struct {
	shape []int
	data  []float64
}

func sizeOf(shape []int) int {
	n := 1
	for _, length := range shape {
		n *= length
	}
	return n
}

// tabulate calls f with each index in turn. f may change the index if it changes it back.
func tabulate(shape []int, f func(index []int) float64) array {
	a, index := array{shape, make([]float64, sizeOf(shape))}, make([]int, len(shape))
	for i := range a.data {
		a.data[i] = f(index)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			if index[axis]++; index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
	return a
}

func (a array) at(index ...int) float64 {
	position := 0
	for axis, k := range index {
		position = position*a.shape[axis] + k
	}
	return a.data[position]
}

// lines returns every line of elements along an axis, in the order of the other axes.
func (a array) lines(axis int) (lines [][]float64) {
	length, inner := a.shape[axis], sizeOf(a.shape[axis+1:])
	for i := range len(a.data) / length {
		line := make([]float64, length)
		for k := range line {
			line[k] = a.data[(i/inner*length+k)*inner+i%inner]
		}
		lines = append(lines, line)
	}
	return lines
}

// alongAxis replaces each line along an axis by f of it, and of the same line of the other arrays.
func alongAxis(axis int, in []array, f func(lines ...[]float64) []float64) array {
	var all [][][]float64
	for _, a := range in {
		all = append(all, a.lines(axis))
	}
	var out array
	inner, count := sizeOf(in[0].shape[axis+1:]), len(all[0])
	for i := range count {
		var lines [][]float64
		for _, of := range all {
			lines = append(lines, of[i])
		}
		line := f(lines...)
		if i == 0 {
			out = array{at(in[0].shape, axis, len(line)), make([]float64, count*len(line))}
		}
		for k, x := range line {
			out.data[(i/inner*len(line)+k)*inner+i%inner] = x
		}
	}
	return out
}

func sum(xs []float64) (total float64) {
	for _, x := range xs {
		total += x
	}
	return total
}

func mapped(xs []float64, f func(i int, x float64) float64) []float64 {
	ys := make([]float64, len(xs))
	for i, x := range xs {
		ys[i] = f(i, x)
	}
	return ys
}

// accepts says how an operation is given a target.
type accepts int

const (
	noTarget accepts = iota
	anyOptions
	onlyReuse
	onlyIncr
)

// problem is an operation with its shapes and parameters chosen.
type problem struct {
	shapes [][]int // of the tensor operands
	run    func(ts []*tensor.Dense, to target) (tensor.Tensor, error)
	want   func(in []array) array
	// inPlace is the operand that UseUnsafe overwrites if it has the result's shape, or -1.
	inPlace int
	// mayAlias is set if the result may be the operand.
	mayAlias bool
}

// target is how a call is told where its result goes.
type target struct {
	opts   []tensor.FuncOpt
	tensor *tensor.Dense
}

// operation makes problems on tensors of a shape, or nil if it takes no such tensor.
type operation struct {
	name     string
	accepts  accepts
	floats   bool // it takes no integers
	compares bool
	adds     bool         // to the target of WithReuse too
	gives    tensor.Dtype // if not the operands' type
	problem  func(r *rand.Rand, dt tensor.Dtype, shape []int) *problem
}

func number(dt tensor.Dtype, x float64) any { return reflect.ValueOf(x).Convert(dt.Type).Interface() }

func isFloat(dt tensor.Dtype) bool { return dt == tensor.Float32 || dt == tensor.Float64 }

// rounded returns x as a tensor of the type holds it.
func rounded(dt tensor.Dtype, x float64) float64 {
	switch dt {
	case tensor.Float32:
		return float64(float32(x))
	case tensor.Float64:
		return x
	}
	return math.Trunc(x)
}

// someValue is never zero, and often ties with another. No float is a round number, or a multiple of another.
func someValue(r *rand.Rand, dt tensor.Dtype) float64 {
	if isFloat(dt) {
		return rounded(dt, []float64{-1.1317, -0.7103, -0.3797, 0.3119, 0.6733, 1.0903, 1.4831, 1.8341, 2.2273, 2.5903}[r.IntN(10)])
	}
	return []float64{-3, -2, -1, 1, 2, 3, 4, 5, 6, 7}[r.IntN(10)]
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

type binaryCall = func(a, b any, opts ...tensor.FuncOpt) (tensor.Tensor, error)

// inEveryForm gives an operation on two tensors, and with a number or a scalar tensor on either side.
func inEveryForm(base operation, call binaryCall, f func(x, y float64) float64) (all []operation) {
	for _, form := range []string{"tensor, tensor", "tensor, number", "number, tensor", "tensor, scalar", "scalar, tensor"} {
		op := base
		op.name += "(" + form + ")"
		op.problem = func(r *rand.Rand, dt tensor.Dtype, shape []int) *problem {
			s := someValue(r, dt)
			p := &problem{shapes: [][]int{shape}}
			switch form {
			case "tensor, tensor":
				p.shapes = [][]int{shape, shape}
			case "tensor, scalar":
				p.shapes = [][]int{shape, {}}
			case "scalar, tensor":
				p.shapes, p.inPlace = [][]int{{}, shape}, min(len(shape), 1)
			}
			p.run = func(ts []*tensor.Dense, to target) (tensor.Tensor, error) {
				operands := []any{ts[0], ts[len(ts)-1]}
				if len(ts) == 1 {
					operands[int(truth(form == "tensor, number"))] = number(dt, s)
				}
				if base.accepts == onlyIncr {
					return call(operands[0], operands[1], tensor.WithIncr(to.tensor))
				}
				return call(operands[0], operands[1], to.opts...)
			}
			p.want = func(in []array) array {
				operands := [][]float64{in[0].data, in[len(in)-1].data}
				if len(in) == 1 {
					operands[int(truth(form == "tensor, number"))] = []float64{s}
				}
				xs, ys := operands[0], operands[1]
				return array{shape, mapped(make([]float64, sizeOf(shape)), func(i int, _ float64) float64 {
					return rounded(dt, f(xs[i%len(xs)], ys[i%len(ys)]))
				})}
			}
			return p
		}
		if base.accepts != onlyIncr || form != "number, tensor" {
			all = append(all, op)
		}
	}
	return all
}

func binaryOperations() []operation {
	arithmetic := func(name string) operation { return operation{name: name, accepts: anyOptions, floats: name == "Pow"} }
	comparison := func(name string) operation { return operation{name: name, accepts: anyOptions, compares: true} }
	fma := func(a, x any, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return tensor.FMA(a.(tensor.Tensor), x, tensor.ParseFuncOpts(opts...).Incr())
	}
	return slices.Concat(
		inEveryForm(arithmetic("Add"), tensor.Add, func(x, y float64) float64 { return x + y }),
		inEveryForm(arithmetic("Sub"), tensor.Sub, func(x, y float64) float64 { return x - y }),
		inEveryForm(arithmetic("Mul"), tensor.Mul, func(x, y float64) float64 { return x * y }),
		inEveryForm(arithmetic("Div"), tensor.Div, func(x, y float64) float64 { return x / y }),
		inEveryForm(arithmetic("Pow"), tensor.Pow, math.Pow),
		inEveryForm(arithmetic("Mod"), tensor.Mod, math.Mod),
		inEveryForm(arithmetic("MinBetween"), tensor.MinBetween, math.Min),
		inEveryForm(arithmetic("MaxBetween"), tensor.MaxBetween, math.Max),
		inEveryForm(comparison("Gt"), tensor.Gt, func(x, y float64) float64 { return truth(x > y) }),
		inEveryForm(comparison("Gte"), tensor.Gte, func(x, y float64) float64 { return truth(x >= y) }),
		inEveryForm(comparison("Lt"), tensor.Lt, func(x, y float64) float64 { return truth(x < y) }),
		inEveryForm(comparison("Lte"), tensor.Lte, func(x, y float64) float64 { return truth(x <= y) }),
		inEveryForm(comparison("ElEq"), tensor.ElEq, func(x, y float64) float64 { return truth(x == y) }),
		inEveryForm(comparison("ElNe"), tensor.ElNe, func(x, y float64) float64 { return truth(x != y) }),
		inEveryForm(operation{name: "FMA", accepts: onlyIncr}, fma, func(x, y float64) float64 { return x * y }),
	)
}

type unaryCall = func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error)

// function is a function of one number.
type function struct {
	name   string
	floats bool
	call   unaryCall
	want   func(float64) float64
}

var functions = []function{
	{"Neg", false, tensor.Neg, func(x float64) float64 { return -x }},
	{"Inv", false, tensor.Inv, func(x float64) float64 { return 1 / x }},
	{"Square", false, tensor.Square, func(x float64) float64 { return x * x }},
	{"Cube", false, tensor.Cube, func(x float64) float64 { return x * x * x }},
	{"Abs", false, tensor.Abs, math.Abs},
	{"Sign", false, tensor.Sign, func(x float64) float64 { return truth(x > 0) - truth(x < 0) }},
	{"Exp", true, tensor.Exp, math.Exp},
	{"Tanh", true, tensor.Tanh, math.Tanh},
	{"Log", true, tensor.Log, math.Log},
	{"Log2", true, tensor.Log2, math.Log2},
	{"Log10", true, tensor.Log10, math.Log10},
	{"Sqrt", true, tensor.Sqrt, math.Sqrt},
	{"Cbrt", true, tensor.Cbrt, math.Cbrt},
	{"InvSqrt", true, tensor.InvSqrt, func(x float64) float64 { return 1 / math.Sqrt(x) }},
	{"Clamp", false, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return tensor.Clamp(a, number(a.Dtype(), -1), number(a.Dtype(), 2), opts...)
	}, func(x float64) float64 { return min(max(x, -1), 2) }},
	{"Apply", false, func(a tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error) {
		return a.Apply(map[tensor.Dtype]any{
			tensor.Float32: fromTen[float32], tensor.Float64: fromTen[float64], tensor.Int: fromTen[int], tensor.Int16: fromTen[int16],
		}[a.Dtype()], opts...)
	}, fromTen[float64]},
}

func fromTen[T float32 | float64 | int | int16](x T) T { return 10 - x }

func unaryOperations() (all []operation) {
	for _, f := range functions {
		all = append(all, operation{name: f.name, accepts: anyOptions, floats: f.floats, problem: func(_ *rand.Rand, dt tensor.Dtype, shape []int) *problem {
			return &problem{
				shapes: [][]int{shape},
				run:    func(ts []*tensor.Dense, to target) (tensor.Tensor, error) { return f.call(ts[0], to.opts...) },
				want: func(in []array) array {
					return array{shape, mapped(in[0].data, func(_ int, x float64) float64 { return rounded(dt, f.want(x)) })}
				},
			}
		}})
	}
	return all
}

// onAnAxis completes an operation that takes an axis of its first operand.
func onAnAxis(op operation, build func(r *rand.Rand, dt tensor.Dtype, shape []int, axis int) *problem) operation {
	op.problem = func(r *rand.Rand, dt tensor.Dtype, shape []int) *problem {
		if len(shape) == 0 {
			return nil
		}
		return build(r, dt, shape, r.IntN(len(shape)))
	}
	return op
}

func softMaxes() (all []operation) {
	exp := func(_ int, x float64) float64 { return math.Exp(x) }
	for _, c := range []struct {
		name     string
		forward  func(x tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error)
		backward func(y, grad tensor.Tensor, axis int, opts ...tensor.FuncOpt) (tensor.Tensor, error)
		line     func(lines ...[]float64) []float64
	}{
		{"SoftMax", tensor.SoftMax, nil, func(l ...[]float64) []float64 {
			total := sum(mapped(l[0], exp))
			return mapped(l[0], func(_ int, x float64) float64 { return math.Exp(x) / total })
		}},
		{"LogSoftMax", tensor.LogSoftMax, nil, func(l ...[]float64) []float64 {
			total := sum(mapped(l[0], exp))
			return mapped(l[0], func(_ int, x float64) float64 { return x - math.Log(total) })
		}},
		{"SoftMaxB", nil, tensor.SoftMaxB, func(l ...[]float64) []float64 {
			total := sum(mapped(l[0], func(i int, y float64) float64 { return y * l[1][i] }))
			return mapped(l[0], func(i int, y float64) float64 { return y * (l[1][i] - total) })
		}},
		{"LogSoftMaxB", nil, tensor.LogSoftMaxB, func(l ...[]float64) []float64 {
			total := sum(l[1])
			return mapped(l[0], func(i int, y float64) float64 { return l[1][i] - math.Exp(y)*total })
		}},
	} {
		all = append(all, onAnAxis(operation{name: c.name, accepts: anyOptions, floats: true}, func(_ *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
			return &problem{
				shapes: slices.Repeat([][]int{shape}, 1+int(truth(c.forward == nil))),
				run: func(ts []*tensor.Dense, to target) (tensor.Tensor, error) {
					if c.forward != nil {
						return c.forward(ts[0], axis, to.opts...)
					}
					return c.backward(ts[0], ts[1], axis, to.opts...)
				},
				want: func(in []array) array { return alongAxis(axis, in, c.line) },
			}
		}))
	}
	return all
}

// contracted sums over the last axis of a, and the last but one of b or its only one.
func contracted(a, b array) array {
	last, along := len(a.shape)-1, max(len(b.shape)-2, 0)
	out, columns := array{shape: slices.Concat(a.shape[:last], b.shape[:along], b.shape[along+1:])}, b.lines(along)
	for _, row := range a.lines(last) {
		for _, column := range columns {
			var total float64
			for k, x := range row {
				total += x * column[k]
			}
			out.data = append(out.data, total)
		}
	}
	return out
}

func scalarOf(x any, err error) (tensor.Tensor, error) {
	if err != nil {
		return nil, err
	}
	return goValue{tensor.New(tensor.FromScalar(x))}, nil
}

// goValue stands for a result that is a Go number.
type goValue struct{ *tensor.Dense }

func products() []operation {
	// second returns the shape of the second operand, or nil if there is no product with a first of that shape.
	product := func(name string, accepts accepts, second func(r *rand.Rand, shape []int) []int, call func(a, b tensor.Tensor, opts ...tensor.FuncOpt) (tensor.Tensor, error), want func(a, b array) array) operation {
		return operation{name: name, accepts: accepts, floats: true, problem: func(r *rand.Rand, _ tensor.Dtype, shape []int) *problem {
			other := second(r, shape)
			if other == nil {
				return nil
			}
			return &problem{
				shapes: [][]int{shape, other}, inPlace: -1,
				run:  func(ts []*tensor.Dense, to target) (tensor.Tensor, error) { return call(ts[0], ts[1], to.opts...) },
				want: func(in []array) array { return want(in[0], in[1]) },
			}
		}}
	}
	// ofAxes gives a first operand of so many axes a second whose lengths are those listed, with 0 for its last.
	ofAxes := func(axes int, choices ...[]int) func(*rand.Rand, []int) []int {
		return func(r *rand.Rand, shape []int) []int {
			if len(shape) != axes {
				return nil
			}
			other := slices.Clone(choices[r.IntN(len(choices))])
			for i := range other {
				other[i] = cmp.Or(other[i], shape[axes-1])
			}
			return other
		}
	}
	dotShape := func(r *rand.Rand, shape []int) []int {
		if len(shape) == 0 {
			return [][]int{{}, {1}, {4}, {2, 3}}[r.IntN(4)]
		}
		k := shape[len(shape)-1]
		if tensor.Shape(shape).IsVector() && len(shape) == 2 { // Dot takes a row or a column for a vector
			return []int{}
		}
		if k == 1 {
			return [][]int{{}, {1}, {2, 1, 3}}[r.IntN(3)]
		}
		return [][]int{{}, {k}, {k, k}, {k, 2}, {2, k, 3}}[r.IntN(5)]
	}
	dot := func(a, b array) array {
		if len(b.shape) == 0 {
			a, b = b, a
		}
		if len(a.shape) == 0 {
			return array{b.shape, mapped(b.data, func(_ int, x float64) float64 { return a.data[0] * x })}
		}
		return contracted(a, b)
	}
	return []operation{
		product("MatMul", anyOptions, ofAxes(2, []int{0, 0}, []int{0, 0}, []int{0, 1}, []int{0, 4}), tensor.MatMul, contracted),
		product("MatVecMul", anyOptions, ofAxes(2, []int{0}), tensor.MatVecMul, contracted),
		product("Outer", anyOptions, ofAxes(1, []int{0}, []int{1}, []int{3}), tensor.Outer, func(a, b array) array {
			return tabulate(slices.Concat(a.shape, b.shape), func(i []int) float64 { return a.data[i[0]] * b.data[i[1]] })
		}),
		product("Dot", anyOptions, dotShape, tensor.Dot, dot),
		product("Inner", noTarget, ofAxes(1, []int{0}), func(a, b tensor.Tensor, _ ...tensor.FuncOpt) (tensor.Tensor, error) {
			return scalarOf(tensor.Inner(a, b))
		}, contracted),
		product("Contract", noTarget, ofAxes(3, []int{0, 3}, []int{2, 0, 3}), func(a, b tensor.Tensor, _ ...tensor.FuncOpt) (tensor.Tensor, error) {
			return tensor.Contract(a, b, []int{2}, []int{b.Dims() - 2})
		}, contracted),
	}
}

func selections() []operation {
	// Half of the time the result has the operand's shape, so that it can overwrite it.
	someIndices := func(r *rand.Rand, length int) []int {
		indices := make([]int, []int{length, 1 + r.IntN(4)}[r.IntN(2)])
		for i := range indices {
			indices[i] = r.IntN(length)
		}
		return indices
	}
	asTensor := func(indices []int) tensor.Tensor {
		return tensor.New(tensor.WithShape(len(indices)), tensor.WithBacking(slices.Clone(indices)))
	}
	repeat := func(r *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
		flat, counts := r.IntN(5) == 0, []int{1 + r.IntN(3)}
		if !flat && r.IntN(2) == 0 {
			for len(counts) < shape[axis] {
				counts = append(counts, r.IntN(3))
			}
		}
		return &problem{
			shapes: [][]int{shape},
			run: func(ts []*tensor.Dense, to target) (tensor.Tensor, error) {
				along := []int{axis, tensor.AllAxes}[int(truth(flat))]
				if to.tensor != nil {
					return tensor.RepeatReuse(ts[0], to.tensor, along, counts...)
				}
				return tensor.Repeat(ts[0], along, counts...)
			},
			want: func(in []array) array {
				along := axis
				if flat {
					in, along = []array{{[]int{len(in[0].data)}, in[0].data}}, 0
				}
				return alongAxis(along, in, func(l ...[]float64) (line []float64) {
					for i, x := range l[0] {
						line = append(line, slices.Repeat([]float64{x}, counts[i%len(counts)])...)
					}
					return line
				})
			},
		}
	}
	joined := slices.Concat[[]float64]
	return []operation{
		onAnAxis(operation{name: "ByIndices", accepts: anyOptions}, func(r *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
			indices := someIndices(r, shape[axis])
			return &problem{
				shapes: [][]int{shape},
				run: func(ts []*tensor.Dense, to target) (tensor.Tensor, error) {
					return tensor.ByIndices(ts[0], asTensor(indices), axis, to.opts...)
				},
				want: func(in []array) array {
					return alongAxis(axis, in, func(l ...[]float64) []float64 {
						return mapped(make([]float64, len(indices)), func(i int, _ float64) float64 { return l[0][indices[i]] })
					})
				},
			}
		}),
		onAnAxis(operation{name: "ByIndicesB", accepts: anyOptions, adds: true}, func(r *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
			indices := someIndices(r, shape[axis])
			return &problem{
				shapes: [][]int{shape, at(shape, axis, len(indices))}, inPlace: -1,
				run: func(ts []*tensor.Dense, to target) (tensor.Tensor, error) {
					return tensor.ByIndicesB(ts[0], ts[1], asTensor(indices), axis, to.opts...)
				},
				want: func(in []array) array {
					return alongAxis(axis, in, func(l ...[]float64) []float64 {
						line := make([]float64, len(l[0]))
						for i, g := range l[1] {
							line[indices[i]] += g
						}
						return line
					})
				},
			}
		}),
		onAnAxis(operation{name: "Repeat"}, repeat),
		onAnAxis(operation{name: "RepeatReuse", accepts: onlyReuse}, repeat),
		onAnAxis(operation{name: "Concat"}, func(r *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
			return &problem{
				shapes: [][]int{shape, at(shape, axis, []int{1, 2, shape[axis]}[r.IntN(3)])},
				run:    func(ts []*tensor.Dense, _ target) (tensor.Tensor, error) { return tensor.Concat(axis, ts[0], ts[1]) },
				want:   func(in []array) array { return alongAxis(axis, in, joined) },
			}
		}),
		{name: "Stack", problem: func(r *rand.Rand, _ tensor.Dtype, shape []int) *problem {
			axis := r.IntN(len(shape) + 1)
			return &problem{
				shapes: [][]int{shape, shape},
				run:    func(ts []*tensor.Dense, _ target) (tensor.Tensor, error) { return tensor.Stack(axis, ts[0], ts[1]) },
				want: func(in []array) array {
					longer := slices.Insert(slices.Clone(shape), axis, 1)
					return alongAxis(axis, []array{{longer, in[0].data}, {longer, in[1].data}}, joined)
				},
			}
		}},
	}
}

func reduced(a array, axis int, fold func([]float64) float64) array {
	out := array{shape: slices.Delete(slices.Clone(a.shape), axis, axis+1)}
	for _, line := range a.lines(axis) {
		out.data = append(out.data, fold(line))
	}
	return out
}

func plus[T float32 | float64 | int | int16](x, y T) T { return x + y }

func reductions() (all []operation) {
	for _, c := range []struct {
		name string
		call func(d *tensor.Dense, along ...int) (*tensor.Dense, error)
		fold func([]float64) float64
	}{{"Sum", (*tensor.Dense).Sum, sum}, {"Max", (*tensor.Dense).Max, slices.Max[[]float64]}, {"Min", (*tensor.Dense).Min, slices.Min[[]float64]}} {
		all = append(all, operation{name: c.name, problem: func(r *rand.Rand, _ tensor.Dtype, shape []int) *problem {
			along := r.Perm(len(shape))[:r.IntN(len(shape)+1)]
			return &problem{
				shapes: [][]int{shape},
				run: func(ts []*tensor.Dense, _ target) (tensor.Tensor, error) {
					return c.call(ts[0], slices.Clone(along)...)
				},
				want: func(in []array) array {
					a := in[0]
					for axis := len(shape) - 1; axis >= 0; axis-- {
						if len(along) == 0 || slices.Contains(along, axis) {
							a = reduced(a, axis, c.fold)
						}
					}
					return a
				},
			}
		}})
	}
	oneAxis := func(op operation, run func(d *tensor.Dense, axis int, opts []tensor.FuncOpt) (tensor.Tensor, error), fold func([]float64) float64) operation {
		return onAnAxis(op, func(_ *rand.Rand, _ tensor.Dtype, shape []int, axis int) *problem {
			return &problem{
				shapes: [][]int{shape}, inPlace: -1,
				run:  func(ts []*tensor.Dense, to target) (tensor.Tensor, error) { return run(ts[0], axis, to.opts) },
				want: func(in []array) array { return reduced(in[0], axis, fold) },
			}
		})
	}
	return append(all,
		oneAxis(operation{name: "Argmax", gives: tensor.Int}, func(d *tensor.Dense, axis int, _ []tensor.FuncOpt) (tensor.Tensor, error) {
			return tensor.Argmax(d, axis)
		}, func(xs []float64) float64 { return float64(slices.Index(xs, slices.Max(xs))) }),
		oneAxis(operation{name: "Argmin", gives: tensor.Int}, func(d *tensor.Dense, axis int, _ []tensor.FuncOpt) (tensor.Tensor, error) {
			return tensor.Argmin(d, axis)
		}, func(xs []float64) float64 { return float64(slices.Index(xs, slices.Min(xs))) }),
		oneAxis(operation{name: "Reduce", accepts: anyOptions}, func(d *tensor.Dense, axis int, opts []tensor.FuncOpt) (tensor.Tensor, error) {
			add := map[tensor.Dtype]any{tensor.Float32: plus[float32], tensor.Float64: plus[float64], tensor.Int: plus[int], tensor.Int16: plus[int16]}
			return d.Engine().(tensor.Reducer).Reduce(add[d.Dtype()], d, axis, number(d.Dtype(), 0), opts...)
		}, sum),
		oneAxis(operation{name: "Norm along an axis", floats: true}, func(d *tensor.Dense, axis int, _ []tensor.FuncOpt) (tensor.Tensor, error) {
			return d.Norm(tensor.Norm(2), axis)
		}, length),
	)
}

func length(xs []float64) float64 {
	return math.Sqrt(sum(mapped(xs, func(_ int, x float64) float64 { return x * x })))
}

// wholeOperations take one tensor and no parameter.
func wholeOperations() []operation {
	whole := func(op operation, takes func(shape []int) bool, run func(d, to *tensor.Dense) (tensor.Tensor, error), want func(array) array) operation {
		op.problem = func(_ *rand.Rand, _ tensor.Dtype, shape []int) *problem {
			if !takes(shape) {
				return nil
			}
			return &problem{
				shapes: [][]int{shape}, mayAlias: op.name == "Materialize",
				run:  func(ts []*tensor.Dense, to target) (tensor.Tensor, error) { return run(ts[0], to.tensor) },
				want: func(in []array) array { return want(in[0]) },
			}
		}
		return op
	}
	all, matrix := func([]int) bool { return true }, func(shape []int) bool { return len(shape) == 2 }
	same := func(a array) array { return a }
	diagonal := func(a array) []float64 {
		return mapped(make([]float64, slices.Min(a.shape)), func(i int, _ float64) float64 { return a.at(i, i) })
	}
	return []operation{
		whole(operation{name: "Clone"}, all, func(d, _ *tensor.Dense) (tensor.Tensor, error) { return d.Clone().(tensor.Tensor), nil }, same),
		whole(operation{name: "Materialize"}, all, func(d, _ *tensor.Dense) (tensor.Tensor, error) { return d.Materialize(), nil }, same),
		whole(operation{name: "Copy", accepts: onlyReuse}, all, func(d, to *tensor.Dense) (tensor.Tensor, error) { return to, tensor.Copy(to, d) }, same),
		whole(operation{name: "Transpose"}, all, func(d, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Transpose(d) }, func(a array) array {
			return tabulate(backwards(a.shape), func(i []int) float64 { return a.at(backwards(i)...) })
		}),
		whole(operation{name: "Trace"}, matrix, func(d, _ *tensor.Dense) (tensor.Tensor, error) { return scalarOf(d.Trace()) }, func(a array) array {
			return array{nil, []float64{sum(diagonal(a))}}
		}),
		// Diag gives the diagonal, and then zeros, in the operand's shape.
		whole(operation{name: "Diag"}, matrix, func(d, _ *tensor.Dense) (tensor.Tensor, error) { return tensor.Diag(d) }, func(a array) array {
			return array{a.shape, append(diagonal(a), make([]float64, len(a.data))...)[:len(a.data)]}
		}),
		whole(operation{name: "Norm", floats: true}, func(shape []int) bool { return len(shape) > 0 }, func(d, _ *tensor.Dense) (tensor.Tensor, error) {
			return d.Norm(tensor.UnorderedNorm())
		}, func(a array) array { return array{nil, []float64{length(a.data)}} }),
		// The squares of the singular values add up to those of the elements.
		whole(operation{name: "SVD", floats: true}, func(shape []int) bool { return matrix(shape) && sizeOf(shape) < 100 }, func(d, _ *tensor.Dense) (tensor.Tensor, error) {
			s, _, _, err := d.SVD(false, false)
			if err != nil {
				return nil, err
			}
			defer dispose(s)
			return scalarOf(number(d.Dtype(), length(s.Float64s())), nil)
		}, func(a array) array { return array{nil, []float64{length(a.data)}} }),
	}
}

func backwards(ints []int) []int {
	ints = slices.Clone(ints)
	slices.Reverse(ints)
	return ints
}

func everyOperation() []operation {
	return slices.Concat(binaryOperations(), unaryOperations(), softMaxes(), products(), selections(), reductions(), wholeOperations())
}
