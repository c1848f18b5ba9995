package host

import (
	"slices"
	"sync"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/ir"
	"github.com/tensortidy/tensortidy/internal/kernel"
)

// block is how many elements an expression takes at a time. Its terms then stay
// in the first-level cache, and a kernel's call is a small part of its time.
const block = 1024

// evaluator computes an expression a block at a time.
type evaluator[T kernel.Float] struct {
	terms     []term[T]
	results   []ir.Ref
	registers int // blocks of scratch
	size      int // of the instruction's views
}

type term[T kernel.Float] struct {
	ir.Term
	uniform  bool        // it is one number throughout, which is computed once
	register int         // where its block goes, or -1 if it needs none
	source   *ir.View    // of an input
	path     kernel.Path // of an input that is not dense
	target   *ir.View    // a dense output that it is computed straight into
}

// newEvaluator compiles e. Where it is safe, it computes result i straight into outs[i].
func newEvaluator[T kernel.Float](e ir.Expr, ins, outs []ir.View, size int) evaluator[T] {
	v := evaluator[T]{terms: make([]term[T], len(e.Terms)), results: e.Results, size: size}
	lastUse := make([]int, len(e.Terms))
	for i, t := range e.Terms {
		this := &v.terms[i]
		*this = term[T]{Term: t, uniform: true, register: -1}
		if t.Func == ir.Input {
			this.source = &ins[t.Args[0]]
			this.uniform = this.source.Uniform()
		}
		for _, operand := range t.Operands() {
			this.uniform = this.uniform && v.terms[operand].uniform
			lastUse[operand] = i
		}
	}
	for _, r := range e.Results {
		lastUse[r] = len(e.Terms)
	}
	// An output may be an input, so it is written only once they have all been read.
	lastRead := 0
	for i, t := range v.terms {
		if t.source != nil && !t.uniform {
			lastRead = max(lastRead, lastUse[i], i)
		}
	}
	for i := range outs {
		if t := &v.terms[e.Results[i]]; int(e.Results[i]) >= lastRead && outs[i].Dense() && !t.uniform && t.source == nil && t.target == nil {
			t.target = &outs[i]
		}
	}
	v.allocate(lastUse)
	return v
}

// allocate gives a register to each term that needs one, until its last use.
func (v *evaluator[T]) allocate(lastUse []int) {
	var free []int
	for i := range v.terms {
		t := &v.terms[i]
		operands := t.Operands()
		for j, operand := range operands {
			if r := v.terms[operand].register; r >= 0 && lastUse[operand] == i && !slices.Contains(operands[:j], operand) {
				free = append(free, r)
			}
		}
		// An input that is a result is copied, since another result may overwrite it.
		isRead := t.source != nil && t.source.Dense() && (lastUse[i] < len(v.terms) || len(v.results) == 1)
		if t.uniform || t.target != nil || isRead {
			continue
		}
		if t.source != nil {
			t.path = kernel.PathOf(*t.source)
		}
		if len(free) == 0 {
			free = append(free, v.registers)
			v.registers++
		}
		t.register, free = free[len(free)-1], free[:len(free)-1]
	}
}

// frame is the scratch of one evaluation. It is a few blocks, and is no buffer.
type frame[T kernel.Float] struct {
	values  [][]T // of each term, for the present block; one element if it is uniform
	numbers []T   // the registers, and then a place for each term
}

var frames32, frames64 sync.Pool

func framePool[T kernel.Float]() *sync.Pool {
	if _, ok := any(T(0)).(float32); ok {
		return &frames32
	}
	return &frames64
}

// begin returns a frame that holds the uniform terms. The caller ends it.
func (v *evaluator[T]) begin(memory []backend.Memory) *frame[T] {
	f, _ := framePool[T]().Get().(*frame[T])
	if f == nil {
		f = new(frame[T])
	}
	f.values = slices.Grow(f.values[:0], len(v.terms))[:len(v.terms)]
	f.numbers = slices.Grow(f.numbers[:0], v.registers*block+len(v.terms))[:v.registers*block+len(v.terms)]
	for i := range v.terms {
		t := &v.terms[i]
		if !t.uniform {
			continue
		}
		one := f.numbers[v.registers*block+i:][:1]
		switch t.Func {
		case ir.Input:
			one[0] = elements[T](memory, t.source)[t.source.Offset]
		case ir.Constant:
			one[0] = T(t.Number)
		default:
			f.apply(&t.Term, one)
		}
		f.values[i] = one
	}
	return f
}

func (f *frame[T]) end() {
	clear(f.values)
	framePool[T]().Put(f)
}

// evaluate computes the n elements from a position on.
func (v *evaluator[T]) evaluate(f *frame[T], memory []backend.Memory, position, n int) {
	for i := range v.terms {
		t := &v.terms[i]
		switch {
		case t.uniform:
			continue
		case t.register >= 0:
			f.values[i] = f.numbers[t.register*block:][:n]
		case t.target != nil:
			f.values[i] = elements[T](memory, t.target)[t.target.Offset+position:][:n]
		default:
			f.values[i] = elements[T](memory, t.source)[t.source.Offset+position:][:n]
			continue
		}
		if t.source != nil {
			kernel.Load(f.values[i], elements[T](memory, t.source), &t.path, position)
		} else {
			f.apply(&t.Term, f.values[i])
		}
	}
}

func (f *frame[T]) apply(t *ir.Term, dst []T) {
	switch a := f.values[t.Args[0]]; t.Func.Arity() {
	case 1:
		kernel.Unary(t.Func, dst, a)
	case 2:
		kernel.Binary(t.Func, dst, a, f.values[t.Args[1]])
	default:
		kernel.MulAdd(dst, a, f.values[t.Args[1]], f.values[t.Args[2]])
	}
}

// spare adds a register that no term uses, and returns its number.
func (v *evaluator[T]) spare() int {
	v.registers++
	return v.registers - 1
}

// result returns the n elements of result i. If that is uniform, it spreads it over a spare register.
func (v *evaluator[T]) result(f *frame[T], i, n, spare int) []T {
	values := f.values[v.results[i]]
	if len(values) == n {
		return values
	}
	spread := f.numbers[spare*block:][:n]
	kernel.Fill(spread, values[0])
	return spread
}
