package host

import (
	"slices"
	"unsafe"

	"github.com/tensortidy/tensortidy/internal/backend"
	"github.com/tensortidy/tensortidy/internal/compile/ir"
	"github.com/tensortidy/tensortidy/internal/cpu/kernel"
)

// blockOf returns how many elements an expression takes at a time. Its terms then
// stay in the first-level cache, and a kernel's call is a small part of its time.
func blockOf[T kernel.Float]() int { return 8 << 10 / int(unsafe.Sizeof(T(0))) }

// evaluator computes an expression a block at a time. Its scratch is registers of a
// block each, and then a number for each term.
type evaluator[T kernel.Float] struct {
	terms     []term
	results   []ir.Ref
	fast      bool
	block     int
	registers int
	spare     int // a register that no term uses
	cycles    int // for 16 elements, roughly
}

type term struct {
	ir.Term
	uniform  bool         // it is one number throughout, which is computed once
	isBool   bool         // of an input
	register int32        // where its block goes, or -1 if it needs none
	source   *ir.View     // of an input
	path     *kernel.Path // of an input that goes to a register
	target   *ir.View     // a dense output that it is computed straight into
}

// newEvaluator compiles e. Where it is safe, it computes result i straight into outs[i].
func newEvaluator[T kernel.Float](b Backend, values []ir.Value, e ir.Expr, ins, outs []ir.View, block int) *evaluator[T] {
	v := &evaluator[T]{terms: make([]term, len(e.Terms)), results: e.Results, fast: b.Fast, block: block, cycles: 4 * (len(ins) + len(outs))}
	lastUse := append(make([]int, 0, 64), make([]int, len(e.Terms))...) // on the stack, as a rule
	for i, t := range e.Terms {
		this := &v.terms[i]
		*this = term{Term: t, uniform: true, register: -1}
		if t.Func == ir.Input {
			this.source = &ins[t.Args[0]]
			this.uniform, this.isBool = this.source.Uniform(), values[this.source.Value].Type == ir.Bool
		}
		for _, operand := range t.Operands() {
			this.uniform = this.uniform && v.terms[operand].uniform
			lastUse[operand] = i
		}
		if !this.uniform {
			v.cycles += int(t.Func.Info().Cost)
		}
	}
	for _, r := range e.Results {
		lastUse[r] = len(e.Terms)
	}
	for i := range outs {
		out, r := &outs[i], e.Results[i]
		t := &v.terms[r]
		isFree := values[out.Value].Type != ir.Bool && out.Dense() && !t.uniform && t.source == nil && t.target == nil
		for j, read := range v.terms { // the output may be this input, or be written over it
			if in := read.source; in != nil && !read.uniform && (in.Value == out.Value || !values[in.Value].External) {
				isFree = isFree && max(lastUse[j], j) <= int(r)
			}
		}
		if isFree {
			t.target = out
		}
	}
	v.allocate(lastUse)
	return v
}

// allocate gives a register to each term that needs one, until its last use.
func (v *evaluator[T]) allocate(lastUse []int) {
	free := make([]int32, 0, 16)
	for i := range v.terms {
		t := &v.terms[i]
		operands := t.Operands()
		for j, operand := range operands {
			if r := v.terms[operand].register; r >= 0 && lastUse[operand] == i && !slices.Contains(operands[:j], operand) {
				free = append(free, r)
			}
		}
		// An input that is a result is copied, since another result may overwrite it.
		isRead := t.source != nil && !t.isBool && t.source.Dense() && (lastUse[i] < len(v.terms) || len(v.results) == 1)
		if t.uniform || t.target != nil || isRead {
			continue
		}
		if t.source != nil {
			t.path = new(kernel.PathOf(*t.source))
		}
		if len(free) == 0 {
			free = append(free, int32(v.registers))
			v.registers++
		}
		t.register, free = free[len(free)-1], free[:len(free)-1]
	}
	v.spare = v.registers
	v.registers += 2
}

func (v *evaluator[T]) scratchBytes() int {
	return (v.registers*v.block + len(v.terms)) * int(unsafe.Sizeof(T(0)))
}

// frame is one thread's evaluation.
type frame[T kernel.Float] struct {
	*evaluator[T]
	memory      []backend.Memory
	scratch     []T
	position, n int // of the present block
}

// begin returns a frame that holds the uniform terms.
func (v *evaluator[T]) begin(memory []backend.Memory, scratch []byte) frame[T] {
	f := frame[T]{evaluator: v, memory: memory, scratch: kernel.Elements[T](scratch)}
	for i := range v.terms {
		switch t := &v.terms[i]; {
		case !t.uniform:
		case t.isBool:
			kernel.FromBools(f.value(ir.Ref(i)), elements[bool](memory, t.source)[t.source.Offset:])
		case t.Func == ir.Input:
			f.value(ir.Ref(i))[0] = elements[T](memory, t.source)[t.source.Offset]
		case t.Func == ir.Constant:
			f.value(ir.Ref(i))[0] = T(t.Number)
		default:
			f.apply(t, f.value(ir.Ref(i)))
		}
	}
	return f
}

func (f *frame[T]) register(i int) []T { return f.scratch[i*f.block:][:f.n] }

// bools returns a block of bools in scratch that no term uses.
func (f *frame[T]) bools() []bool {
	return kernel.Elements[bool](kernel.Bytes(f.register(f.spare + 1)))[:f.n]
}

// value returns where a term's block lies. It is one element if the term is uniform.
func (f *frame[T]) value(r ir.Ref) []T {
	switch t := &f.terms[r]; {
	case t.register >= 0:
		return f.register(int(t.register))
	case t.uniform:
		return f.scratch[f.registers*f.block+int(r):][:1]
	case t.target != nil:
		return elements[T](f.memory, t.target)[t.target.Offset+f.position:][:f.n]
	default:
		return elements[T](f.memory, t.source)[t.source.Offset+f.position:][:f.n]
	}
}

// evaluate computes the n elements from a position on.
func (f *frame[T]) evaluate(position, n int) {
	f.position, f.n = position, n
	for i := range f.terms {
		switch t := &f.terms[i]; {
		case t.uniform:
		case t.source == nil:
			f.apply(t, f.value(ir.Ref(i)))
		case t.isBool && t.source.Dense():
			kernel.FromBools(f.register(int(t.register)), elements[bool](f.memory, t.source)[t.source.Offset+position:])
		case t.isBool:
			kernel.Load(f.bools(), elements[bool](f.memory, t.source), t.path, position)
			kernel.FromBools(f.register(int(t.register)), f.bools())
		case t.register >= 0:
			kernel.Load(f.register(int(t.register)), elements[T](f.memory, t.source), t.path, position)
		}
	}
}

func (f *frame[T]) apply(t *term, dst []T) {
	switch a := f.value(t.Args[0]); {
	case t.Func.Arity() == 1:
		kernel.EitherUnary(f.fast, t.Func, dst, a)
	case t.Func.Arity() == 2:
		kernel.Binary(t.Func, dst, a, f.value(t.Args[1]))
	case kernel.MayFuse:
		kernel.MulAdd(dst, a, f.value(t.Args[1]), f.value(t.Args[2]))
	default:
		products := f.scratch[f.spare*f.block:][:len(dst)]
		kernel.Binary(ir.Mul, products, a, f.value(t.Args[1]))
		kernel.Binary(ir.Add, dst, f.value(t.Args[2]), products)
	}
}

// result returns the block of result i. If that is uniform, it spreads it over the spare register.
func (f *frame[T]) result(i int) []T {
	values := f.value(f.results[i])
	if len(values) == f.n {
		return values
	}
	kernel.Fill(f.register(f.spare), values[0])
	return f.register(f.spare)
}
