package gpu

import (
	"maps"
	"slices"

	"github.com/tensortidy/tensortidy/internal/compile/ir"
)

// sample is a small program for the self-check. Every temporary is a result.
type sample struct {
	ir.Program
	float ir.Type
}

// kernelSamples has each use only one kernel that those before it have not, so that a failure names the right one.
var kernelSamples = []func(*sample){
	(*sample).functions, (*sample).watch, (*sample).folds, (*sample).moves, (*sample).gather, (*sample).scatter, (*sample).products,
	(*sample).draws, (*sample).unfold, (*sample).refold, (*sample).pools, (*sample).unpools,
}

const sampleRows = 7

func (s *sample) input(t ir.Type, shape ...int) ir.View {
	v := s.Temp(t, shape)
	s.Values[v.Value].External = true
	return v
}

func (s *sample) floats(shape ...int) ir.View { return s.input(s.float, shape...) }

func (s *sample) result(t ir.Type, shape ...int) ir.View {
	v := s.Temp(t, shape)
	s.Results = append(s.Results, v.Value)
	return v
}

// one adds an instruction with one result, of floats.
func (s *sample) one(op ir.Op, shape []int, in ...ir.View) ir.View {
	out := s.result(s.float, shape...)
	s.Instrs = append(s.Instrs, s.NewInstr(op, []ir.View{out}, in...))
	return out
}

// functions goes past one block, through every way to an operand, and past the slots that are registers.
func (s *sample) functions() {
	shape := []int{35, 31}
	in := []ir.View{s.floats(shape...), s.floats(31, 35).Permute([]int{1, 0}), s.floats().Broadcast(shape)}
	all := slices.Sorted(maps.Keys(ops))
	var truths ir.View
	for some := range slices.Chunk(all, 8) {
		var e ir.Expr
		x, y := e.Input(0), e.Apply(ir.Div, e.Input(1), e.Apply(ir.Add, e.Input(2), e.Constant(0.5)))
		truths, e.Results = s.result(ir.Bool, shape...), []ir.Ref{e.Apply(ir.Lt, x, y)}
		out := []ir.View{truths}
		for _, f := range some {
			e.Results, out = append(e.Results, e.Apply(f, []ir.Ref{x, y}[:f.Arity()]...)), append(out, s.result(s.float, shape...))
		}
		s.Instrs = append(s.Instrs, s.NewInstr(ir.Map{Expr: e}, out, in...))
	}
	s.one(ir.Map{Expr: exprOf(itself, 1)}, shape, truths)
}

func (s *sample) watch() {
	x := s.floats(5)
	bad := s.one(ir.Map{Expr: exprOf(func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Div, in[0], e.Constant(0)) }, 1)}, x.Shape, x)
	s.Instrs = append(s.Instrs, s.NewInstr(ir.Check{NaN: true, Inf: true}, nil, bad))
}

func (s *sample) folds() {
	x := s.floats(70, 3, 11)
	for fold, kept := range [][]int{ir.Sum: {1, 3, 1}, ir.SumFromZero: {70, 3, 1}, ir.MaxFirst: {1, 3, 11}, ir.MaxLast: {1, 1, 1}, ir.MinFirst: {70, 1, 11}} {
		s.one(ir.Reduce{Expr: exprOf(itself, 1), Fold: ir.Fold(fold)}, kept, x)
	}
}

func (s *sample) moves() {
	x := s.floats(9, 40, 3)
	s.one(ir.Copy{}, []int{3, 9, 40}, x.Permute([]int{2, 0, 1}))
	s.one(ir.Convert{}, []int{5}, s.input(ir.Int64, 5))
	s.Instrs = append(s.Instrs, s.NewInstr(ir.Convert{}, []ir.View{s.result(ir.Int32, x.Shape...)}, x))
}

func (s *sample) gather() {
	s.one(ir.Gather{}, []int{2, 9, 17}, s.floats(2, sampleRows, 17), s.input(ir.Int64, 9))
}

func (s *sample) scatter() {
	s.one(ir.Scatter{}, []int{2, sampleRows, 21}, s.floats(2, 9, 21), s.input(ir.Int64, 9))
}

func (s *sample) products() {
	for i, size := range [][4]int{{1, 70, 5, 67}, {2, 3, 66, 9}, {1, 6, 7, 40}, {3, 5, 4, 3}, {1, 9, 1, 8}} {
		batch, m, n, k := size[0], size[1], size[2], size[3]
		op := ir.Product{TransA: i&1 != 0, TransB: i&2 != 0}
		a, b := s.floats(batch, m, k), s.floats(batch, k, n)
		if op.TransA {
			a = ir.Whole(a.Value, []int{batch, k, m}).Permute(swapped)
		}
		if op.TransB {
			b = ir.Whole(b.Value, []int{batch, n, k}).Permute(swapped)
		}
		s.one(op, []int{batch, m, n}, a, b)
	}
}

func (s *sample) layer() {
	z := s.one(ir.Product{}, []int{1, 9, 8}, s.floats(1, 9, 7), s.floats(1, 7, 8))
	s.one(ir.Map{Expr: exprOf(func(e *ir.Expr, in ...ir.Ref) ir.Ref { return e.Apply(ir.Sqrt, in[0]) }, 1)}, z.Shape, z)
}

func (s *sample) draws() {
	key := s.input(ir.Int64)
	for _, op := range []ir.Random{{A: -1, B: 2}, {Distribution: ir.Normal, A: 1, B: 2, Stream: 1}, {Distribution: ir.Binomial, A: 20, B: 0.3, Stream: 2}} {
		s.one(op, []int{300}, key)
	}
}

var (
	sampleWindow                             = ir.Window{Size: [2]int{3, 2}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 1}, Pad: [2]int{1, 0}, Places: [2]int{4, 7}}
	sampleImages, sampleColumns, samplePools = []int{2, 3, 7, 8}, []int{2, 4, 7, 18}, []int{2, 3, 4, 7}
)

func (s *sample) unfold() {
	s.one(ir.Unfold{Window: sampleWindow}, sampleColumns, s.floats(sampleImages...))
}

func (s *sample) refold() {
	s.one(ir.Refold{Window: sampleWindow}, sampleImages, s.floats(sampleColumns...))
}

func (s *sample) pools() {
	x := s.floats(sampleImages...)
	s.one(ir.MeanPool{Window: sampleWindow}, samplePools, x)
	out := []ir.View{s.result(s.float, samplePools...), s.result(ir.Int32, samplePools...)}
	s.Instrs = append(s.Instrs, s.NewInstr(ir.MaxPool{Window: sampleWindow}, out, x))
}

func (s *sample) unpools() {
	s.pools()
	winners, grad := s.Instrs[len(s.Instrs)-1].Out[1], s.floats(samplePools...)
	s.one(ir.Unpool{Window: sampleWindow}, sampleImages, grad, winners)
	s.one(ir.MeanUnpool{Window: sampleWindow}, sampleImages, grad)
}
